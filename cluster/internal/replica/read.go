package replica

import (
	"context"
	"errors"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// leaderSnapshot is a consistent copy of a leader's offsets and its partition's metadata.
type leaderSnapshot struct {
	peer.Bounds
	state      meta.Partition
	logEnd     int64
	leadership *leadership
}

// readWouldAnswer reports whether a read at offset would return records or an out-of-range error. It
// is false from the high watermark up to the log's end, where a reader must wait: an earlier
// leader may have shown those offsets, and this leader is about to commit them.
func (s leaderSnapshot) readWouldAnswer(offset int64) bool {
	return offset < s.End || offset > s.logEnd
}

// snapshotIfLeader returns the leader's current state, or an error if the replica does not lead.
func (r *Replica) snapshotIfLeader() (leaderSnapshot, error) {
	cluster := r.host.clusterState()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leading == nil {
		return leaderSnapshot{}, r.errNotLeader()
	}
	log, compaction := r.log.State(), r.log.Compaction()
	return leaderSnapshot{state: r.state, logEnd: log.End, leadership: r.leading, Bounds: peer.Bounds{
		Start:       log.Start,
		End:         r.leading.Watermark(),
		EndKnown:    r.leading.EndKnown(cluster),
		SizeBytes:   log.SizeBytes,
		LeaderEpoch: r.leading.epoch,
		Generation:  r.state.CurrentGeneration(),
		LossEpoch:   r.state.NewestLossEpoch(),

		CompactedOffset: compaction.Offset, TombstonesRemovedBelow: compaction.RemovedBelow, SavedBytes: r.log.SavedBytes(),
	}}, nil
}

// stillLeadsFunc reports whether the leader named in a partition's metadata still leads it.
type stillLeadsFunc func(context.Context, meta.PartitionKey, meta.Partition) bool

// read appends committed batches to dst. It fails if the replica does not lead. Before it
// reports that an offset is past the log's end, it confirms the leadership with stillLeads.
func (r *Replica) read(ctx context.Context, q peer.ReadQuery, dst []byte, stillLeads stillLeadsFunc) (peer.ReadResult, error) {
	s, err := r.snapshotIfLeader()
	if err != nil {
		return peer.ReadResult{}, err
	}
	from := q.Offset
	if from == peer.Earliest {
		from = s.Start
	}
	switch {
	case from > s.logEnd && (!s.EndKnown || !stillLeads(ctx, r.partitionKey(), s.state)):
		// This leader may have been replaced, and the new leader may have that offset.
		return peer.ReadResult{}, r.errNotLeader()
	case from < s.Start || from > s.logEnd:
		return peer.ReadResult{}, r.errOutOfRange(from, s.Start, s.End)
	case from >= s.End:
		return peer.ReadResult{Batches: dst, From: from, Next: from, Bounds: s.Bounds}, nil
	}
	batches, next, err := r.log.Read(dst, store.Query{
		From: from, To: s.End, MaxBytes: q.MaxBytes, MaxRecords: q.MaxRecords, RoomBytes: q.BufferBytes,
		Window: store.Window{Since: q.Since, Until: q.Until},
	})
	if r.leadership() != s.leadership {
		// The log may have been truncated during the read, and filled with another generation's records.
		return peer.ReadResult{}, r.errNotLeader()
	}
	if room, ok := errors.AsType[*store.RoomError](err); ok {
		return peer.ReadResult{Batches: dst, From: from, Next: from, Bounds: s.Bounds, NeedBytes: room.NeedBytes}, nil
	} else if errors.Is(err, store.ErrOutOfRange) || r.log.Compaction().RemovedBelow != s.TombstonesRemovedBelow {
		// Retention has just removed the offset, or compaction a tombstone, so try again with the new bounds.
		return r.read(ctx, q, dst, stillLeads)
	} else if err != nil {
		return peer.ReadResult{}, r.readError(err, s.state)
	}
	return peer.ReadResult{Batches: batches, From: from, Next: next, Bounds: s.Bounds}, nil
}

// readError converts an error from reading the log. If the log is damaged and another in-sync
// replica can take over as leader, the client gets a retryable error instead of
// corrupt_record.
func (r *Replica) readError(err error, state meta.Partition) error {
	apiErr := r.toAPIError(err)
	if apiErr.Code == apierr.CorruptRecord && len(state.ISR) > 1 {
		r.host.reviewSoon()
		return r.errNotLeader()
	}
	return apiErr
}
