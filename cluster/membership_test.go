package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// newSharedEtcdCluster marks the test as parallel, and starts brokers 1 to n, which share their etcd.
func newSharedEtcdCluster(t *testing.T, n int) *testCluster {
	t.Helper()
	skipIfShort(t)
	t.Parallel()
	tc := &testCluster{TB: t, log: slog.NewTextHandler(t.Output(), nil), nodes: map[int]*node{}}
	membership := MembershipConfig{Listen: "127.0.0.1:0", Key: NewKey()}
	for id := 1; id <= n; id++ {
		tc.add(id)
		membership.Join = append(membership.Join, tc.nodes[id].config.Advertise)
	}
	must(t, InitDataFolder(tc.ctx(), tc.nodes[1].config.DataDir))
	for id := 1; id <= n; id++ {
		tc.nodes[id].config.Etcd, tc.nodes[id].config.Membership = EtcdConfig{}, membership
		tc.start(id)
	}
	return tc
}

// awaitRoles waits until every running broker shows the roles, given as in "1:voter 2:learner".
func (tc *testCluster) awaitRoles(want string) {
	tc.Helper()
	for _, via := range tc.running() {
		tc.eventually(fmt.Sprint("broker ", via, " shows ", want), func() bool {
			var roles []string
			for _, b := range tc.nodes[via].Status().Brokers {
				roles = append(roles, fmt.Sprint(b.ID, ":", b.MetadataRole))
			}
			return strings.Join(roles, " ") == want
		})
	}
}

func (tc *testCluster) leadsEtcd(id int) bool {
	member := tc.nodes[id].node.Member()
	return member != nil && member.Leader() == member.ID()
}

func (tc *testCluster) wantDefaultReplicas(via, want int) {
	tc.Helper()
	if topic, err := tc.nodes[via].DefaultTopic("t"); err != nil || topic.Replicas != want {
		tc.Errorf("got %d replicas by default, %v; want %d", topic.Replicas, err, want)
	}
}

func TestForgottenVotersAreReplacedByASpareAndThenByNobody(t *testing.T) {
	tc := newSharedEtcdCluster(t, 4)
	tc.awaitRoles("1:voter 2:voter 3:voter 4:none")
	tc.wantDefaultReplicas(4, 3)
	if format := tc.nodes[4].dir.Format(); format != 2 {
		t.Errorf("a folder that has joined has format %d, which the last release would open", format)
	}

	// A broker that is only a client finds the voters again without being told where they are.
	tc.stop(4)
	tc.nodes[4].config.Membership.Join = nil
	tc.start(4)

	tc.stop(3)
	must(t, tc.nodes[4].Forget(tc.ctx(), 3))
	tc.awaitRoles("1:voter 2:voter 4:voter")

	tc.stop(2)
	must(t, tc.nodes[1].Forget(tc.ctx(), 2))
	tc.awaitRoles("1:voter 4:learner")
	tc.wantDefaultReplicas(1, 1)

	// A forgotten broker comes back with the files of a member that was removed while it was down.
	tc.start(3)
	tc.awaitRoles("1:voter 3:voter 4:voter")
	tc.produce(4, tc.create("after", 1, 3), "a")
}

func TestAStoppingBrokerHandsOverEtcdsLeadershipFirst(t *testing.T) {
	tc := newSharedEtcdCluster(t, 3)
	tc.awaitRoles("1:voter 2:voter 3:voter")
	tc.eventually("a broker leads etcd and hands that over", func() bool {
		for id, n := range tc.nodes {
			if tc.leadsEtcd(id) {
				if must(t, n.HandOver(tc.ctx())); tc.leadsEtcd(id) {
					t.Fatalf("broker %d still leads etcd", id)
				}
				return true
			}
		}
		return false
	})
}

// A write that a follower has forwarded to a dead leader is lost, and must not wait for its deadline.
func TestAWriteToADeadLeaderOfEtcdEndsWithTheElection(t *testing.T) {
	tc := newSharedEtcdCluster(t, 3)
	tc.awaitRoles("1:voter 2:voter 3:voter")
	tc.eventually("broker 1 leads etcd", func() bool { return tc.leadsEtcd(1) })
	must(t, tc.nodes[1].node.Member().Close())
	if _, err := tc.nodes[2].client.GrantLease(tc.ctx(), time.Second); err != nil {
		t.Errorf("the call was not repeated under the new leader: %v", err)
	}
}

// The folder's id is unchanged here, so only the member's new id tells the leader to replace it.
func TestAVoterThatLostOnlyItsMembersFilesGetsANewMember(t *testing.T) {
	tc := newSharedEtcdCluster(t, 3)
	tc.awaitRoles("1:voter 2:voter 3:voter")
	old := tc.nodes[3].node.Offer()
	tc.stop(3)
	must(t, os.RemoveAll(filepath.Join(tc.nodes[3].config.DataDir, "etcd", "member")))
	tc.start(3)
	tc.eventually("broker 3 has a new voter", func() bool {
		member, listed := tc.nodes[1].node.Member().Members().Find(tc.nodes[3].node.Offer().ID)
		return listed && !member.Learner && member.ID != old.ID
	})

	// A voter that keeps its files keeps its member, even at another address.
	old = tc.nodes[2].node.Offer()
	tc.stop(2)
	tc.nodes[2].config.Membership.Listen = "localhost:0"
	tc.start(2)
	tc.eventually("broker 2's voter has moved", func() bool {
		member, _ := tc.nodes[1].node.Member().Members().Find(old.ID)
		return strings.HasPrefix(member.Address, "localhost:")
	})
}

func TestAFolderStartsOnlyInTheWayThatItsContentAllows(t *testing.T) {
	tc := newSharedEtcdCluster(t, 1)
	founder := tc.nodes[1].config
	tc.stop(1)
	wantError := func(c Config, want string) {
		t.Helper()
		if _, err := Start(tc.ctx(), c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := InitDataFolder(tc.ctx(), founder.DataDir); !errors.Is(err, ErrHasCluster) {
		t.Errorf("a second init gives %v", err)
	}
	alone := founder
	alone.Membership = MembershipConfig{}
	wantError(alone, "start with --cluster-listen")

	empty := founder
	empty.DataDir = t.TempDir()
	if _, err := Start(tc.ctxWithTimeout(time.Second), empty); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an empty folder that names only itself in Join gives %v, want it to wait", err)
	}
	empty.Membership.Join = nil
	wantError(empty, "belongs to no cluster")
	must(t, InitDataFolder(tc.ctx(), empty.DataDir))

	record := filepath.Join(founder.DataDir, "etcd", "cluster.json")
	must(t, os.WriteFile(record, []byte(`{"format":2}`), 0o600))
	wantError(founder, "has format 2")
}
