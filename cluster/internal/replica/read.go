package replica

import (
	"context"
	"errors"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// snapshot is a leader's state at one moment.
type snapshot struct {
	peer.Bounds
	state  meta.Partition
	logEnd int64
}

// readable reports whether a read at offset has anything to say. Between the
// watermark and the log's end it has not: those offsets may have been shown by
// an earlier leader, and are about to be committed again.
func (s snapshot) readable(offset int64) bool { return offset < s.End || offset > s.logEnd }

func (r *Replica) snapshot() (snapshot, error) {
	world := r.host.world()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leading == nil {
		return snapshot{}, r.errNotLeader()
	}
	log := r.log.State()
	return snapshot{state: r.state, logEnd: log.End, Bounds: peer.Bounds{
		Start:       log.Start,
		End:         r.leading.Watermark(),
		EndKnown:    r.leading.EndKnown(world),
		SizeBytes:   log.SizeBytes,
		LeaderEpoch: r.leading.epoch,
	}}, nil
}

// confirmFunc reports whether the leader in a partition's record still leads.
type confirmFunc func(context.Context, meta.PartitionKey, meta.Partition) bool

// read returns committed batches, as the leader.
func (r *Replica) read(ctx context.Context, q peer.ReadQuery, dst []byte, stillLeads confirmFunc) (peer.Chunk, error) {
	s, err := r.snapshot()
	if err != nil {
		return peer.Chunk{}, err
	}
	from := q.Offset
	if from == peer.Earliest {
		from = s.Start
	}
	switch {
	case from > s.logEnd && (!s.EndKnown || !stillLeads(ctx, r.key(), s.state)):
		// A newer leader may well have that offset.
		return peer.Chunk{}, r.errNotLeader()
	case from < s.Start || from > s.logEnd:
		return peer.Chunk{}, r.errOutOfRange(from, s.Start, s.End)
	case from >= s.End:
		return peer.Chunk{Batches: dst, From: from, Next: from, Bounds: s.Bounds}, nil
	}
	batches, next, err := r.log.Read(dst, store.Query{
		From: from, To: s.End, MaxBytes: q.MaxBytes, MaxRecords: q.MaxRecords, RoomBytes: q.BufferBytes,
		Window: store.Window{Since: q.Since, Until: q.Until},
	})
	if room, ok := errors.AsType[*store.RoomError](err); ok {
		return peer.Chunk{Batches: dst, From: from, Next: from, Bounds: s.Bounds, NeedBytes: room.NeedBytes}, nil
	} else if errors.Is(err, store.ErrOutOfRange) {
		return r.read(ctx, q, dst, stillLeads) // retention has just moved the start
	} else if err != nil {
		return peer.Chunk{}, r.readError(err, s.state)
	}
	return peer.Chunk{Batches: batches, From: from, Next: next, Bounds: s.Bounds}, nil
}

// readError hides damage from the client if another member can take over.
func (r *Replica) readError(err error, state meta.Partition) error {
	described := r.describe(err)
	if described.Code == apierr.CorruptRecord && len(state.ISR) > 1 {
		r.host.reviewSoon()
		return r.errNotLeader()
	}
	return described
}
