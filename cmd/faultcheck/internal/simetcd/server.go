// Package simetcd is a stand-in for etcd, whose faults a test controls. It serves the KV, Lease and
// Watch services over gRPC to etcd's own client, with the limits of an etcd that has default
// settings. It refuses the calls and options that it does not implement.
//
// It works inside a testing/synctest bubble: it blocks only on channels and timers. One mutex,
// Server.mu, guards all of its state, and is never held during a wait.
package simetcd

import (
	"context"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

// These are etcd's defaults.
const (
	maxTxnOps       = 128
	maxRequestBytes = 1536 << 10
	maxMessageBytes = maxRequestBytes + 512<<10
	minLeaseSeconds = 2
	maxLeaseSeconds = 9_000_000_000
	requestTimeout  = 7 * time.Second
	minPingInterval = 5 * time.Second
)

// Server is an etcd cluster behind one address. A Server that is used in a bubble must be made in
// that bubble.
type Server struct {
	grpc *grpc.Server
	// ctx ends when the server closes, and tasks counts the goroutines that Close waits for.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	random  *rand.Rand
	store   store
	leases  map[int64]*lease
	streams []*watchStream
	conns   []net.Conn
	faults  faults
}

// New returns an empty server, which draws its lease ids and the outcomes of its faults from seed.
func New(seed uint64) *Server {
	s := &Server{random: rand.New(rand.NewPCG(seed, 0)), store: newStore(), leases: map[int64]*lease{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.faults.quorumChanged = make(chan struct{})
	s.grpc = grpc.NewServer(
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: minPingInterval}),
		// Fixed windows save the pings with which gRPC would measure the connection.
		grpc.StaticStreamWindowSize(maxMessageBytes), grpc.StaticConnWindowSize(maxMessageBytes),
		grpc.WaitForHandlers(true),
	)
	pb.RegisterKVServer(s.grpc, kvService{Server: s})
	pb.RegisterLeaseServer(s.grpc, leaseService{Server: s})
	pb.RegisterWatchServer(s.grpc, watchService{Server: s})
	return s
}

// Serve answers calls on l until l or the server is closed. It returns at once, and may be called
// for several listeners.
func (s *Server) Serve(l net.Listener) {
	// The error only says that the listener or the server was closed.
	s.tasks.Go(func() { _ = s.grpc.Serve(trackingListener{l, s}) })
}

// Close closes the listeners and the connections, and waits for the server's goroutines.
func (s *Server) Close() {
	s.cancel()
	s.DropConnections()
	s.grpc.Stop()
	s.tasks.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.leases {
		l.timer.Stop()
	}
}

// Get returns a copy of the current values of the keys that begin with prefix. No fault affects it.
func (s *Server) Get(prefix string) map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := map[string][]byte{}
	for _, kv := range s.store.read(allKeys, s.store.revision) {
		if key := string(kv.Key); strings.HasPrefix(key, prefix) {
			values[key] = append([]byte{}, kv.Value...)
		}
	}
	return values
}

// trackingListener records the connections that it accepts, for DropConnections.
type trackingListener struct {
	net.Listener
	server *Server
}

func (l trackingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err == nil {
		l.server.mu.Lock()
		defer l.server.mu.Unlock()
		l.server.conns = append(l.server.conns, c)
	}
	return c, err
}

func errUnimplemented(what string) error {
	return status.Errorf(codes.Unimplemented, "the stand-in for etcd does not implement %s", what)
}

// sleep waits for d, and reports whether it did so before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
