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

func TestPartitionPassesOnOnlyWhenItsOwnerArrives(t *testing.T) {
	r := newRig(t, 2).withGroup(2, 1)
	r.put(1, 1, "held")
	a := r.poll(1, "a", "")
	_, joining := r.park(2, PollRequest{Member: "b"})
	r.put(1, 1, "next")
	if owner := r.describe(2).Partitions[1].Member; owner != "a" {
		t.Fatalf("%q has the partition that a is at work on", owner)
	}
	r.same("a's partitions", r.poll(2, "a", a.Ack).Partitions, 0)
	r.got(joining(), "next")
}

func TestWaitingPollReturnsEmptyInsteadOfGivingUp(t *testing.T) {
	r := newRig(t, 2).withGroup(2, 1)
	_, waiting := r.park(1, PollRequest{Member: "a"})
	r.poll(2, "b", "")
	r.got(waiting(), "")
	r.same("b's partitions", r.poll(2, "b", "").Partitions)
}

func TestCommitComparesTheClaim(t *testing.T) {
	endings := map[string]func(*groupRig){
		"a new owner":              func(r *groupRig) { r.leave("a"); r.poll(1, "b", "") },
		"a new owner and back":     func(r *groupRig) { r.leave("a"); r.poll(1, "b", ""); r.leave("b") },
		"a reset":                  (*groupRig).rewind,
		"the group's being remade": func(r *groupRig) { must(r.TB, r.nodes[1].DeleteGroup(r.ctx(), r.topic, "g")); r.poll(1, "b", "") },
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1).withGroup(1, 1)
			r.put(1, 0, "x")
			a := r.poll(1, "a", "")
			end(r)
			r.same("rejected by a poll", r.poll(1, "a", a.Ack).Rejected, 0)
			r.same("rejected by an ack", r.ack(1, a), 0)
			r.committed(1, 0)
		})
	}
}

func TestAutoAckComparesTheOffsetThatItReadFrom(t *testing.T) {
	r := newRig(t, 1).withGroup(1, 1)
	request := PollRequest{Member: "a", Ack: r.poll(1, "a", "").Ack, AutoAck: true}
	r.put(1, 0, "once")
	slow := r.basket(1)
	slow.afterRead = func() {
		r.got(r.pollInto(r.basket(1), request), "once")
		r.put(1, 0, "later")
	}
	r.got(r.pollInto(slow, request), "later")
	r.committed(1, 2)
}

func TestAckCommitsJustItsReplyAndNeverMovesBack(t *testing.T) {
	r := newRig(t, 1).withGroup(2, 1)
	r.put(1, 0, "x")
	joined := r.poll(1, "a", "")
	r.put(1, 0, "y")
	short := r.poll(1, "a", joined.Ack)
	r.put(1, 0, "z")
	long := r.poll(1, "a", joined.Ack)
	r.put(1, 0, "undelivered")
	r.put(1, 1, "undelivered")

	_, err := r.nodes[1].Ack(r.ctx(), r.topic, "g", long.Ack, map[int]int64{0: 4})
	wantCode(t, err, apierr.OffsetOutOfRange)
	for _, p := range []polled{long, short, joined} {
		r.same("rejected", r.ack(1, p))
		r.committed(1, 3, 0)
	}
}

func TestIdleMembersPollsWriteNothing(t *testing.T) {
	r := newRig(t, 2).withGroup(2, 1)
	r.put(1, 0, "x")
	p := r.poll(1, "a", r.poll(1, "a", "").Ack)
	before := r.keys()
	for i := range 4 {
		p = r.pollInto(r.basket(1+i%2), PollRequest{Member: "a", Ack: p.Ack, AutoAck: i > 1, SessionTimeout: 30 * time.Second})
		r.got(p, "")
		r.ack(1, p)
	}
	if after := r.keys(); !maps.Equal(after, before) {
		t.Fatalf("the keys went from %v to %v", before, after)
	}
}

func TestPartitionWithoutALeaderStallsNeitherANewGroupNorItsPolls(t *testing.T) {
	r := newRig(t, 2).withGroup(2, 1)
	r.put(1, 0, "up")
	r.put(1, 1, "down")
	r.stop(2)
	p := r.poll(1, "a", "")
	r.got(p, "up")
	_, waiting := r.park(1, PollRequest{Member: "a", Ack: p.Ack})
	r.put(1, 0, "more")
	p = waiting()
	r.got(p, "more")
	if lag := r.describe(1).Lag(); lag != nil {
		t.Fatalf("the lag is %d, though a partition's end is not known", *lag)
	}

	_, waiting = r.park(1, PollRequest{Member: "a", Ack: p.Ack})
	r.start(2)
	r.got(waiting(), "down")
}

