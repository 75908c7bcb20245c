package cluster

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/store"
)

// groupCluster is a testCluster with one topic, which is read by a group called "g".
type groupCluster struct {
	*testCluster
	topic Topic
}

func (tc *testCluster) withGroup(partitions, replicas int) *groupCluster {
	tc.Helper()
	return &groupCluster{tc, tc.create("orders", partitions, replicas)}
}

// testDelivery is a Delivery that collects the values of all available records.
type testDelivery struct {
	broker *Broker
	topic  Topic
	from   []Position
	values []string
	// afterRead, if set, runs once at the end of the next Read, before the poll continues.
	afterRead     func()
	reads, awaits atomic.Int64
}

func (b *testDelivery) Begin(from []Mark, _ int) {
	b.from, b.values = nil, nil
	for _, m := range from {
		b.from = append(b.from, Position{Partition: m.Partition, Offset: m.Offset})
	}
}

func (b *testDelivery) Read(ctx context.Context) (reached []Mark, turn int, err error) {
	b.reads.Add(1)
	if b.topic, err = b.broker.Topic(b.topic.Name); err != nil {
		return nil, 0, err
	}
	for _, p := range b.from {
		if bounds := b.broker.Peek(ctx, b.topic, []int{p.Partition})[0]; bounds.Err != nil || bounds.End <= p.Offset {
			continue
		}
		chunk, err := b.broker.Read(ctx, b.topic, query(p.Partition, p.Offset), nil)
		if err != nil {
			return nil, 0, err
		}
		for batch := range store.Batches(chunk.Batches) {
			b.values = append(b.values, values(batch)[max(p.Offset-batch.BaseOffset(), 0):]...)
		}
		reached = append(reached, Mark{Partition: p.Partition, Offset: chunk.Next, Epoch: chunk.LeaderEpoch})
	}
	if after := b.afterRead; after != nil {
		b.afterRead = nil
		after()
	}
	return reached, 0, nil
}

func (b *testDelivery) Await(ctx context.Context) bool {
	b.awaits.Add(1)
	return b.broker.Await(ctx, b.topic, b.from) != nil || ctx.Err() == nil
}

// pollResult holds a poll's reply, the values that it delivered and its error.
type pollResult struct {
	PollReply
	*testDelivery
	err error
}

func (tc *groupCluster) newDelivery(via int) *testDelivery {
	return &testDelivery{broker: tc.nodes[via].Broker, topic: tc.topic}
}

func (tc *groupCluster) pollInto(b *testDelivery, request PollRequest) pollResult {
	if request.WaitOver == nil {
		request.WaitOver = tc.ctxWithTimeout(0).Done()
	}
	reply, err := b.broker.Poll(tc.ctx(), tc.topic, "g", OriginEarliest, request, b)
	return pollResult{reply, b, err}
}

// poll makes a poll that does not wait and must succeed.
func (tc *groupCluster) poll(via int, member, ack string) pollResult {
	tc.Helper()
	p := tc.pollInto(tc.newDelivery(via), PollRequest{Member: member, Ack: ack})
	must(tc.TB, p.err)
	return p
}

// startWaitingPoll starts a poll in the background, and returns once the poll is waiting for
// records. The finish function waits for the poll to end and returns its result.
func (tc *groupCluster) startWaitingPoll(via int, request PollRequest) (b *testDelivery, finish func() pollResult) {
	tc.Helper()
	b, outcome := tc.newDelivery(via), make(chan pollResult, 1)
	waitCtx := tc.ctx()
	request.WaitOver = waitCtx.Done()
	go func() { outcome <- tc.pollInto(b, request) }()
	tc.eventually("the poll waits", func() bool { return b.awaits.Load() > 0 })
	return b, func() pollResult {
		tc.Helper()
		p := <-outcome
		if waitCtx.Err() != nil {
			tc.Fatal("nothing woke the poll")
		}
		return p
	}
}

func (tc *groupCluster) produceTo(via, partition int, values ...string) {
	tc.Helper()
	must(tc.TB, tc.nodes[via].Produce(tc.ctx(), tc.topic, []Share{partitionBatch(partition, "", values...)})[0].Err)
}

// wantValues fails the test unless the poll succeeded and delivered the values in want, which
// are separated by spaces.
func (tc *groupCluster) wantValues(p pollResult, want string) {
	tc.Helper()
	must(tc.TB, p.err)
	if got := strings.Join(p.values, " "); got != want {
		tc.Fatalf("the poll got %q, want %q", got, want)
	}
}

func (tc *groupCluster) wantInts(what string, got []int, want ...int) {
	tc.Helper()
	if !slices.Equal(got, want) {
		tc.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// ack sends the ack of a poll's reply, and returns the partitions for which it was rejected.
func (tc *groupCluster) ack(via int, p pollResult) []int {
	tc.Helper()
	rejected, err := tc.nodes[via].Ack(tc.ctx(), tc.topic, "g", p.Ack, nil)
	must(tc.TB, err)
	return rejected
}

func (tc *groupCluster) describe(via int) Group {
	tc.Helper()
	g, err := tc.nodes[via].Group(tc.ctx(), tc.topic, "g")
	must(tc.TB, err)
	return g
}

func (tc *groupCluster) wantCommitted(via int, want ...int) {
	tc.Helper()
	var got []int
	for _, p := range tc.describe(via).Partitions {
		got = append(got, int(p.Committed))
	}
	tc.wantInts("committed offsets", got, want...)
}

func (tc *groupCluster) leave(member string) {
	tc.Helper()
	must(tc.TB, tc.nodes[1].LeaveGroup(tc.ctx(), tc.topic, "g", member))
}

func (tc *groupCluster) rewind() {
	tc.Helper()
	_, err := tc.nodes[1].ResetGroup(tc.ctx(), tc.topic, "g", Reset{To: OriginEarliest})
	must(tc.TB, err)
}

func (tc *groupCluster) etcdClient() *clientv3.Client {
	tc.Helper()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{tc.etcd}})
	must(tc.TB, err)
	tc.Cleanup(func() { must(tc.TB, etcd.Close()) })
	return etcd
}

// keyRevisions returns the modification revision of every etcd key that belongs to a group.
func (tc *groupCluster) keyRevisions() map[string]int64 {
	tc.Helper()
	reply, err := tc.etcdClient().Get(tc.ctx(), "/millrace/groups/", clientv3.WithPrefix())
	must(tc.TB, err)
	revisions := map[string]int64{}
	for _, kv := range reply.Kvs {
		revisions[string(kv.Key)] = kv.ModRevision
	}
	return revisions
}
