package cluster

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/store"
)

// groupRig is a rig with a topic, whose group is called "g".
type groupRig struct {
	*rig
	topic Topic
}

func (r *rig) withGroup(partitions, replicas int) *groupRig {
	r.Helper()
	return &groupRig{r, r.create("orders", partitions, replicas)}
}

// basket is a Delivery that takes every value that is there.
type basket struct {
	broker *Broker
	topic  Topic
	from   []Position
	values []string
	// afterRead, if set, runs once between a Read and what the poll does next.
	afterRead     func()
	reads, awaits atomic.Int64
}

func (b *basket) Begin(from []Mark, _ int) {
	b.from, b.values = nil, nil
	for _, m := range from {
		b.from = append(b.from, Position{Partition: m.Partition, Offset: m.Offset})
	}
}

func (b *basket) Read(ctx context.Context) (reached []Mark, turn int, err error) {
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

func (b *basket) Await(ctx context.Context) bool {
	b.awaits.Add(1)
	return b.broker.Await(ctx, b.topic, b.from) != nil || ctx.Err() == nil
}

// polled is the outcome of a poll.
type polled struct {
	PollReply
	*basket
	err error
}

func (r *groupRig) basket(via int) *basket {
	return &basket{broker: r.nodes[via].Broker, topic: r.topic}
}

func (r *groupRig) pollInto(b *basket, request PollRequest) polled {
	if request.WaitOver == nil {
		request.WaitOver = r.within(0).Done()
	}
	reply, err := b.broker.Poll(r.ctx(), r.topic, "g", OriginEarliest, request, b)
	return polled{reply, b, err}
}

// poll makes a poll that does not wait and must succeed.
func (r *groupRig) poll(via int, member, ack string) polled {
	r.Helper()
	p := r.pollInto(r.basket(via), PollRequest{Member: member, Ack: ack})
	must(r.TB, p.err)
	return p
}

// park starts a poll, and returns once it waits. Its outcome comes from finish.
func (r *groupRig) park(via int, request PollRequest) (b *basket, finish func() polled) {
	r.Helper()
	b, outcome := r.basket(via), make(chan polled, 1)
	patient := r.ctx()
	request.WaitOver = patient.Done()
	go func() { outcome <- r.pollInto(b, request) }()
	r.eventually("the poll waits", func() bool { return b.awaits.Load() > 0 })
	return b, func() polled {
		r.Helper()
		p := <-outcome
		if patient.Err() != nil {
			r.Fatal("nothing woke the poll")
		}
		return p
	}
}

func (r *groupRig) put(via, partition int, values ...string) {
	r.Helper()
	must(r.TB, r.nodes[via].Produce(r.ctx(), r.topic, []Share{share(partition, "", values...)})[0].Err)
}

// got requires a poll to have succeeded with these values, separated by spaces.
func (r *groupRig) got(p polled, want string) {
	r.Helper()
	must(r.TB, p.err)
	if got := strings.Join(p.values, " "); got != want {
		r.Fatalf("the poll got %q, want %q", got, want)
	}
}

func (r *groupRig) same(what string, got []int, want ...int) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// ack returns the partitions for which a poll's ack is stale.
func (r *groupRig) ack(via int, p polled) []int {
	r.Helper()
	rejected, err := r.nodes[via].Ack(r.ctx(), r.topic, "g", p.Ack, nil)
	must(r.TB, err)
	return rejected
}

func (r *groupRig) describe(via int) Group {
	r.Helper()
	g, err := r.nodes[via].Group(r.ctx(), r.topic, "g")
	must(r.TB, err)
	return g
}

func (r *groupRig) committed(via int, want ...int) {
	r.Helper()
	var got []int
	for _, p := range r.describe(via).Partitions {
		got = append(got, int(p.Committed))
	}
	r.same("committed offsets", got, want...)
}

func (r *groupRig) leave(member string) {
	r.Helper()
	must(r.TB, r.nodes[1].LeaveGroup(r.ctx(), r.topic, "g", member))
}

func (r *groupRig) rewind() {
	r.Helper()
	_, err := r.nodes[1].ResetGroup(r.ctx(), r.topic, "g", Reset{To: OriginEarliest})
	must(r.TB, err)
}

func (r *groupRig) etcdClient() *clientv3.Client {
	r.Helper()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{r.etcd}})
	must(r.TB, err)
	r.Cleanup(func() { must(r.TB, etcd.Close()) })
	return etcd
}

// keys returns the revision of each key under the groups' prefix.
func (r *groupRig) keys() map[string]int64 {
	r.Helper()
	reply, err := r.etcdClient().Get(r.ctx(), "/millrace/groups/", clientv3.WithPrefix())
	must(r.TB, err)
	revisions := map[string]int64{}
	for _, kv := range reply.Kvs {
		revisions[string(kv.Key)] = kv.ModRevision
	}
	return revisions
}
