package queue

import (
	"context"
	"log/slog"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/replica"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// Each record of a queue's log holds scheduler entries as its value. Its key gives the
// format's version and the record's role. A snapshot counts only once its end is in the log.
const (
	keyEntries       = "v1/entries"
	keySnapshotStart = "v1/snapshot-start"
	keySnapshotPart  = "v1/snapshot-part"
	keySnapshotEnd   = "v1/snapshot-end"
)

const (
	// A snapshot is written once the log has grown by minSnapshotGapBytes or by the size
	// of the last snapshot, whichever is more. Snapshots are thus at most half of what is written.
	minSnapshotGapBytes = 4 << 20
	snapshotPartBytes   = 1 << 20
	replayChunkBytes    = 1 << 20
)

// queueLog is a queue's log, for the length of one leadership.
type queueLog struct {
	leader  *replica.Leader
	logger  *slog.Logger
	builder store.Builder
	// end is the log's end offset after the latest append, or 0 if that append failed.
	end                               int64
	snapshotBytes, bytesSinceSnapshot int
}

// append writes one record to the queue's log, and returns once it is committed.
func (g *queueLog) append(ctx context.Context, key string, entries []byte) error {
	g.builder.Reset()
	g.builder.Add(&store.Record{KeyKind: store.TextKey, Key: []byte(key), Binary: true, Value: entries})
	batch := g.builder.Finish("")
	offset, err := g.leader.Append(ctx, batch)
	if g.end = offset + 1; err != nil {
		g.end = 0
	}
	if g.bytesSinceSnapshot += len(batch); len(batch) > snapshotPartBytes/4 {
		g.builder = store.Builder{} // An idle queue should not keep a large buffer.
	}
	return err
}

func (g *queueLog) needsSnapshot() bool {
	return g.bytesSinceSnapshot >= max(minSnapshotGapBytes, g.snapshotBytes)
}

// writeSnapshotAndTrim appends the whole state, and then drops the segments before it.
func (g *queueLog) writeSnapshotAndTrim(ctx context.Context, s *scheduler.Scheduler) error {
	start, key := g.end, keySnapshotStart
	g.bytesSinceSnapshot = 0
	for part := range s.Snapshot(snapshotPartBytes) {
		if err := g.append(ctx, key, part); err != nil {
			return err
		}
		key = keySnapshotPart
	}
	if err := g.append(ctx, keySnapshotEnd, nil); err != nil {
		return err
	}
	g.snapshotBytes, g.bytesSinceSnapshot = g.bytesSinceSnapshot, 0
	g.logger.Debug("wrote a snapshot of the queue", "offset", start, "bytes", g.snapshotBytes)
	return g.leader.DropBefore(start)
}

// commitBarrierAndLoad rebuilds the queue's state. A queue that has no snapshot yet begins at starts.
//
// It first commits an empty record. That proves that the log takes writes, and decides the
// fate of every earlier write: each is then either before that record or never committed.
func (g *queueLog) commitBarrierAndLoad(ctx context.Context, starts []meta.EpochPosition) (*scheduler.Scheduler, error) {
	if g.end == 0 {
		if err := g.append(ctx, keyEntries, nil); err != nil {
			return nil, err
		}
	}
	h, err := g.readHistory(ctx)
	switch {
	case err != nil:
		return nil, err
	case !h.complete && h.damage != nil:
		return nil, apierr.New(apierr.CorruptRecord, "the queue's log is damaged, so its state is unknown; unless another replica repairs it, "+
			"delete the queue and create it again: %v", h.damage)
	case !h.complete:
		// The log has neither offset 0 nor a complete snapshot, so it was only partly copied. Such a
		// replica becomes the leader only after a restore, or an election that accepted data loss.
		g.logger.Warn("the queue's log has no snapshot, so the queue starts again from where it was created")
		s := scheduler.New(starts)
		return s, g.writeSnapshotAndTrim(ctx, s)
	case h.snapshotBytes > 0:
		g.logger.Debug("loading the queue from a snapshot", "bytes", h.snapshotBytes)
		starts = nil
	}
	g.snapshotBytes, g.bytesSinceSnapshot = h.snapshotBytes, h.bytesSinceSnapshot
	s := scheduler.New(starts)
	for _, entries := range h.entries {
		if err := s.Replay(entries); err != nil {
			return nil, apierr.New(apierr.CorruptRecord, "the queue's log cannot be replayed: %v", err)
		}
	}
	return s, nil
}

// replayHistory is the part of a log that is needed to rebuild the state.
type replayHistory struct {
	// entries begin with the last complete snapshot, or at offset 0 if there is none.
	entries [][]byte
	// complete is false if the log lacks that beginning, or has damage after it.
	complete bool
	damage   error
	// snapshot holds the parts of a snapshot whose end has not been read yet.
	snapshot                          [][]byte
	snapshotBytes, bytesSinceSnapshot int
}

func (g *queueLog) readHistory(ctx context.Context) (h replayHistory, _ error) {
	for from := peer.Earliest; from < g.end; {
		chunk, err := g.leader.Read(ctx, from, replayChunkBytes, nil)
		if failure := apierr.From(err); apierr.Is(err, apierr.CorruptRecord) && failure.Range != nil && failure.Range.End > from {
			h, from = replayHistory{damage: err}, failure.Range.End
			continue
		} else if err != nil {
			return h, err
		}
		h.complete = h.complete || chunk.From == 0
		for batch := range store.Batches(chunk.Batches) {
			h.bytesSinceSnapshot += len(batch)
			for r := range batch.Records() {
				if err := h.add(string(r.Key), r.Value); err != nil {
					return h, err
				}
			}
		}
		from = chunk.Next
	}
	return h, nil
}

func (h *replayHistory) add(key string, entries []byte) error {
	switch key {
	case keyEntries:
		h.entries, h.snapshot = append(h.entries, entries), nil
	case keySnapshotStart:
		h.snapshot = [][]byte{entries}
	case keySnapshotPart:
		if h.snapshot != nil {
			h.snapshot = append(h.snapshot, entries)
		}
	case keySnapshotEnd:
		if h.snapshot != nil {
			*h = replayHistory{entries: h.snapshot, complete: true}
			for _, part := range h.entries {
				h.snapshotBytes += len(part)
			}
		}
	default:
		return apierr.New(apierr.CorruptRecord, "the queue's log has a record of the format %.40q, which this release does not know", key)
	}
	return nil
}
