package cluster

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestPartitionIsReassignedOnlyWhenItsMemberPollsAgain(t *testing.T) {
	tc := newTestCluster(t, 2).withGroup(2, 1)
	tc.produceTo(1, 1, "held")
	a := tc.poll(1, "a", "")
	_, joining := tc.startWaitingPoll(2, PollRequest{Member: "b"})
	tc.produceTo(1, 1, "next")
	if holder := tc.describe(2).Partitions[1].Member; holder != "a" {
		t.Fatalf("%q has the partition that a is still processing", holder)
	}
	tc.wantInts("a's partitions", tc.poll(2, "a", a.Ack).Partitions, 0)
	tc.wantValues(joining(), "next")
}

func TestWaitingPollReturnsEmptyWhenItMustReleaseAPartition(t *testing.T) {
	tc := newTestCluster(t, 2).withGroup(2, 1)
	_, waiting := tc.startWaitingPoll(1, PollRequest{Member: "a"})
	tc.poll(2, "b", "")
	tc.wantValues(waiting(), "")
	tc.wantInts("b's partitions", tc.poll(2, "b", "").Partitions)
}

func TestCommitComparesTheClaim(t *testing.T) {
	endings := map[string]func(*groupCluster){
		"a new holder":          func(tc *groupCluster) { tc.leave("a"); tc.poll(1, "b", "") },
		"a new holder and back": func(tc *groupCluster) { tc.leave("a"); tc.poll(1, "b", ""); tc.leave("b") },
		"a reset":               (*groupCluster).rewind,
		"the group's being remade": func(tc *groupCluster) {
			must(tc.TB, tc.nodes[1].DeleteGroup(tc.ctx(), tc.topic, "g"))
			tc.poll(1, "b", "")
		},
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			tc := newTestCluster(t, 1).withGroup(1, 1)
			tc.produceTo(1, 0, "x")
			a := tc.poll(1, "a", "")
			end(tc)
			tc.wantInts("rejected by a poll", tc.poll(1, "a", a.Ack).Rejected, 0)
			tc.wantInts("rejected by an ack", tc.ack(1, a), 0)
			tc.wantCommitted(1, 0)
		})
	}
}

func TestAutoAckComparesTheOffsetThatItReadFrom(t *testing.T) {
	tc := newTestCluster(t, 1).withGroup(1, 1)
	request := PollRequest{Member: "a", Ack: tc.poll(1, "a", "").Ack, AutoAck: true}
	tc.produceTo(1, 0, "once")
	slow := tc.newDelivery(1)
	slow.afterRead = func() {
		tc.wantValues(tc.pollInto(tc.newDelivery(1), request), "once")
		tc.produceTo(1, 0, "later")
	}
	tc.wantValues(tc.pollInto(slow, request), "later")
	tc.wantCommitted(1, 2)
}

func TestAckCommitsJustItsReplyAndNeverMovesBack(t *testing.T) {
	tc := newTestCluster(t, 1).withGroup(2, 1)
	tc.produceTo(1, 0, "x")
	joined := tc.poll(1, "a", "")
	tc.produceTo(1, 0, "y")
	short := tc.poll(1, "a", joined.Ack)
	tc.produceTo(1, 0, "z")
	long := tc.poll(1, "a", joined.Ack)
	tc.produceTo(1, 0, "undelivered")
	tc.produceTo(1, 1, "undelivered")

	_, err := tc.nodes[1].Ack(tc.ctx(), tc.topic, "g", long.Ack, map[int]int64{0: 4})
	wantCode(t, err, apierr.OffsetOutOfRange)
	for _, p := range []pollResult{long, short, joined} {
		tc.wantInts("rejected", tc.ack(1, p))
		tc.wantCommitted(1, 3, 0)
	}
}

func TestIdleMembersPollsWriteNothing(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2).withGroup(2, 1)
	tc.produceTo(1, 0, "x")
	p := tc.poll(1, "a", tc.poll(1, "a", "").Ack)
	before := tc.keyRevisions()
	for i := range 4 {
		p = tc.pollInto(tc.newDelivery(1+i%2), PollRequest{Member: "a", Ack: p.Ack, AutoAck: i > 1, SessionTimeout: 30 * time.Second})
		tc.wantValues(p, "")
		tc.ack(1, p)
	}
	if after := tc.keyRevisions(); !maps.Equal(after, before) {
		t.Fatalf("the keys went from %v to %v", before, after)
	}
}

