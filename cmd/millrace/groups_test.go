package main_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func TestGroupsOnThreeBrokers(t *testing.T) {
	c := startGroupCluster(t, 3)
	for name, test := range map[string]func(groupTopic){
		"FirstPollReturnsData":           firstPollReturnsData,
		"LostReplySkipsNothing":          lostReplySkipsNothing,
		"EachCallThroughAnotherBroker":   eachCallThroughAnotherBroker,
		"PartOfABatchIsAcked":            partOfABatchIsAcked,
		"AckBeyondTheDeliveredIsRefused": ackBeyondTheDeliveredIsRefused,
		"AckAfterAResetIsStale":          ackAfterAResetIsStale,
		"DeadMemberDoesNotHoldUpAPoll":   deadMemberDoesNotHoldUpAPoll,
	} {
		t.Run(name, func(t *testing.T) {
			g := c.topic(t, name, 1)
			g.put(0, 10)
			test(g)
		})
	}
	t.Run("PartitionWithoutALeaderIsListedWhileTheOthersAreServed", func(t *testing.T) {
		_, err := c.api.CreateTopic(c.ctx, "frail", openapi.TopicSettings{Partitions: new(3), Replicas: new(1)})
		must(t, err)
		g := groupTopic{new(*c), "frail"}
		g.t = t
		g.put(0, 3)
		lost, err := g.api.Partition(g.ctx, g.name, 1)
		must(t, err)
		g.Broker(*lost.Leader).Kill()
		reply := g.poll(openapi.PollRequest{Wait: "60s"})
		g.expect(reply, 0, 3)
		if len(reply.Errors) != 1 || reply.Errors[0].Partition != 1 || reply.Errors[0].Code != apierr.LeaderUnavailable {
			t.Fatalf("the errors are %+v", reply.Errors)
		}
	})
}

func firstPollReturnsData(g groupTopic) { g.expect(g.poll(openapi.PollRequest{}), 0, 10) }

func lostReplySkipsNothing(g groupTopic) {
	g.poll(openapi.PollRequest{Limit: new(4)})
	first := g.poll(openapi.PollRequest{Limit: new(4)})
	g.expect(first, 0, 4)
	for _, ack := range []string{first.Ack, first.Ack, ""} {
		g.expect(g.poll(openapi.PollRequest{Ack: ack, Limit: new(4)}), 4, 8)
	}
}

func eachCallThroughAnotherBroker(g groupTopic) {
	var calls atomic.Int64
	proxy := httptest.NewServer(&httputil.ReverseProxy{Transport: g.transport, Rewrite: func(r *httputil.ProxyRequest) {
		broker, _ := url.Parse(g.URLs()[(calls.Add(1)-1)%3])
		r.SetURL(broker)
	}})
	defer proxy.Close()
	for i, via := range [][]string{g.URLs(), {proxy.URL, proxy.URL, proxy.URL}} {
		from := int64(5 * i)
		g.api = connect(g.t, via[0])
		joined := g.poll(openapi.PollRequest{Limit: new(2)})
		g.api = connect(g.t, via[1])
		polled := g.poll(openapi.PollRequest{Ack: joined.Ack, Limit: new(3)})
		g.expect(polled, from+2, from+5)
		g.api = connect(g.t, via[2])
		must(g.t, g.ack(polled, nil))
		g.expectCommitted(from + 5)
	}
}

func partOfABatchIsAcked(g groupTopic) {
	reply := g.poll(openapi.PollRequest{})
	for _, offset := range []int64{5, 5, 3} {
		must(g.t, g.ack(reply, openapi.Offsets{0: offset}))
		g.expectCommitted(5)
	}
	g.expect(g.poll(openapi.PollRequest{}), 5, 10)
}

func ackBeyondTheDeliveredIsRefused(g groupTopic) {
	reply := g.poll(openapi.PollRequest{Limit: new(3)})
	g.expectCode(g.ack(reply, openapi.Offsets{0: 999}), apierr.OffsetOutOfRange)
	g.expectCommitted(0)
	g.expect(g.poll(openapi.PollRequest{Ack: reply.Ack}), 3, 10)
}

func ackAfterAResetIsStale(g groupTopic) {
	reply := g.poll(openapi.PollRequest{Ack: g.poll(openapi.PollRequest{Limit: new(5)}).Ack})
	_, err := g.api.ResetGroup(g.ctx, g.name, "g", openapi.ResetRequest{To: openapi.Earliest})
	must(g.t, err)
	g.expectCode(g.ack(reply, nil), apierr.StaleAck)
	g.expect(g.poll(openapi.PollRequest{Ack: reply.Ack}), 0, 10)
}

func deadMemberDoesNotHoldUpAPoll(g groupTopic) {
	g.poll(openapi.PollRequest{Member: "dead", SessionTimeout: "1h"})
	began := time.Now()
	g.expect(g.poll(openapi.PollRequest{Member: "live", Wait: "1s"}), 0, 0)
	g.report("a poll with wait=1s", time.Since(began), 1200*time.Millisecond)
}

