package embedded

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/txn"
	"go.etcd.io/raft/v3"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// leaderChangeGrace is how long a call that began under the previous leader may still take.
	leaderChangeGrace = 150 * time.Millisecond
	// droppedRetryDelay is the wait before a write is repeated that raft has refused.
	droppedRetryDelay = 10 * time.Millisecond
)

// callGuard ends the calls that a change of leader has probably lost. A follower forwards each write
// to the leader once, and if that leader has died, etcd lets the call wait for its whole deadline.
// Those are the very writes that a failover consists of.
type callGuard struct {
	// current is a context that ends leaderChangeGrace after the next change of leader.
	current atomic.Pointer[context.Context]
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newCallGuard(server *etcdserver.EtcdServer) *callGuard {
	all, stop := context.WithCancel(context.Background())
	g := &callGuard{stop: stop}
	begin := func() (<-chan struct{}, context.CancelFunc) {
		changed := server.LeaderChangedNotify()
		ctx, end := context.WithCancel(all)
		g.current.Store(&ctx)
		return changed, end
	}
	changed, end := begin()
	g.running.Go(func() {
		for {
			select {
			case <-changed:
				time.AfterFunc(leaderChangeGrace, end)
				changed, end = begin()
			case <-all.Done():
				return
			}
		}
	})
	return g
}

// close ends every call.
func (g *callGuard) close() {
	g.stop()
	g.running.Wait()
}

// run runs a call. If the leader changes meanwhile, a transaction that only reads is repeated, and any
// other call fails with etcd's "leader changed". Like a timeout, that does not say whether it committed.
func (g *callGuard) run(ctx context.Context, request any, call func(context.Context) error) error {
	err := g.runOnce(ctx, call)
	// A leader refuses writes while it hands over. They have reached no log, so repeating them is safe.
	for err != nil && rpctypes.ErrorDesc(err) == raft.ErrProposalDropped.Error() && pause.For(ctx, droppedRetryDelay) {
		err = g.runOnce(ctx, call)
	}
	if t, ok := request.(*etcdserverpb.TxnRequest); ok && errors.Is(err, rpctypes.ErrGRPCLeaderChanged) && txn.IsTxnReadonly(t) {
		return g.runOnce(ctx, call)
	}
	return err
}

func (g *callGuard) runOnce(ctx context.Context, call func(context.Context) error) error {
	guarded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(*g.current.Load(), cancel)()
	err := call(guarded)
	if err != nil && guarded.Err() != nil && ctx.Err() == nil {
		return rpctypes.ErrGRPCLeaderChanged
	}
	return err
}

// intercept is run as an interceptor of a gRPC server.
func (g *callGuard) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	err = g.run(ctx, request, func(ctx context.Context) (err error) {
		reply, err = handle(ctx, request)
		return err
	})
	return reply, err
}