func TestPartitionWithoutALeaderStallsNeitherANewGroupNorItsPolls(t *testing.T) {
	tc := newTestCluster(t, 2).withGroup(2, 1)
	tc.produceTo(1, 0, "up")
	tc.produceTo(1, 1, "down")
	tc.stop(2)
	p := tc.poll(1, "a", "")
	tc.wantValues(p, "up")
	_, waiting := tc.startWaitingPoll(1, PollRequest{Member: "a", Ack: p.Ack})
	tc.produceTo(1, 0, "more")
	p = waiting()
	tc.wantValues(p, "more")
	if lag := tc.describe(1).Lag(); lag != nil {
		t.Fatalf("the lag is %d, though a partition's end is not known", *lag)
	}

	_, waiting = tc.startWaitingPoll(1, PollRequest{Member: "a", Ack: p.Ack})
	tc.start(2)
	tc.wantValues(waiting(), "down")
}

func TestAcceptedDataLossLowersOffsetsAndAcks(t *testing.T) {
	tc := newTestCluster(t, 3).withGroup(1, 3)
	tc.produceTo(1, 0, "kept")
	tc.eventually("broker 3 knows the record to be committed", func() bool {
		reports, err := tc.nodes[3].replicas.Report(tc.ctx(), []meta.PartitionKey{{TopicID: tc.topic.ID}})
		return err == nil && reports.Replicas[0].Committed == 1
	})
	tc.stop(3)
	tc.produceTo(1, 0, "lost", "lost", "lost")
	committed := tc.poll(1, "a", "")
	tc.produceTo(1, 0, "lost")
	outstanding := tc.poll(1, "a", committed.Ack)
	tc.stop(2, 1)
	tc.start(3)
	must(t, tc.nodes[3].Elect(tc.ctx(), tc.topic, 0, 3, true))
	tc.start(1, 2)
	tc.wantCommitted(3, 1)

	tc.produceTo(3, 0, "new")
	fresh := tc.poll(3, "a", outstanding.Ack)
	tc.wantValues(fresh, "new")
	// Changing the session timeout forces this poll to write to etcd, so its old ack is
	// compared with the stored offset.
	must(t, tc.pollInto(tc.newDelivery(3), PollRequest{Member: "a", Ack: outstanding.Ack, SessionTimeout: time.Minute}).err)
	tc.ack(3, fresh)
	tc.wantCommitted(3, 2)
	tc.ack(3, outstanding)
	tc.wantCommitted(3, 2)
}

func TestPollWithoutAnAckReplacesTheMemberOfThatName(t *testing.T) {
	tc := newTestCluster(t, 2).withGroup(2, 1)
	old := tc.poll(1, "a", "")
	tc.poll(1, "b", "")
	old = tc.poll(1, "a", old.Ack)
	tc.wantInts("b's partitions", tc.poll(1, "b", "").Partitions, 1)
	_, waiting := tc.startWaitingPoll(1, PollRequest{Member: "a", Ack: old.Ack})

	tc.wantInts("the successor's partitions", tc.poll(2, "a", "").Partitions, 0)
	wantCode(t, waiting().err, apierr.MemberReplaced)
	tc.leave("a")
	wantCode(t, tc.pollInto(tc.newDelivery(1), PollRequest{Member: "a", Ack: old.Ack}).err, apierr.MemberReplaced)
	_, err := tc.nodes[1].Ack(tc.ctx(), tc.topic, "g", old.Ack, nil)
	wantCode(t, err, apierr.MemberReplaced)
}

func TestWaitingKeepsAMemberAliveAndItsAckStaysValidAfterExpiry(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1).withGroup(1, 1)
	_, waiting := tc.startWaitingPoll(1, PollRequest{Member: "a", SessionTimeout: MinSessionTimeout})
	must(t, tc.pollInto(tc.newDelivery(1), PollRequest{Member: "silent", SessionTimeout: 2 * MinSessionTimeout}).err)
	tc.eventually("the silent member has expired", func() bool { return len(tc.describe(1).Members) < 2 })
	tc.produceTo(1, 0, "x")
	slow := waiting()
	tc.wantValues(slow, "x")

	tc.eventually("the slow member has expired", func() bool { return len(tc.describe(1).Members) == 0 })
	wantCode(t, tc.nodes[1].HeartbeatAs(tc.ctx(), tc.topic, "g", "a", ""), apierr.MemberExpired)
	tc.wantInts("rejected", tc.poll(1, "a", slow.Ack).Rejected)
	tc.wantCommitted(1, 1)
}