// report logs a duration. With -groups-full, it also fails the test if the
// duration is over the limit.
func (g groupTopic) report(what string, took, limit time.Duration) {
	g.t.Helper()
	g.t.Logf("%s: %v", what, took.Round(time.Millisecond))
	if *groupsFull && took > limit {
		g.t.Errorf("that is over %v", limit)
	}
}

// work runs members of a group until the function that it returns is called.
func (g groupTopic) work(group string, members int, handle func(openapi.PollReply) error) (stop func()) {
	ctx, cancel := context.WithCancel(g.ctx)
	var workers errgroup.Group
	for range members {
		workers.Go(func() error { return g.api.Consume(ctx, g.name, group, client.ConsumeOptions{}, handle) })
	}
	return func() {
		cancel()
		must(g.t, workers.Wait())
	}
}

func TestPartitionsFollowJoinsAndDeaths(t *testing.T) {
	g := startGroupCluster(t, 3).topic(t, "orders", 12)
	defer g.work("g", 3, func(openapi.PollReply) error { return nil })()
	for range smallOrFull(1, 10) {
		g.awaitGroup("g", func(d openapi.Group) bool { return sharedBy(3)(d) && caughtUp(d) })
		began := time.Now()
		request := openapi.PollRequest{Member: "brief", Wait: "60s", SessionTimeout: "2s"}
		joined := make(chan error, 1)
		var answered time.Time
		go func() {
			reply, err := g.api.Poll(g.ctx, g.name, "g", request)
			if answered = time.Now(); err == nil && len(reply.Records) == 0 {
				err = fmt.Errorf("the joining member got %+v", reply)
			}
			joined <- err
		}()
		// Keep producing, because records that arrive before the new member owns a
		// partition go to the other members.
		for p := 0; len(joined) == 0; p = (p + 1) % 12 {
			g.put(p, 1)
		}
		must(t, <-joined)
		g.report("a joining member has records after", answered.Sub(began), time.Second)

		g.awaitGroup("g", sharedBy(3))
		g.report("with a session timeout of 2s, a dead member's partitions have moved after", time.Since(answered), 4*time.Second)
	}
}

func TestEachGroupGetsEverythingAndOffsetsSurviveAFullRestart(t *testing.T) {
	g := startGroupCluster(t, 3).topic(t, "orders", 4)
	drain := func(want int64) {
		for p := range 4 {
			g.put(p, int(want)/4)
		}
		for _, group := range []string{"billing", "audit"} {
			var got atomic.Int64
			stop := g.work(group, 2, func(reply openapi.PollReply) error { got.Add(int64(len(reply.Records))); return nil })
			g.awaitGroup(group, caughtUp)
			if stop(); got.Load() != want {
				t.Fatalf("group %s got %d records, want %d", group, got.Load(), want)
			}
		}
	}
	drain(4000)
	processes := []*testbed.Process{g.Etcd, g.Broker(1).Process, g.Broker(2).Process, g.Broker(3).Process}
	for _, p := range processes {
		p.Kill()
	}
	for _, p := range processes {
		must(t, p.Start())
	}
	must(t, g.AwaitInSync(g.ctx))
	drain(400)
}

func TestIdleMembersWriteNothingAndARecordWakesOneInEachGroup(t *testing.T) {
	const members = 10
	groups := smallOrFull(5, 100)
	g := startGroupCluster(t, 3).topic(t, "orders", members)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{g.EtcdURL}})
	must(t, err)
	defer func() { must(t, etcd.Close()) }()
	writes := func() uint64 { // counts every etcd write, including lease grants
		status, err := etcd.Status(g.ctx, g.EtcdURL)
		must(t, err)
		return status.RaftIndex
	}

	ctx, stop := context.WithCancel(g.ctx)
	var polling sync.WaitGroup
	defer polling.Wait()
	defer stop()
	var woken atomic.Int64
	for i := range groups * members {
		polling.Go(func() { g.countWakes(ctx, fmt.Sprint("g", i/members), fmt.Sprint(i), &woken) })
	}
	for i := range groups {
		g.awaitGroup(fmt.Sprint("g", i), sharedBy(members))
	}

	before, idle := writes(), time.Duration(smallOrFull(1, 50))*time.Second
	<-time.After(idle) // in a full run, every member polls again and renews its lease meanwhile
	if after := writes(); after != before {
		t.Errorf("%d idle members made %d writes in %v", groups*members, after-before, idle)
	}

	woken.Store(0)
	g.put(3, 1)
	for i := range groups {
		g.awaitGroup(fmt.Sprint("g", i), caughtUp)
	}
	if got := woken.Load(); got != int64(groups) {
		t.Errorf("one record for %d groups woke %d polls", groups, got)
	}
}

// countWakes polls until ctx ends, and counts the polls that have records or
// return before their wait is over.
func (g groupTopic) countWakes(ctx context.Context, group, member string, woken *atomic.Int64) {
	const wait = 20 * time.Second
	for request := (openapi.PollRequest{Member: member, Wait: wait.String()}); ; {
		began := time.Now()
		reply, err := g.api.Poll(ctx, g.name, group, request)
		if err != nil {
			if ctx.Err() == nil {
				g.t.Error(err)
			}
			return
		}
		if request.Ack = reply.Ack; len(reply.Records) > 0 || time.Since(began) < wait {
			woken.Add(1)
		}
	}
}
