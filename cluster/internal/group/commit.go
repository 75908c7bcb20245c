package group

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Acknowledge commits the offsets in an ack token. It returns the partitions that it did not
// commit because their claim has ended. If offsets is not nil, it commits only the partitions
// in that map, and only up to the given offsets.
func (s *Service) Acknowledge(ctx context.Context, ref Ref, ack string, offsets map[int]int64) (rejected []int, err error) {
	t, err := s.signer.verify(ref, ack)
	if err == nil && offsets != nil {
		t.entries, err = limitEntriesToOffsets(t.entries, offsets)
	}
	if err != nil {
		return nil, err
	}
	g, rejected, err := s.startCommit(ctx, ref, t)()
	if err == nil && isLive(g, t.member) {
		s.renewer.schedule(g.Live[t.member].Lease)
	}
	return rejected, err
}

// limitEntriesToOffsets returns the entries of the partitions in offsets, each ending at the given
// offset. It fails if an offset is past what the token's reply delivered.
func limitEntriesToOffsets(entries []ackEntry, offsets map[int]int64) (kept []ackEntry, err error) {
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		i := slices.IndexFunc(entries, func(e ackEntry) bool { return e.partition == p })
		if i < 0 {
			return nil, apierr.New(apierr.OffsetOutOfRange, "offsets names partition %d, of which this ack's reply delivered nothing", p)
		}
		e := entries[i]
		if offsets[p] > e.claim.Offset {
			failure := apierr.New(apierr.OffsetOutOfRange,
				"offsets has %d for partition %d, but this ack's reply delivered it only up to %d", offsets[p], p, e.claim.Offset)
			failure.Range = &apierr.Range{Start: e.from, End: e.claim.Offset}
			return nil, failure
		}
		if e.claim.Offset = offsets[p]; e.claim.Offset > e.from {
			kept = append(kept, e)
		}
	}
	return kept, nil
}

// startCommit begins to write the offsets of a token whose claims are still valid. The caller must
// call finish, which returns the resulting group and the rejected partitions. A commit needs only
// one transaction, unless the group's keys have changed since the token was made.
func (s *Service) startCommit(ctx context.Context, ref Ref, t ackToken) (finish func() (after *meta.Group, rejected []int, err error)) {
	if len(t.entries) == 0 {
		return func() (*meta.Group, []int, error) { return s.readGroupAndCommit(ctx, ref, t) }
	}
	wait := s.startCommitInOneTxn(ctx, ref, t)
	return func() (*meta.Group, []int, error) {
		if after, err := wait(); !errors.Is(err, metastore.ErrConflict) {
			return after, nil, err
		}
		return s.readGroupAndCommit(ctx, ref, t)
	}
}

// readGroupAndCommit checks a token's claims against the current group, and commits the valid ones.
func (s *Service) readGroupAndCommit(ctx context.Context, ref Ref, t ackToken) (after *meta.Group, rejected []int, err error) {
	err = s.updateWithRetries(ctx, ref, nil, func(ctx context.Context, g *meta.Group) (err error) {
		if err := checkSessionNotReplaced(g, t.member, t.record.Session); err != nil {
			return err
		}
		var rest ackToken
		rest, rejected = t.updateToCurrentClaims(g, dataLossAdjuster{s.cache.View(), ref.TopicID})
		if after = g; len(rest.entries) > 0 {
			after, err = s.startCommitInOneTxn(ctx, ref, rest)()
		}
		return err
	})
	return after, rejected, err
}

// startCommitInOneTxn begins to write all of an ack token's offsets in one etcd transaction. wait returns
// metastore.ErrConflict if one of the group's etcd keys has changed since the token was made.
func (s *Service) startCommitInOneTxn(ctx context.Context, ref Ref, t ackToken) (wait func() (*meta.Group, error)) {
	change := s.client.NewGroupChange(ref.groupKey(), t.startRevision)
	// The comparison includes the record's revision, so an outdated state cannot make this skip a change.
	if recent := s.recent.get(ref); recent != nil && recent.Members[t.member] == t.record {
		change.ExpectMemberUnchanged(t.member, t.record)
	} else {
		change.PutMember(t.member, t.record)
	}
	now := s.now().UnixMilli()
	for _, e := range t.entries {
		e.claim.CommittedAt = now
		change.PutClaim(e.partition, e.claim)
	}
	return change.StartBatched(ctx)
}

// updateToCurrentClaims updates t to the current revisions of g. It keeps the entries whose claim
// is still valid and that advance the committed offset. It returns the partitions whose claim has
// ended as stale.
func (t ackToken) updateToCurrentClaims(g *meta.Group, losses dataLossAdjuster) (rest ackToken, stale []int) {
	rest = t
	rest.startRevision, rest.record.Revision, rest.entries = g.Start.Revision, g.Members[t.member].Revision, nil
	for _, e := range t.entries {
		switch now := claimOf(g, e.partition); {
		case g.Start.CreateRevision != t.createRevision || now.Number != e.claim.Number || now.Resets != e.claim.Resets:
			stale = append(stale, e.partition)
		case losses.positionAfterLosses(e.partition, e.claim).Offset > losses.positionAfterLosses(e.partition, now).Offset:
			e.claim.Released, e.claim.Revision = now.Released, now.Revision
			rest.entries = append(rest.entries, e)
		}
	}
	return rest, stale
}

// checkSessionNotReplaced fails if another process has taken over the member's name.
func checkSessionNotReplaced(g *meta.Group, member string, session int64) error {
	if record, known := g.Members[member]; known && record.Session != session {
		return apierr.New(apierr.MemberReplaced,
			"a poll without an ack has taken over the name %q; give each process a member name of its own", member)
	}
	return nil
}
