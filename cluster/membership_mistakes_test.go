package cluster

import (
	"bytes"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
)

// addOutsider adds a broker that has the flags of broker 1's cluster, and does not start it.
func (tc *testCluster) addOutsider(id int) *node {
	tc.add(id)
	n := tc.nodes[id]
	n.config.Etcd, n.config.Membership = EtcdConfig{}, tc.nodes[1].config.Membership
	return n
}

func (tc *testCluster) wantStartRefused(c Config, want string) {
	tc.Helper()
	broker, err := Start(tc.ctx(), c)
	if err == nil {
		must(tc.TB, broker.Close())
	}
	wantRefusal(tc.TB, err, want)
}

func TestASecondInitializedFolderDoesNotStartBesideARunningCluster(t *testing.T) {
	tc := newSharedEtcdCluster(t, 1)
	second := tc.addOutsider(2)
	must(t, InitDataFolder(tc.ctx(), second.config.DataDir))
	for range 2 { // A supervisor that restarts the broker must get the same answer.
		tc.wantStartRefused(second.config, "is in a cluster already")
	}
	must(t, os.RemoveAll(second.config.DataDir))
	tc.start(2)
	tc.awaitRoles("1:voter 2:learner")
}

// logMatcher notes whether a line with the text has been written to it.
type logMatcher struct {
	text string
	seen atomic.Bool
}

func (m *logMatcher) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(m.text)) {
		m.seen.Store(true)
	}
	return len(line), nil
}

// The etcds of all single brokers have the same cluster id, so that id cannot tell these two apart.
func TestTwoSingleBrokersThatBothGrowAreReportedAsTwoClusters(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	tc := &testCluster{TB: t, log: slog.NewTextHandler(t.Output(), nil), nodes: map[int]*node{}}
	key, warning := NewKey(), &logMatcher{text: "is not in this cluster"}
	for id := 1; id <= 2; id++ {
		tc.add(id)
		tc.nodes[id].config.Etcd = EtcdConfig{}
		tc.start(id)
		tc.stop(id)
		tc.nodes[id].config.Membership = MembershipConfig{Listen: "127.0.0.1:0", Key: key}
	}
	tc.nodes[1].config.Membership.Join = []string{tc.nodes[2].config.Advertise}
	tc.nodes[1].config.Logger = slog.New(slog.NewTextHandler(warning, nil))
	tc.start(1, 2)
	tc.eventually("broker 1 reports the other cluster", warning.seen.Load)
}

func TestANewFolderWhoseIDWasInUseStartsUnderAnother(t *testing.T) {
	tc := newSharedEtcdCluster(t, 1)
	mistaken := tc.addOutsider(2).config
	mistaken.ID, mistaken.LeaseTTL = 1, 1
	tc.wantStartRefused(mistaken, "id 1 is in use")
	tc.start(2)
	tc.awaitRoles("1:voter 2:learner")
}

func TestTheOnlyVoterOfTwoBrokersCanBeDrainedAndForgotten(t *testing.T) {
	tc := newSharedEtcdCluster(t, 2)
	tc.awaitRoles("1:voter 2:learner")
	_, err := tc.nodes[2].Drain(tc.ctx(), 1, false)
	must(t, err)
	tc.awaitRoles("1:learner 2:voter")
	tc.stop(1)
	must(t, tc.nodes[2].Forget(tc.ctx(), 1))
	tc.produce(2, tc.create("after", 1, 1), "a")
}
