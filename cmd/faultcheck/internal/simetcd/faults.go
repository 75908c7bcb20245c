package simetcd

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// faults holds the faults in force. Faults of one kind may overlap.
type faults struct {
	// quorumLosses counts the calls of LoseQuorum that have not been healed.
	quorumLosses int
	// quorumChanged is closed and replaced whenever quorumLosses changes.
	quorumChanged chan struct{}
	timeoutShares []float64
	watchDelays   []time.Duration
	counts        Counts
}

// Counts says what became of the writes that TimeOutWrites chose.
type Counts struct {
	// AtOnce were applied before the caller's timeout, and Late after it. A transaction counts as
	// applied whether or not its comparisons held.
	AtOnce, Late, Never int
}

// Counts returns the totals so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults.counts
}

// LoseQuorum leaves etcd without a leader. Calls and streams that require a leader fail at once.
// Other calls wait up to 7 seconds for the quorum, except for serializable reads, which are
// answered. No lease expires, and each starts its full TTL again on healing.
func (s *Server) LoseQuorum() (heal func()) {
	change := func(by int) {
		s.faults.quorumLosses += by
		close(s.faults.quorumChanged)
		s.faults.quorumChanged = make(chan struct{})
		for _, l := range s.leases {
			l.renew()
		}
	}
	return s.inject(func() { change(1) }, func() { change(-1) })
}

// TimeOutWrites makes a share of the writes, from 0 to 1, get etcd's timeout error or no answer.
// A third of those are applied at once, a third never, and a third up to 3 seconds after the call
// has failed. Grants and revocations of leases count as writes.
func (s *Server) TimeOutWrites(share float64) (heal func()) {
	return injectValue(s, &s.faults.timeoutShares, share)
}

// DelayWatches makes events reach their watchers up to limit late, in order.
func (s *Server) DelayWatches(limit time.Duration) (heal func()) {
	return injectValue(s, &s.faults.watchDelays, max(limit, 0))
}

// Compact discards the history before the current revision.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.compact(s.store.revision)
}

// ExpireLeases ends every lease now, each in a revision of its own.
func (s *Server) ExpireLeases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.leases)) {
		s.revoke(id)
	}
}

// DropConnections closes every connection, as a member's restart does. Keys and leases stay.
func (s *Server) DropConnections() {
	s.mu.Lock()
	conns := s.conns
	s.conns = nil
	s.mu.Unlock()
	for _, c := range conns {
		_ = c.Close() // It may be closed already.
	}
}

// inject runs begin now, and end at the first call of heal. Both run under the mutex.
func (s *Server) inject(begin, end func()) (heal func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	begin()
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		end()
	})
}

// injectValue keeps value in list until heal is called.
func injectValue[T float64 | time.Duration](s *Server, list *[]T, value T) (heal func()) {
	return s.inject(func() { *list = append(*list, value) }, func() {
		i := slices.Index(*list, value)
		*list = slices.Delete(*list, i, i+1)
	})
}

// randomDuration draws a time from 0 to limit. The caller holds the mutex.
func (s *Server) randomDuration(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit) + 1))
}
