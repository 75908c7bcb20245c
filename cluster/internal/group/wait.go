package group

import (
	"context"
	"slices"
	"sync"
)

// awaitRecordsOrChange blocks until records are available or the group changes in a way that
// affects the member, and then returns true. It returns false when the poll's waiting time is over.
func (p *poll) awaitRecordsOrChange(ctx context.Context) bool {
	select {
	case <-p.WaitOver:
		return false
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	var changed bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		changed = p.awaitChange(ctx)
	})
	readable := p.delivery.Await(ctx)
	if readable {
		cancel()
	}
	watcher.Wait()
	return readable || changed
}

func (p *poll) awaitChange(ctx context.Context) bool {
	w, release := p.watches.acquire(p.Ref)
	defer release()
	for {
		_, viewReplaced := p.cache.Watch()
		s, stateReplaced := w.latest()
		if s == nil || s.Revision <= p.state.Revision {
			s = p.state
		}
		if p.affectedBy(s) {
			return true
		}
		select {
		case <-viewReplaced:
		case <-stateReplaced:
		case <-p.WaitOver:
			return false
		case <-p.watches.closed():
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// affectedBy reports whether the waiting poll must act on the group state s or on a change of
// its topic.
func (p *poll) affectedBy(s *groupState) bool {
	topic, err := p.topic(p.cache.View())
	return err != nil || topic.Partitions != len(p.state.holders) ||
		s.Members[p.Member].Session != p.session || p.mustReturnEmpty(s) ||
		len(s.claimablePartitions(p.Member)) > 0 || !slices.Equal(p.committedPositions(s), p.from)
}
