package replica

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	parallelOpens = 8
	reapplyDelay  = time.Second
)

// roleLoop gives the open replicas their roles in each new view. A failover
// waits for that, so it is kept apart from work on the disk, which can hang.
func (s *Set) roleLoop(ctx context.Context) {
	for {
		_, replaced := s.Cache.Watch()
		s.assignRoles(ctx)
		select {
		case <-replaced:
		case <-ctx.Done():
			return
		}
	}
}

// applyLoop makes the logs on disk match each new view. It alone opens and
// deletes them, so a deletion cannot overtake a later opening.
func (s *Set) applyLoop(ctx context.Context) {
	for {
		view, replaced := s.Cache.Watch()
		var retry <-chan time.Time
		if !s.apply(ctx, view) {
			retry = time.After(reapplyDelay)
		}
		select {
		case <-replaced:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

type revisions struct{ topic, partition int64 }

// apply reports whether it did everything that the view asks for. What fails
// for one partition does not hold up the others.
func (s *Set) apply(ctx context.Context, view *meta.View) (complete bool) {
	deleted := s.carryOutOrders(ctx, view)
	unopened := s.openLogs(view)
	s.assignRoles(ctx)
	s.stepDown(ctx, unopened)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.applied = view.Revision
	close(s.appliedMoved)
	s.appliedMoved = make(chan struct{})
	return deleted && len(unopened) == 0
}

// Applied implements peer.Node.
func (s *Set) Applied(ctx context.Context, revision int64) error {
	for {
		s.mu.RLock()
		applied, moved := s.applied, s.appliedMoved
		s.mu.RUnlock()
		if applied >= revision {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return apierr.New(apierr.Timeout, "broker %d has not yet applied the change", s.ID)
		}
	}
}

// elected reports whether this very process was made the partition's leader.
func (s *Set) elected(p meta.Partition) bool {
	return p.Leader == s.ID && s.Member.Owns(p.LeaderRegistration)
}

// assignRoles goes by the newest view.
func (s *Set) assignRoles(ctx context.Context) {
	s.assigning.Lock()
	defer s.assigning.Unlock()
	view, leaders := s.Cache.View(), map[int]bool{}
	for p := range view.Partitions() {
		r := s.replica(p.Key)
		if r == nil {
			continue
		}
		if !slices.Contains(p.Replicas, s.ID) {
			r.retire() // a dropped copy must not fetch in the epoch that follows it
			continue
		}
		if leader := view.Leader(p.Partition); leader != 0 && leader != s.ID {
			leaders[leader] = true
		}
		if now := (revisions{p.Topic.Revision, p.Revision}); s.assigned[p.Key] != now {
			s.assigned[p.Key] = now
			r.log.SetPolicy(policy(p.Topic))
			r.assign(p.Partition, p.Topic, s.elected(p.Partition))
		}
	}
	s.pullFrom(ctx, leaders)
	s.reviewSoon()
}

func logID(p meta.TopicPartition) store.PartitionID {
	return store.PartitionID{Topic: p.Topic.Name, TopicID: p.Topic.ID, Partition: p.Key.Index}
}

func policy(t meta.Topic) store.Policy {
	return store.Policy{SegmentBytes: t.SegmentBytes, Retention: t.Retention(), RetentionBytes: t.RetentionBytes}
}

// openLogs opens what is placed here, and returns what would not open.
func (s *Set) openLogs(view *meta.View) (unopened []meta.TopicPartition) {
	var wanted []meta.TopicPartition
	for p := range view.Partitions() {
		if slices.Contains(p.Replicas, s.ID) && s.replica(p.Key) == nil {
			wanted = append(wanted, p)
		}
	}
	var opening errgroup.Group
	opening.SetLimit(parallelOpens)
	failed := make([]bool, len(wanted))
	for i, p := range wanted {
		opening.Go(func() error {
			failed[i] = !s.openLog(p)
			return nil
		})
	}
	_ = opening.Wait() // each failure is logged by itself
	for i, p := range wanted {
		if failed[i] {
			unopened = append(unopened, p)
		}
	}
	return unopened
}

func (s *Set) openLog(p meta.TopicPartition) (ok bool) {
	id := logID(p)
	log, err := s.Dir.Open(id, policy(p.Topic))
	if err != nil {
		s.Logger.Error("cannot open a partition", "topic", id.Topic, "partition", id.Partition, "error", err)
		return false
	}
	fresh := !s.inherited[p.Key] && p.InSync(s.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas[p.Key] = newReplica(s.ID, id, log, fresh, s, s.Logger)
	return true
}

// stepDown calls an election for partitions that were given to this broker to
// lead, and that it cannot open.
func (s *Set) stepDown(ctx context.Context, unopened []meta.TopicPartition) {
	var changes []meta.PartitionChange
	for _, p := range unopened {
		if s.elected(p.Partition) {
			changes = append(changes, meta.PartitionChange{Key: p.Key, Next: p.WithoutLeader()})
		}
	}
	if _, err := s.Client.ChangePartitions(ctx, changes...); err != nil {
		s.Logger.Warn("cannot step down as leader", "error", err)
	}
}
