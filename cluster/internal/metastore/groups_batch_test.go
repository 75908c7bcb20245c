package metastore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// gatedGroup is a group whose client holds back each transaction after the group's creation until
// a value arrives on gate. If that value is an error, the transaction fails with it.
type gatedGroup struct {
	*Client
	key           meta.GroupKey
	startRevision int64
	gate          chan error
	arrived       chan struct{}
}

func newGatedGroup(t *testing.T) *gatedGroup {
	g := &gatedGroup{gate: make(chan error, 8), arrived: make(chan struct{}, 8)}
	var founded atomic.Bool
	etcd := must(embedded.Start(t.Context(), t.TempDir(), "", 0, discard))
	gated := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if founded.Load() {
			g.arrived <- struct{}{}
			if err := <-g.gate; err != nil {
				return err
			}
		}
		return etcd.InterceptTransactions(ctx, method, request, reply, conn, invoke, options...)
	}
	g.Client = must(Connect(Options{Endpoints: etcd.Endpoints(), Prefix: "/test", Shortcut: gated}))
	t.Cleanup(func() {
		if err := errors.Join(g.Close(), etcd.Close()); err != nil {
			t.Error(err)
		}
	})
	topic := create(t.Context(), g.Client, "orders", 1)
	g.key, g.startRevision = meta.GroupKey{TopicID: topic.ID, Name: "g"}, must(g.CreateGroup(t.Context(), topic, "g", meta.GroupStart{})).Start.Revision
	founded.Store(true)
	return g
}

// claim queues a change that claims the given partitions, and returns a function that waits for
// its outcome.
func (g *gatedGroup) claim(member string, first, partitions int) func() (*meta.Group, error) {
	change := g.NewGroupChange(g.key, g.startRevision)
	change.PutMember(member, meta.Member{})
	for p := range partitions {
		change.PutClaim(first+p, meta.Claim{Member: member})
	}
	b, place := g.enqueue(context.Background(), change)
	return func() (*meta.Group, error) { return b.await(context.Background(), place) }
}

// first is like claim for a change that is alone in its transaction. It returns once that
// transaction is waiting at the gate.
func (g *gatedGroup) first(partitions int) func() (*meta.Group, error) {
	wait := g.claim("a", 0, partitions)
	<-g.arrived
	return wait
}

func TestSharedCommitsKeepTheirOwnComparisons(t *testing.T) {
	g := newGatedGroup(t)
	a := g.first(1)
	stale, b := g.claim("stale", 0, 1), g.claim("b", 1, 1)
	rival := g.claim("rival", 1, 1)
	close(g.gate)
	must(a())
	if after := must(b()); after.Claims[0].Member != "a" || after.Claims[1].Member != "b" || len(after.Members) != 2 {
		t.Errorf("got %+v", after)
	}
	for _, loser := range []func() (*meta.Group, error){stale, rival} {
		if _, err := loser(); !errors.Is(err, ErrConflict) {
			t.Errorf("a second claim of a partition: %v", err)
		}
	}
}

func TestSharedCommitsEachCompareTheStartRecord(t *testing.T) {
	g := newGatedGroup(t)
	a, b := g.first(1), g.claim("b", 1, 1)
	g.startRevision--
	beforeReset := g.claim("c", 2, 1)
	close(g.gate)
	must(a())
	must(b())
	if _, err := beforeReset(); !errors.Is(err, ErrConflict) {
		t.Errorf("a change from before a reset: %v", err)
	}
}

func TestTheWidestCommitsShareATransaction(t *testing.T) {
	g := newGatedGroup(t)
	waits := []func() (*meta.Group, error){g.first(100)}
	for i := range batchChanges + 1 {
		waits = append(waits, g.claim(fmt.Sprint("m", i), 100*(i+1), 100))
	}
	close(g.gate)
	revisions := map[int64]bool{}
	for _, wait := range waits {
		revisions[must(wait()).Revision] = true
	}
	if len(revisions) != 3 {
		t.Errorf("%d transactions, want one alone, a full one and the rest", len(revisions))
	}
}

func TestFailedCommitLeavesNoBacklog(t *testing.T) {
	g := newGatedGroup(t)
	first, waiting := g.first(1), g.claim("b", 1, 1)
	g.gate <- errors.New("down")
	close(g.gate)
	for _, wait := range []func() (*meta.Group, error){first, waiting} {
		if _, err := wait(); err == nil || errors.Is(err, ErrConflict) {
			t.Errorf("got %v", err)
		}
	}
	if after := must(g.claim("c", 2, 1)()); len(after.Claims) != 1 {
		t.Errorf("got %+v", after.Claims)
	}
}

func TestWritersInALoopAllGetTheirOutcomes(t *testing.T) {
	ctx, c := newClient(t)
	topic := create(ctx, c, "orders", 1)
	key, startRevision := meta.GroupKey{TopicID: topic.ID, Name: "g"}, must(c.CreateGroup(ctx, topic, "g", meta.GroupStart{})).Start.Revision
	var writers sync.WaitGroup
	for p := range 2 * batchChanges {
		writers.Go(func() {
			var claim meta.Claim
			for range 1 + p { // Writers finish at different times, so some batches wait until they time out.
				claim.Offset++
				change := c.NewGroupChange(key, startRevision)
				change.PutClaim(p, claim)
				claim = must(change.StartBatched(ctx)()).Claims[p]
			}
		})
	}
	writers.Wait()
	claims := must(c.Group(ctx, key)).Claims
	for p := range 2 * batchChanges {
		if claims[p].Offset != int64(1+p) {
			t.Errorf("partition %d is at %d", p, claims[p].Offset)
		}
	}
}
