package replica

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// reviewInterval is the broker's one clock for lag and faults.
	reviewInterval = 250 * time.Millisecond
	// reviewPause lets the requests that come in a burst share one pass.
	reviewPause = 5 * time.Millisecond
)

// reviewLoop writes to etcd what the replicas want changed. It is the only
// goroutine that does, so each partition has one write under way at most.
func (s *Set) reviewLoop(ctx context.Context) {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.reviewDue:
			time.Sleep(reviewPause)
		case <-ctx.Done():
			return
		}
		s.review(ctx)
	}
}

func (s *Set) review(ctx context.Context) {
	s.contacts.noteRegistrations(s.Cache.View().Live)
	world := s.world()
	var changes []meta.PartitionChange
	var authors []*Replica
	for _, r := range s.all() {
		if leader, stale := r.staleFetch(); stale {
			s.refetch(leader, r)
		}
		if damaged, _ := r.log.Faults(); damaged {
			s.repairDue.raise()
		}
		if change, ok := r.review(world); ok {
			changes, authors = append(changes, change), append(authors, r)
		}
	}
	revisions, err := s.Client.ChangePartitions(ctx, changes...)
	if err != nil && ctx.Err() == nil {
		s.Logger.Warn("cannot record changes of in-sync sets", "partitions", len(changes), "error", err)
	}
	for i, r := range authors {
		if next := changes[i].Next; revisions[i] != 0 {
			r.logger.Info("partition changed", "leader", next.Leader, "leader_epoch", next.Epoch, "replicas", next.Replicas, "isr", next.ISR)
		} else {
			r.changeFailed()
		}
	}
}

// review returns the change, if any, that the replica wants made to its
// partition's record.
func (r *Replica) review(w isr.World) (change meta.PartitionChange, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	damaged, failed := r.log.Faults()
	l := r.leading
	if l != nil {
		r.checkWritable(w)
	}
	switch {
	case damaged && r.state.InSync(r.self) && len(r.state.ISR) > 1:
		change, ok = meta.PartitionChange{Next: r.state.WithoutInSync(r.self)}, w.Lease != 0
	case r.elected && (r.stuckSwitching(w) || r.declines()):
		change, ok = meta.PartitionChange{Next: r.state.WithoutLeader()}, w.Lease != 0
	case l != nil:
		change, ok = l.Review(w, l.health(damaged, failed, w))
		r.publish()
	}
	change.Key = r.key()
	return change, ok
}

func (l *leadership) health(damaged, failed bool, w isr.World) isr.Health {
	switch hung := l.writers > 0 && w.Now.Sub(l.wroteAt) > w.MaxLag; {
	case failed, hung:
		return isr.Stuck
	case damaged:
		return isr.Damaged
	}
	return isr.Healthy
}

func (r *Replica) changeFailed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leading != nil {
		r.leading.Failed()
	}
}
