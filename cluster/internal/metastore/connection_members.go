package metastore

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// probeTimeout limits one round of probes, and probeGap is the least time between two rounds.
	probeTimeout = time.Second
	probeGap     = 100 * time.Millisecond
	// probeGrace is how much later than another member the current one may answer a probe and stay in use.
	probeGrace = 250 * time.Millisecond
)

// etcdMember is the gRPC connection to one endpoint.
type etcdMember struct {
	endpoint string
	// client is used only to interpret the endpoint and to own the connection.
	client *clientv3.Client
}

func (m *etcdMember) conn() *grpc.ClientConn { return m.client.ActiveConnection() }

// route is one period during which calls go to a member.
type route struct {
	*etcdMember
	// ctx ends with the period. Its cause is errMemberFailed or errEndpointsChanged, unless the
	// connection was closed.
	ctx context.Context
	end context.CancelCauseFunc
}

func newEtcdMember(endpoint string, o Options) (*etcdMember, error) {
	reconnect := backoff.DefaultConfig // The default delay grows to two minutes, which is too long.
	reconnect.BaseDelay, reconnect.MaxDelay = 50*time.Millisecond, 500*time.Millisecond
	dialOptions := []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: callTimeout})}
	if o.Dial != nil {
		dial := func(ctx context.Context, address string) (net.Conn, error) { return o.Dial(ctx, "tcp", address) }
		dialOptions = append(dialOptions, grpc.WithContextDialer(dial))
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{endpoint},
		TLS:                  o.TLS,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: callTimeout,
		DialOptions:          dialOptions,
		MaxUnaryRetries:      1, // This counts the first attempt, so etcd's client repeats nothing.
		Logger:               zap.NewNop(),
	})
	return &etcdMember{endpoint, client}, err
}

// Endpoints returns the addresses of the members that the connection may use.
func (c *connection) Endpoints() (endpoints []string) {
	for _, m := range c.listMembers() {
		endpoints = append(endpoints, m.endpoint)
	}
	return endpoints
}

func (c *connection) listMembers() []*etcdMember {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.members
}

// setEndpoints replaces the list of members. If the current member is not on the new list, a
// random one takes its place, which spreads the brokers over the members.
func (c *connection) setEndpoints(endpoints []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil
	}
	var members []*etcdMember
	var failures error
	for _, endpoint := range slices.Compact(slices.Sorted(slices.Values(endpoints))) {
		if i := slices.IndexFunc(c.members, func(m *etcdMember) bool { return m.endpoint == endpoint }); i >= 0 {
			members = append(members, c.members[i])
		} else if m, err := newEtcdMember(endpoint, c.options); err == nil {
			members = append(members, m)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	if len(members) == 0 {
		return errors.Join(clientv3.ErrNoAvailableEndpoints, failures)
	}
	for _, m := range c.members {
		if !slices.Contains(members, m) {
			c.running.Go(func() {
				pause.For(c.ctx, callTimeout) // Calls that are under way may finish.
				_ = m.client.Close()
			})
		}
	}
	c.members = members
	if r := c.route.Load(); r == nil || !slices.Contains(members, r.etcdMember) {
		c.routeTo(members[rand.N(len(members))], errEndpointsChanged)
	}
	return failures
}

// routeTo sends later calls to m, and ends the watches on the previous member. The caller holds c.mu.
func (c *connection) routeTo(m *etcdMember, cause error) {
	next := &route{etcdMember: m}
	next.ctx, next.end = context.WithCancelCause(c.ctx)
	if previous := c.route.Swap(next); previous != nil {
		previous.end(cause)
	}
}

func (c *connection) wantProbe() {
	select {
	case c.probeWanted <- struct{}{}:
	default:
	}
}

// probeWhenWanted probes the members after a call was slow or has failed, so a healthy etcd gets no
// probes. A broker's lease renewals are frequent enough to find a failure that only a watch suffers from.
func (c *connection) probeWhenWanted() {
	for {
		select {
		case <-c.probeWanted:
		case <-c.ctx.Done():
			return
		}
		r := c.route.Load()
		switch m := c.findWorkingMember(r); m {
		case nil:
		case r.etcdMember:
			c.readTerm(r)
		default:
			c.replaceFailedMember(r, m)
		}
		pause.For(c.ctx, probeGap)
	}
}

func (c *connection) replaceFailedMember(failed *route, m *etcdMember) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.route.Load() == failed && slices.Contains(c.members, m) {
		c.logger.Warn("an etcd member does not answer; using another", "from", failed.endpoint, "to", m.endpoint)
		c.routeTo(m, errMemberFailed)
	}
}

// findWorkingMember probes all members at once. It returns the current member if that answers in
// time, otherwise the first other one that answered, and nil if none did.
func (c *connection) findWorkingMember(current *route) (found *etcdMember) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithTimeout(current.ctx, probeTimeout)
	defer cancel()
	type result struct {
		member *etcdMember
		works  bool
	}
	results := make(chan result)
	for _, m := range c.listMembers() {
		probes.Go(func() {
			for works := false; !works && ctx.Err() == nil; pause.For(ctx, retryDelay) {
				works = c.probe(ctx, m)
				select {
				case results <- result{m, works}:
				case <-ctx.Done():
				}
			}
		})
	}
	var graceOver <-chan time.Time
	for currentFailed := false; found == nil || !currentFailed; {
		select {
		case r := <-results:
			switch {
			case r.member == current.etcdMember && r.works:
				return r.member
			case r.member == current.etcdMember:
				currentFailed = ctx.Err() == nil
			case r.works && found == nil:
				found, graceOver = r.member, time.After(probeGrace)
			}
		case <-graceOver:
			return found
		case <-ctx.Done():
			return nil
		}
	}
	return found
}

// probe reports whether a member serves a linearizable read, for which it must be in touch with a
// quorum and have applied every write. The read carries no token, so it needs no login. etcd checks
// permissions last, so a refusal is as good as an answer.
func (c *connection) probe(ctx context.Context, m *etcdMember) bool {
	_, err := etcdserverpb.NewKVClient(m.conn()).Range(clientv3.WithRequireLeader(ctx), c.probeRequest())
	return err == nil || isAny(err, rpctypes.ErrUserEmpty, rpctypes.ErrPermissionDenied)
}

func (c *connection) probeRequest() *etcdserverpb.RangeRequest {
	return &etcdserverpb.RangeRequest{Key: []byte(c.options.keys().cluster()), CountOnly: true}
}

// readTerm updates c.term from a member that has just passed a probe.
//
// It also finds a token from before a restore of etcd. A simple token holds a position in raft's log,
// and a member that is given one does not answer until it has reached that position.
func (c *connection) readTerm(r *route) {
	ctx, cancel := context.WithTimeout(r.ctx, probeTimeout)
	defer cancel()
	token, request := c.login.token.Load(), c.probeRequest()
	request.Serializable = true
	reply, err := etcdserverpb.NewKVClient(r.conn()).Range(token.addTo(ctx), request)
	if err == nil {
		c.term.Store(reply.Header.GetRaftTerm())
	} else if c.options.User != "" && r.ctx.Err() == nil {
		c.startLogin(token)
	}
}