func TestAcceptedDataLossLowersOffsetsAndAcks(t *testing.T) {
	r := newRig(t, 3).withGroup(1, 3)
	r.put(1, 0, "kept")
	r.eventually("broker 3 knows the record to be committed", func() bool {
		reports, err := r.nodes[3].replicas.Report(r.ctx(), []meta.PartitionKey{{TopicID: r.topic.ID}})
		return err == nil && reports.Replicas[0].Committed == 1
	})
	r.stop(3)
	r.put(1, 0, "lost", "lost", "lost")
	committed := r.poll(1, "a", "")
	r.put(1, 0, "lost")
	outstanding := r.poll(1, "a", committed.Ack)
	r.stop(2, 1)
	r.start(3)
	must(t, r.nodes[3].Elect(r.ctx(), r.topic, 0, 3, true))
	r.start(1, 2)
	r.committed(3, 1)

	r.put(3, 0, "new")
	fresh := r.poll(3, "a", outstanding.Ack)
	r.got(fresh, "new")
	// A new timeout rewrites the member's record, so the ack has to weigh its offset against the stored one.
	must(t, r.pollInto(r.basket(3), PollRequest{Member: "a", Ack: outstanding.Ack, SessionTimeout: time.Minute}).err)
	r.ack(3, fresh)
	r.committed(3, 2)
	r.ack(3, outstanding)
	r.committed(3, 2)
}

func TestPollWithoutAnAckTakesTheNameOver(t *testing.T) {
	r := newRig(t, 2).withGroup(2, 1)
	old := r.poll(1, "a", "")
	r.poll(1, "b", "")
	old = r.poll(1, "a", old.Ack)
	r.same("b's partitions", r.poll(1, "b", "").Partitions, 1)
	_, waiting := r.park(1, PollRequest{Member: "a", Ack: old.Ack})

	r.same("the successor's partitions", r.poll(2, "a", "").Partitions, 0)
	wantCode(t, waiting().err, apierr.MemberReplaced)
	r.leave("a")
	wantCode(t, r.pollInto(r.basket(1), PollRequest{Member: "a", Ack: old.Ack}).err, apierr.MemberReplaced)
	_, err := r.nodes[1].Ack(r.ctx(), r.topic, "g", old.Ack, nil)
	wantCode(t, err, apierr.MemberReplaced)
}

func TestWaitingKeepsAMemberAliveAndExpiryAloneLeavesItsAckGood(t *testing.T) {
	r := newRig(t, 1).withGroup(1, 1)
	_, waiting := r.park(1, PollRequest{Member: "a", SessionTimeout: MinSessionTimeout})
	must(t, r.pollInto(r.basket(1), PollRequest{Member: "silent", SessionTimeout: 2 * MinSessionTimeout}).err)
	r.eventually("the silent member has expired", func() bool { return len(r.describe(1).Members) < 2 })
	r.put(1, 0, "x")
	slow := waiting()
	r.got(slow, "x")

	r.eventually("the slow member has expired", func() bool { return len(r.describe(1).Members) == 0 })
	wantCode(t, r.nodes[1].Heartbeat(r.ctx(), r.topic, "g", "a"), apierr.MemberExpired)
	r.same("rejected", r.poll(1, "a", slow.Ack).Rejected)
	r.committed(1, 1)
}

func TestWaitingPollFollowsItsGroupAndTopic(t *testing.T) {
	r := newRig(t, 2).withGroup(1, 1)
	r.put(1, 0, "old")
	p := r.poll(2, "a", "")
	after := func(change func()) polled {
		_, waiting := r.park(2, PollRequest{Member: "a", Ack: p.Ack})
		change()
		return waiting()
	}
	p = after(r.rewind)
	r.got(p, "old")
	p = after(func() {
		var err error
		r.topic, err = r.nodes[1].AlterTopic(r.ctx(), "orders", TopicSettings{Partitions: new(2)})
		must(t, err)
		r.put(1, 1, "added")
	})
	r.got(p, "added")
	p = after(func() { r.leave("a") })
	r.same("partitions after leaving", p.Partitions)
	wantCode(t, after(func() { must(t, r.nodes[1].DeleteTopic(r.ctx(), "orders")) }).err, apierr.TopicNotFound)

	wantCode(t, r.pollInto(r.basket(1), PollRequest{Member: "a"}).err, apierr.TopicNotFound)
	if keys := r.keys(); len(keys) > 0 {
		t.Fatalf("the deleted topic leaves %v", keys)
	}
}

