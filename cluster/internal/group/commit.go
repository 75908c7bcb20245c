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

// Acknowledge commits a token, and returns the partitions for which it is stale.
// Unless offsets is nil, it commits only those partitions and only that far.
func (s *Service) Acknowledge(ctx context.Context, ref Ref, ack string, offsets map[int]int64) (rejected []int, err error) {
	t, err := s.sealer.open(ref, ack)
	if err == nil && offsets != nil {
		t.entries, err = narrow(t.entries, offsets)
	}
	if err != nil {
		return nil, err
	}
	g, rejected, err := s.commit(ctx, ref, t)
	if err == nil && isLive(g, t.member) {
		s.keeper.touch(g.Live[t.member].Lease)
	}
	return rejected, err
}

// narrow cuts entries back to the offsets.
func narrow(entries []entry, offsets map[int]int64) (kept []entry, err error) {
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		i := slices.IndexFunc(entries, func(e entry) bool { return e.partition == p })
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

// commit writes as much of a token as still holds, and returns the group after
// that. It takes one transaction unless the token's records have changed.
func (s *Service) commit(ctx context.Context, ref Ref, t token) (after *meta.Group, rejected []int, err error) {
	if len(t.entries) > 0 {
		if after, err = s.write(ctx, ref, t); !errors.Is(err, metastore.ErrConflict) {
			return after, nil, err
		}
	}
	err = s.update(ctx, ref, nil, func(ctx context.Context, g *meta.Group) (err error) {
		if err := checkSession(g, t.member, t.record.Session); err != nil {
			return err
		}
		var rest token
		rest, rejected = t.rebase(g, logs{s.cache.View(), ref.TopicID})
		if after = g; len(rest.entries) > 0 {
			after, err = s.write(ctx, ref, rest)
		}
		return err
	})
	return after, rejected, err
}

// write commits a token whole, or returns metastore.ErrConflict.
func (s *Service) write(ctx context.Context, ref Ref, t token) (*meta.Group, error) {
	change := s.client.ChangeGroup(ref.key(), t.charterRevision)
	change.PutMember(t.member, t.record)
	for _, e := range t.entries {
		change.PutClaim(e.partition, e.claim)
	}
	return change.CommitShared(ctx)
}

// rebase returns what is left of t to write over g: the entries whose claim
// stands, and which move an offset forward. Those whose claim has ended are stale.
func (t token) rebase(g *meta.Group, logs logs) (rest token, stale []int) {
	rest = t
	rest.charterRevision, rest.record.Revision, rest.entries = g.Start.Revision, g.Members[t.member].Revision, nil
	for _, e := range t.entries {
		switch now := claimOf(g, e.partition); {
		case g.Start.CreateRevision != t.founded || now.Number != e.claim.Number || now.Resets != e.claim.Resets:
			stale = append(stale, e.partition)
		case logs.mark(e.partition, e.claim).Offset > logs.mark(e.partition, now).Offset:
			e.claim.Released, e.claim.Revision = now.Released, now.Revision
			rest.entries = append(rest.entries, e)
		}
	}
	return rest, stale
}

// checkSession fails if another process has taken the member's name over.
func checkSession(g *meta.Group, member string, session int64) error {
	if record, known := g.Members[member]; known && record.Session != session {
		return apierr.New(apierr.MemberReplaced,
			"a poll without an ack has taken over the name %q; give each process a member name of its own", member)
	}
	return nil
}
