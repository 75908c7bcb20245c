package group

import (
	"sync"
	"time"
)

const (
	// recentLinger is how long a group's state is kept after its last poll that delivered records.
	recentLinger    = 10 * time.Second
	maxRecentGroups = 256
)

// recentStates holds the newest state that this broker's polls have seen of each busy group. A state
// may be outdated or missing at any time, so it only serves to save work.
type recentStates struct {
	mu    sync.Mutex
	byRef map[Ref]*recentState
}

type recentState struct {
	state  *groupState
	expiry *time.Timer
}

// get returns the group's state, or nil if none is kept.
func (r *recentStates) get(ref Ref) *groupState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if kept := r.byRef[ref]; kept != nil {
		return kept.state
	}
	return nil
}

// put keeps s, unless a newer state of the group is kept or there is no room for another group.
func (r *recentStates) put(ref Ref, s *groupState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch kept := r.byRef[ref]; {
	case kept == nil && len(r.byRef) < maxRecentGroups:
		r.byRef[ref] = &recentState{s, time.AfterFunc(recentLinger, func() { r.forget(ref) })}
	case kept != nil && s.Revision >= kept.state.Revision:
		kept.state = s
		kept.expiry.Reset(recentLinger)
	}
}

func (r *recentStates) forget(ref Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if kept := r.byRef[ref]; kept != nil {
		kept.expiry.Stop()
		delete(r.byRef, ref)
	}
}