func TestWaitingPollSurvivesAnOutageAndACompaction(t *testing.T) {
	r := newRig(t, 2).withGroup(1, 1)
	r.put(1, 0, "x")
	a := r.poll(1, "a", "")
	_, waiting := r.park(2, PollRequest{Member: "b"})
	r.nodes[2].toEtcd.cut()
	r.leave("a")
	r.ack(1, a)
	r.rewind()
	etcd := r.etcdClient()
	status, err := etcd.Status(r.ctx(), r.etcd)
	must(t, err)
	_, err = etcd.Compact(r.ctx(), status.Header.Revision)
	must(t, err)
	r.nodes[2].toEtcd.heal()
	r.got(waiting(), "x")
}

func TestBrokerCutOffFromEtcdDeliversNothingThatHasPassedOn(t *testing.T) {
	r := newRig(t, 2).withGroup(1, 1)
	_, waiting := r.park(2, PollRequest{Member: "a"})
	r.nodes[2].toEtcd.cut()
	r.leave("a")
	r.put(1, 0, "x")
	r.got(r.poll(1, "b", ""), "x")
	wantCode(t, waiting().err, apierr.MetadataUnavailable)
}

func TestRecordsAndCommitsWakeNoOtherMember(t *testing.T) {
	r := newRig(t, 1).withGroup(2, 1)
	r.poll(1, "a", "")
	r.poll(1, "b", "")
	a := r.poll(1, "a", "")
	bystander, waiting := r.park(1, PollRequest{Member: "b"})
	for range 5 {
		r.put(1, 0, "x")
		a = r.poll(1, "a", a.Ack)
	}
	r.poll(1, "spare", "")
	r.put(1, 1, "y")
	r.got(waiting(), "y")
	r.same("reads, on arrival and for its own record", []int{int(bystander.reads.Load())}, 2)
}

func TestGroupOnAThousandPartitionsKeepsToEtcdsLimits(t *testing.T) {
	r := newRig(t, 1)
	// Claims need no logs, so the partitions get no replicas.
	topic := meta.Topic{Name: "wide", ID: meta.NewID(), Partitions: 1024, Replicas: 1}
	revision, err := r.nodes[1].client.CreateTopic(r.ctx(), topic, make([]meta.Partition, topic.Partitions))
	must(t, err)
	_, err = r.nodes[1].cache.AwaitRevision(r.ctx(), revision)
	must(t, err)
	g := &groupRig{r, catalog.TopicOf(topic)}
	owned := func(member string) int { return len(g.poll(1, member, "").Partitions) }
	g.same("shares", []int{owned("a"), owned("b"), owned("a"), owned("b")}, 1024, 0, 512, 512)
	g.leave("a")
	g.same("the share after a has left", []int{owned("b")}, 1024)
}

func TestMembersAreLimitedAndTheGoneForgotten(t *testing.T) {
	r := newRig(t, 1).withGroup(1, 1)
	for i := range 5 {
		r.poll(1, fmt.Sprint("gone", i), "")
		r.leave(fmt.Sprint("gone", i))
	}
	r.poll(1, "a", "")
	r.poll(1, "b", "")
	for key := range r.keys() {
		if strings.Contains(key, "gone") {
			t.Errorf("%s is left over", key)
		}
	}

	client, key := r.nodes[1].client, meta.GroupKey{TopicID: r.topic.ID, Name: "g"}
	g, err := client.Group(r.ctx(), key)
	for err == nil && len(g.Live) < 1024 {
		change := client.ChangeGroup(key, g.Start.Revision)
		for i := len(g.Live); i < min(len(g.Live)+100, 1024); i++ {
			change.PutLiveMember(fmt.Sprint(i), meta.LiveMember{})
		}
		g, err = change.Commit(r.ctx())
	}
	must(t, err)
	wantCode(t, r.pollInto(r.basket(1), PollRequest{Member: "c"}).err, apierr.Conflict)
	r.poll(1, "a", "")
}
