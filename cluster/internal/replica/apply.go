package replica

import (
	"context"
	"errors"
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

// applyLoop makes the replicas match each new view.
func (s *Set) applyLoop(ctx context.Context) {
	assigned := assignments{}
	for {
		view, replaced := s.Cache.Watch()
		var retry <-chan time.Time
		if !s.apply(ctx, view, assigned) {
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

// assignments holds the revisions of the records that each replica last got.
type assignments map[meta.PartitionKey]revisions

type revisions struct{ topic, partition int64 }

// apply reports whether it did everything that the view asks for. What fails
// for one partition does not hold up the others.
func (s *Set) apply(ctx context.Context, view *meta.View, assigned assignments) (complete bool) {
	// Roles come first, since a failover waits for them, and again for new logs.
	s.assignRoles(ctx, view, assigned)
	deleted := s.carryOutDeletions(ctx, view, assigned)
	unopened := s.openLogs(view)
	s.assignRoles(ctx, view, assigned)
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
	return p.Leader == s.ID && s.Member.Held(p.LeaderRegistration)
}

func (s *Set) assignRoles(ctx context.Context, view *meta.View, assigned assignments) {
	leaders := map[int]bool{}
	for p := range view.Partitions() {
		r := s.replica(p.Key)
		if r == nil {
			continue
		}
		if leader := view.Leader(p.Partition); leader != 0 && leader != s.ID {
			leaders[leader] = true
		}
		if now := (revisions{p.Topic.Revision, p.Revision}); assigned[p.Key] != now {
			assigned[p.Key] = now
			r.log.SetPolicy(policy(p.Topic))
			r.assign(p.Partition, p.Topic.Quorum(), s.elected(p.Partition))
		}
	}
	s.pullFrom(ctx, leaders)
	s.reviewSoon()
}

func policy(t meta.Topic) store.Policy {
	return store.Policy{SegmentBytes: t.SegmentBytes, Retention: t.Retention(), RetentionBytes: t.RetentionBytes}
}

// openLogs opens what is placed here, and returns what would not open.
func (s *Set) openLogs(view *meta.View) (unopened []meta.Placed) {
	var wanted []meta.Placed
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

func (s *Set) openLog(p meta.Placed) (ok bool) {
	id := store.PartitionID{Topic: p.Topic.Name, TopicID: p.Topic.ID, Partition: p.Key.Index}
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
func (s *Set) stepDown(ctx context.Context, unopened []meta.Placed) {
	var changes []meta.Change
	for _, p := range unopened {
		if s.elected(p.Partition) {
			changes = append(changes, meta.Change{Key: p.Key, Next: p.Leaderless()})
		}
	}
	if _, err := s.Client.ChangePartitions(ctx, changes...); err != nil {
		s.Logger.Warn("cannot step down as leader", "error", err)
	}
}

// carryOutDeletions is the only place where a broker deletes a partition's data.
func (s *Set) carryOutDeletions(ctx context.Context, view *meta.View, assigned assignments) (complete bool) {
	complete = true
	for topicID, order := range view.Deleted {
		if !slices.Contains(order.Pending, s.ID) {
			continue
		}
		s.retireTopic(topicID, assigned)
		if err := s.Client.CarryOutDeletion(ctx, topicID, s.ID, func() error { return s.removeLogs(topicID) }); err != nil {
			s.Logger.Warn("cannot yet delete a topic's data", "topic", order.Name, "error", err)
			complete = false
		}
	}
	return complete
}

func (s *Set) retireTopic(topicID string, assigned assignments) {
	for _, r := range s.all() {
		if r.id.TopicID != topicID {
			continue
		}
		r.retire()
		delete(assigned, r.key())
		s.mu.Lock()
		delete(s.replicas, r.key())
		s.mu.Unlock()
	}
}

func (s *Set) removeLogs(topicID string) error {
	holdings, err := s.Dir.Holdings()
	for _, h := range holdings {
		if h.TopicID == topicID {
			err = errors.Join(err, s.Dir.Remove(h.PartitionID))
		}
	}
	return err
}
