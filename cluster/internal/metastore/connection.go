package metastore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/raft/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// slowCall is how long a call may be open before the members are probed.
	slowCall = 250 * time.Millisecond
	// writePatience is the least time for which a write stays open on a member that has failed. A write
	// cannot move to another member, and the member may be merely slow.
	writePatience = 1500 * time.Millisecond
	// retryDelay is the wait before a call is sent again, and between two looks at a slow call.
	retryDelay = 50 * time.Millisecond
)

var (
	// These errors end a call or a watch. Like a timeout, they do not say whether a write committed.
	errMemberFailed     = status.Error(codes.Unavailable, "the member stopped answering, and later calls go to another")
	errEndpointsChanged = status.Error(codes.Unavailable, "the member is no longer among the endpoints")

	// anyReplySize lifts gRPC's limit of 4 MiB, which a list of the metadata can exceed.
	anyReplySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)
)

// connection sends all calls and watches to one etcd member, and moves them to another when that
// member fails. It is safe for concurrent use.
//
// It replaces the balancing, the retries and the login of etcd's own client. That client keeps
// sending a share of the calls to a member that hangs, and logs in again for every lease renewal.
type connection struct {
	clientv3.KV
	options Options
	logger  *slog.Logger
	login   login
	quota   quotaRefusals

	// ctx ends when Close is called, which then waits for running.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// probeWanted wakes the goroutine that probes the members.
	probeWanted chan struct{}
	// term is the raft term of the latest reply. It changes with etcd's leader.
	term atomic.Uint64

	// mu guards members, and is held while route is replaced.
	mu      sync.Mutex
	members []*etcdMember
	route   atomic.Pointer[route]
}

// newConnection does no I/O. It connects to a member when the first call needs it.
func newConnection(o Options) (*connection, error) {
	c := &connection{options: o, logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), probeWanted: make(chan struct{}, 1)}
	c.KV = clientv3.NewKVFromKVClient(etcdserverpb.NewKVClient(c), nil)
	c.login.token.Store(new(authToken))
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if err := c.setEndpoints(o.Endpoints); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.running.Go(c.probeWhenWanted)
	return c, nil
}

// Close ends every call and watch.
func (c *connection) Close() (err error) {
	c.mu.Lock()
	c.cancel()
	members := c.members
	c.mu.Unlock()
	for _, m := range members {
		err = errors.Join(err, m.client.Close())
	}
	c.running.Wait()
	return err
}

// Invoke makes a unary call. It implements grpc.ClientConnInterface.
func (c *connection) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) (err error) {
	if shortcut := c.options.Shortcut; shortcut != nil {
		err = shortcut(ctx, method, request, reply, nil, c.invokeOnMember)
	} else {
		err = c.invokeOnMember(ctx, method, request, reply, nil)
	}
	c.noteQuota(request, err)
	if cause, ok := ctx.Value(grpcErrorContextKey{}).(*error); ok {
		*cause = err
	}
	return err
}

// grpcErrorContextKey is the key of an *error in which Invoke saves its error. That error names the
// cause, such as a refused connection, where clientv3.KV reports only that the deadline has passed.
type grpcErrorContextKey struct{}

// NewStream implements grpc.ClientConnInterface, and always fails. A stream is opened inside
// call, because etcd reports a refusal only in the stream's first reply.
func (c *connection) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

func (c *connection) invokeOnMember(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
	repeatable, patience := isRepeatable(request), slowCall
	if !repeatable {
		patience = writePatience
	}
	return c.call(ctx, patience, func(ctx context.Context, r *route) (mayRepeat bool, err error) {
		var receiver peer.Peer // gRPC fills this in only if it has put the request on a connection.
		err = r.conn().Invoke(ctx, method, request, reply, anyReplySize, grpc.Peer(&receiver))
		if withHeader, ok := reply.(interface {
			GetHeader() *etcdserverpb.ResponseHeader
		}); ok && err == nil {
			c.term.Store(withHeader.GetHeader().GetRaftTerm())
		}
		return repeatable || receiver.Addr == nil, err
	})
}

