package simetcd

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// raftHeaderBytes is about what etcd adds to a request before it compares the size with its limit.
	raftHeaderBytes = 17
	// maxLateness is how long after its call has failed a write may still be applied.
	maxLateness = 3 * time.Second
)

func requiresLeader(ctx context.Context) bool {
	return slices.Contains(metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader)
}

// lockWithQuorum waits until etcd has a quorum. It holds the mutex on return unless it fails.
func (s *Server) lockWithQuorum(ctx context.Context) error {
	giveUpAt := time.Now().Add(requestTimeout)
	for {
		s.mu.Lock()
		if s.faults.quorumLosses == 0 {
			return nil
		}
		changed := s.faults.quorumChanged
		s.mu.Unlock()
		if requiresLeader(ctx) {
			return rpctypes.ErrGRPCNoLeader
		}
		select {
		case <-changed:
		case <-time.After(time.Until(giveUpAt)):
			return rpctypes.ErrGRPCTimeout
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// read runs a call that changes no key, under the mutex. A serializable read needs no quorum.
func read[Reply any](ctx context.Context, s *Server, serializable bool, run func() (*Reply, error)) (*Reply, error) {
	if serializable && !requiresLeader(ctx) {
		s.mu.Lock()
	} else if err := s.lockWithQuorum(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return run()
}

// write runs a call that etcd would send through its Raft log, under the mutex.
func write[Reply any](ctx context.Context, s *Server, request proto.Message, apply func() (*Reply, error)) (*Reply, error) {
	if proto.Size(request)+raftHeaderBytes > maxRequestBytes {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if err := s.lockWithQuorum(ctx); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(s.faults.timeoutShares, func(share float64) bool { return s.random.Float64() < share }) {
		defer s.mu.Unlock()
		return apply()
	}
	// Nobody learns the result of a write that timed out.
	return nil, s.timeOutAndUnlock(ctx, func() { _, _ = apply() })
}

// timeOutAndUnlock decides whether and when a write is applied, and returns its caller's error.
func (s *Server) timeOutAndUnlock(ctx context.Context, apply func()) error {
	// Most callers give up before requestTimeout, and so get no answer.
	silence := requestTimeout
	if s.random.IntN(2) == 0 {
		silence = s.randomDuration(time.Second)
	}
	switch s.random.IntN(3) {
	case 0:
		apply()
		s.faults.counts.AtOnce++
	case 1:
		s.faults.counts.Never++
	default:
		lateness := s.randomDuration(maxLateness)
		defer s.tasks.Go(func() { s.applyLate(lateness, apply) })
	}
	s.mu.Unlock()
	if !sleep(ctx, silence) {
		return status.FromContextError(ctx.Err()).Err()
	}
	return rpctypes.ErrGRPCTimeout
}

func (s *Server) applyLate(lateness time.Duration, apply func()) {
	if sleep(s.ctx, lateness) && s.lockWithQuorum(s.ctx) == nil {
		apply()
		s.faults.counts.Late++
	} else {
		s.mu.Lock()
		s.faults.counts.Never++
	}
	s.mu.Unlock()
}

// serveStream runs the loops of a stream until one of them returns, or until the quorum is lost if
// the stream requires a leader. The loops must end when the stream's context does.
func (s *Server) serveStream(ctx context.Context, loops ...func() error) error {
	lost, changed := s.quorumState(ctx)
	if lost {
		return rpctypes.ErrGRPCNoLeader
	}
	done := make(chan error, len(loops))
	for _, loop := range loops {
		s.tasks.Go(func() { done <- loop() })
	}
	select {
	case err := <-done:
		return err
	case <-changed:
		return rpctypes.ErrGRPCNoLeader
	}
}

// quorumState reports whether the quorum is lost, and returns a channel that is closed when that
// changes. For a call that does not require a leader, it returns false and nil.
func (s *Server) quorumState(ctx context.Context) (lost bool, changed <-chan struct{}) {
	if !requiresLeader(ctx) {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults.quorumLosses > 0, s.faults.quorumChanged
}