func TestWaitingPollFollowsItsGroupAndTopic(t *testing.T) {
	tc := newTestCluster(t, 2).withGroup(1, 1)
	tc.produceTo(1, 0, "old")
	p := tc.poll(2, "a", "")
	after := func(change func()) pollResult {
		_, waiting := tc.startWaitingPoll(2, PollRequest{Member: "a", Ack: p.Ack})
		change()
		return waiting()
	}
	p = after(tc.rewind)
	tc.wantValues(p, "old")
	p = after(func() {
		var err error
		tc.topic, err = tc.nodes[1].AlterTopic(tc.ctx(), "orders", TopicSettings{Partitions: new(2)})
		must(t, err)
		tc.produceTo(1, 1, "added")
	})
	tc.wantValues(p, "added")
	p = after(func() { tc.leave("a") })
	tc.wantInts("partitions after leaving", p.Partitions)
	wantCode(t, after(func() { must(t, tc.nodes[1].DeleteTopic(tc.ctx(), "orders")) }).err, apierr.TopicNotFound)

	wantCode(t, tc.pollInto(tc.newDelivery(1), PollRequest{Member: "a"}).err, apierr.TopicNotFound)
	if keys := tc.keyRevisions(); len(keys) > 0 {
		t.Fatalf("the deleted topic leaves %v", keys)
	}
}

func TestWaitingPollSurvivesAnOutageAndACompaction(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2).withGroup(1, 1)
	tc.produceTo(1, 0, "x")
	a := tc.poll(1, "a", "")
	_, waiting := tc.startWaitingPoll(2, PollRequest{Member: "b"})
	tc.nodes[2].toEtcd.cut()
	tc.leave("a")
	tc.ack(1, a)
	tc.rewind()
	etcd := tc.etcdClient()
	status, err := etcd.Status(tc.ctx(), tc.etcd)
	must(t, err)
	_, err = etcd.Compact(tc.ctx(), status.Header.Revision)
	must(t, err)
	tc.nodes[2].toEtcd.heal()
	tc.wantValues(waiting(), "x")
}

func TestBrokerCutOffFromEtcdDeliversNothingFromAReassignedPartition(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2).withGroup(1, 1)
	_, waiting := tc.startWaitingPoll(2, PollRequest{Member: "a"})
	tc.nodes[2].toEtcd.cut()
	tc.leave("a")
	tc.produceTo(1, 0, "x")
	tc.wantValues(tc.poll(1, "b", ""), "x")
	wantCode(t, waiting().err, apierr.MetadataUnavailable)
}

func TestRecordsAndCommitsWakeNoOtherMember(t *testing.T) {
	tc := newTestCluster(t, 1).withGroup(2, 1)
	tc.poll(1, "a", "")
	tc.poll(1, "b", "")
	a := tc.poll(1, "a", "")
	bystander, waiting := tc.startWaitingPoll(1, PollRequest{Member: "b"})
	for range 5 {
		tc.produceTo(1, 0, "x")
		a = tc.poll(1, "a", a.Ack)
	}
	tc.poll(1, "spare", "")
	tc.produceTo(1, 1, "y")
	tc.wantValues(waiting(), "y")
	tc.wantInts("reads, on arrival and for its own record", []int{int(bystander.reads.Load())}, 2)
}

func TestGroupOnAThousandPartitionsKeepsToEtcdsLimits(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	// Claims need no logs, so the partitions get no replicas.
	topic := meta.Topic{Name: "wide", ID: meta.NewID(), Partitions: 1024, Replicas: 1}
	revision, err := tc.nodes[1].client.CreateTopic(tc.ctx(), topic, make([]meta.Partition, topic.Partitions))
	must(t, err)
	_, err = tc.nodes[1].cache.AwaitRevision(tc.ctx(), revision)
	must(t, err)
	g := &groupCluster{tc, catalog.TopicOf(topic)}
	owned := func(member string) int { return len(g.poll(1, member, "").Partitions) }
	g.wantInts("shares", []int{owned("a"), owned("b"), owned("a"), owned("b")}, 1024, 0, 512, 512)
	g.leave("a")
	g.wantInts("the share after a has left", []int{owned("b")}, 1024)
}

func TestMembersAreLimitedAndFormerMembersAreRemoved(t *testing.T) {
	tc := newTestCluster(t, 1).withGroup(1, 1)
	for i := range 5 {
		tc.poll(1, fmt.Sprint("gone", i), "")
		tc.leave(fmt.Sprint("gone", i))
	}
	tc.poll(1, "a", "")
	tc.poll(1, "b", "")
	for key := range tc.keyRevisions() {
		if strings.Contains(key, "gone") {
			t.Errorf("%s is left over", key)
		}
	}

	client, key := tc.nodes[1].client, meta.GroupKey{TopicID: tc.topic.ID, Name: "g"}
	g, err := client.Group(tc.ctx(), key)
	for err == nil && len(g.Live) < 1024 {
		change := client.NewGroupChange(key, g.Start.Revision)
		for i := len(g.Live); i < min(len(g.Live)+100, 1024); i++ {
			change.PutLiveMember(fmt.Sprint(i), meta.LiveMember{})
		}
		g, err = change.Commit(tc.ctx())
	}
	must(t, err)
	wantCode(t, tc.pollInto(tc.newDelivery(1), PollRequest{Member: "c"}).err, apierr.Conflict)
	tc.poll(1, "a", "")
}