// isRepeatable reports whether it does no harm if etcd carries out the request twice. A lease that
// is granted twice leaves one lease without keys, which expires.
func isRepeatable(request any) bool {
	switch r := request.(type) {
	case *etcdserverpb.TxnRequest:
		writes := func(op *etcdserverpb.RequestOp) bool { return op.GetRequestRange() == nil }
		return !slices.ContainsFunc(r.Success, writes) && !slices.ContainsFunc(r.Failure, writes)
	case *etcdserverpb.RangeRequest, *etcdserverpb.MemberListRequest, *etcdserverpb.LeaseGrantRequest,
		*etcdserverpb.LeaseRevokeRequest, *etcdserverpb.LeaseTimeToLiveRequest:
		return true
	}
	return false
}

// attempt sends a request once. mayRepeat is false if the request is a write that may have reached etcd.
type attempt func(ctx context.Context, r *route) (mayRepeat bool, err error)

// call is retry with the user's token. It logs in again if etcd refuses the token, which etcd does
// without carrying out the request.
func (c *connection) call(ctx context.Context, patience time.Duration, send attempt) error {
	for {
		token := c.login.token.Load()
		err := c.retry(token.addTo(ctx), patience, send)
		switch {
		case c.options.User != "" && isAny(err, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty):
			if err := c.replaceToken(ctx, token); err != nil {
				return err
			}
		// A client certificate needs no login, but its call too is refused if a user or role changes meanwhile.
		case !isAny(err, rpctypes.ErrAuthOldRevision) || !pause.For(ctx, retryDelay):
			return err
		}
	}
}

// retry makes attempts until one succeeds, one fails in a way that rules out another, or ctx ends.
// It never sends a write again unless it is certain that etcd has not applied it and never will.
func (c *connection) retry(ctx context.Context, patience time.Duration, send attempt) error {
	// A member that has no leader then refuses the call, instead of letting it wait.
	ctx = clientv3.WithRequireLeader(ctx)
	var previous error
	for {
		mayRepeat, err := c.attemptOnce(ctx, patience, send)
		if err == nil {
			return nil
		}
		code := status.Code(err)
		interrupted := code == codes.Canceled || code == codes.DeadlineExceeded
		if interrupted && mayRepeat && previous != nil {
			err = previous // It names the cause, such as a refused connection or a bad certificate.
		}
		refused := isRefusedForNow(err)
		if !refused && !interrupted && code != codes.Unavailable {
			return err
		}
		if ctx.Err() == nil {
			c.wantProbe()
		}
		if !refused && !mayRepeat || c.ctx.Err() != nil || !pause.ForOrUntil(ctx, retryDelay, c.route.Load().ctx.Done()) {
			return err
		}
		previous = err
	}
}

// isRefusedForNow reports whether a member has turned a request away before it reached raft's log,
// for a reason that passes or that another member does not have.
func isRefusedForNow(err error) bool {
	return isAny(err, rpctypes.ErrNoLeader, rpctypes.ErrTooManyRequests, rpctypes.ErrGRPCNotSupportedForLearner, raft.ErrProposalDropped)
}

// attemptOnce makes one attempt on the current member. While the attempt is slow, it has the members
// probed. Once patience has passed, it gives the attempt up if the member has failed. It also does so
// if etcd has a new leader, because a member waits until the deadline for a request that it has
// forwarded to a leader that hangs.
func (c *connection) attemptOnce(ctx context.Context, patience time.Duration, send attempt) (mayRepeat bool, err error) {
	r, term := c.route.Load(), c.term.Load()
	attemptCtx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	slow := time.AfterFunc(slowCall, func() {
		for age := slowCall; attemptCtx.Err() == nil; age += retryDelay {
			switch {
			case age >= patience && errors.Is(context.Cause(r.ctx), errMemberFailed):
				giveUp(errMemberFailed)
			case age >= patience && term != 0 && term != c.term.Load():
				giveUp(rpctypes.ErrGRPCLeaderChanged)
			case r.ctx.Err() == nil:
				c.wantProbe()
			}
			pause.For(attemptCtx, retryDelay)
		}
	})
	defer slow.Stop()
	if mayRepeat, err = send(attemptCtx, r); err != nil && attemptCtx.Err() != nil && ctx.Err() == nil {
		err = context.Cause(attemptCtx)
	}
	return mayRepeat, err
}

// isAny reports whether err is one of etcd's errors. It compares their texts, because each of them
// has one type on the wire and another in etcd's client.
func isAny(err error, targets ...error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(target) })
}
