package replica

import (
	"context"
	"fmt"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// Leader gives Config.OnLead access to a partition for the length of one leadership. Once
// that leadership has ended, every method that returns an error fails with
// apierr.LeaderUnavailable, even if the same broker leads the partition again in a later epoch.
// It is safe for concurrent use.
type Leader struct {
	replica    *Replica
	leadership *leadership
	stillLeads stillLeadsFunc
}

// Key identifies the partition.
func (l *Leader) Key() meta.PartitionKey { return l.replica.partitionKey() }

// Epoch returns the leader epoch of this leadership.
func (l *Leader) Epoch() int32 { return l.leadership.epoch }

// EpochStart returns the log's end at the moment when this leadership began. Every record from
// that offset on was appended under this leadership, so zero means that there is no earlier
// record to read.
func (l *Leader) EpochStart() int64 { return l.leadership.EpochStart() }

// Bounds returns the log's start, high watermark and size. It does no I/O.
func (l *Leader) Bounds() (peer.Bounds, error) {
	s, err := l.replica.snapshotIfLeader()
	if l.replica.leadership() != l.leadership {
		return peer.Bounds{}, l.replica.errNotLeader()
	}
	return s.Bounds, err
}

// Append writes a batch to the partition, waits until the batch is committed, and returns
// the offset of its first record. Every record at a lower offset is then committed too.
//
// Append follows the same rules as a produce request on the leader. While fewer than
// min_in_sync replicas keep up, it fails immediately with apierr.NotEnoughReplicas. If that
// happens during the wait, the wait ends with the same error. ctx ends only the wait, with
// apierr.Timeout. It neither prevents nor undoes the write.
//
// The error's chain holds an *apierr.Error. If the chain also holds store.ErrUncertain, the
// batch may be in the log and may still be committed, by this leader or by a later one.
// Otherwise the batch was not written.
func (l *Leader) Append(ctx context.Context, batch store.Batch) (firstOffset int64, err error) {
	switch result := l.replica.appendAndAwaitCommit(ctx, l.leadership, peer.PartitionBatch{Batch: batch, ExpectedOffset: store.AnyOffset}); {
	case result.Err == nil:
		return result.FirstOffset, nil
	case result.Uncertain:
		return 0, fmt.Errorf("%w: %w", result.Err, store.ErrUncertain)
	default:
		return 0, result.Err
	}
}

// Read appends committed batches to dst, starting with the batch that holds offset from, which
// may be peer.Earliest. It stops after the batch that reaches maxBytes. It does not wait for
// records: at the high watermark it returns no batches.
//
// A new leader may hold records that its predecessor committed and that it cannot yet show.
// A caller has therefore read everything only when the chunk's Bounds.EndKnown is set and
// its Next has reached Bounds.End.
func (l *Leader) Read(ctx context.Context, from int64, maxBytes int, dst []byte) (peer.ReadResult, error) {
	r := l.replica
	chunk, err := r.read(ctx, peer.ReadQuery{
		PartitionOffset: peer.PartitionOffset{Key: r.partitionKey(), Offset: from},
		MaxBytes:        maxBytes, Since: store.AllTime.Since, Until: store.AllTime.Until,
	}, dst, l.stillLeads)
	// A leadership never resumes, so if it is current now, it was current during the read.
	if r.leadership() != l.leadership {
		return peer.ReadResult{}, r.errNotLeader()
	}
	return chunk, err
}

// DropBefore removes the whole segments that end at or below offset, so the log's start may
// stay below offset. The followers then remove theirs, without DropBefore waiting for that.
// It is only for internal topics, and fails with apierr.OffsetOutOfRange if offset is above
// the high watermark.
//
// Whatever replaces the dropped records, such as a snapshot, must be committed in full before
// the call. A replica's log may afterwards start at any batch up to offset.
func (l *Leader) DropBefore(offset int64) error {
	return l.replica.dropSegmentsAsLeader(l.leadership, offset)
}

// leaderHooks runs Config.OnLead once for each leadership.
type leaderHooks struct {
	// onLead is Config.OnLead, and may be nil.
	onLead     func(context.Context, *Leader)
	stillLeads stillLeadsFunc
	running    sync.WaitGroup
}

// startHook implements replicaHost.
func (h *leaderHooks) startHook(r *Replica, l *leadership) (stop func()) {
	if h.onLead == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.running.Go(func() { h.onLead(ctx, &Leader{replica: r, leadership: l, stillLeads: h.stillLeads}) })
	return cancel
}

// wait blocks until every call of the hook has returned. Retire all the replicas first.
func (h *leaderHooks) wait() { h.running.Wait() }
