package topicio

import (
	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// Bounds are a partition's start offset, end offset and size, as its leader reports them.
type Bounds struct {
	Start int64
	// End is the offset after the last committed record. If EndKnown is false, as it is just
	// after a leader change, the true end may be higher, and End must not be shown to clients.
	End       int64
	EndKnown  bool
	SizeBytes int64
	// LeaderEpoch is the epoch of the leader that reported these bounds.
	LeaderEpoch int32
	// Generation is the partition's generation under that leader. Within one generation, an offset
	// always names the same record.
	Generation int64
	// LossEpoch is the epoch of the latest loss that the leader knows of, or 0. An offset that was
	// obtained in an earlier epoch may have to be lowered.
	LossEpoch int32
	// CompactedOffset is the offset below which no key appears twice in the leader's log. It is 0 unless
	// the topic is compacted.
	CompactedOffset int64
	// TombstonesRemovedBelow is the offset after the highest tombstone that compaction has removed, or 0.
	TombstonesRemovedBelow int64
	// SavedBytes is the space that compaction and compression have saved in the leader's log.
	SavedBytes int64
}

// LowestDeletesFrom is the lowest Position.DeletesFrom of a reader that has begun. A tombstone at offset 0
// has deleted nothing, so no reader needs it.
const LowestDeletesFrom = 1

// DeletesFrom returns the Position.DeletesFrom of a reader that begins now. The values that the removed
// tombstones deleted are gone too, so such a reader will never see them.
func (b Bounds) DeletesFrom(t catalog.Topic) int64 {
	if !t.Compact {
		return 0
	}
	return max(b.TombstonesRemovedBelow, LowestDeletesFrom)
}

// PartitionBounds holds one partition's Bounds, or the error that prevented getting them.
type PartitionBounds struct {
	Partition int
	Bounds
	Err error
}

// Partition says which brokers hold and lead a partition.
type Partition struct {
	Partition     int
	Leader        int // 0 if the partition has no leader
	LeaderEpoch   int32
	Generation    int64 // raised whenever offsets may be used again for other records
	Replicas, ISR []int
	Bounds        *Bounds // nil if no leader answered
}

// Position is the next offset to read in a partition.
type Position struct {
	Partition int
	Offset    int64
	// DeletesFrom is the lowest offset at which the removal of a tombstone would be news to the reader. A
	// Reader of a compacted topic keeps it up to date. It is 0 for a reader that has not begun.
	DeletesFrom int64
}

// Earliest is the Offset of a ReadQuery that starts at the oldest record held.
const Earliest = peer.Earliest

// ReadQuery asks for committed records of one partition.
type ReadQuery struct {
	Position
	// MaxBytes and MaxRecords end the read at the batch that reaches either.
	MaxBytes, MaxRecords int
	// RoomBytes, unless 0, is a hard limit on the bytes returned. If the first batch is
	// larger, nothing is read and Chunk.NeedBytes is set.
	RoomBytes int
	// Window skips batches with no timestamp inside it; store.AllTime skips none.
	Window store.Window
}

// Chunk is the answer to a ReadQuery.
type Chunk struct {
	// Batches holds whole batches whose checksums have been verified. Iterate over them with
	// store.Batches. They may include records before From and outside the query's Window.
	Batches []byte
	// From is the offset at which the read began, and Next is the offset for the next read.
	From, Next int64
	// NeedBytes, unless 0, means that nothing was read because the first batch needs a
	// RoomBytes of at least this size.
	NeedBytes int
	Bounds
}

// PartitionBatch is one partition's part of a produce request.
type PartitionBatch struct {
	Partition int
	Batch     store.Batch
	// ExpectedOffset is the offset that the first record must get, or
	// store.AnyOffset.
	ExpectedOffset int64
	// IgnoreKeyMismatch makes a remembered idempotency key get the outcome of its first batch, even if
	// the records differ.
	IgnoreKeyMismatch bool
	// condition is set by WriteKey.
	condition *peer.KeyCondition
}

// NoOffset is the FirstOffset of an Outcome in which nothing needed to be stored.
const NoOffset = peer.NoOffset

// Outcome says whether a PartitionBatch was written. If Err is nil, it was. If Err is set and
// Uncertain is true, it may or may not have been. Otherwise it was rejected and will never be
// readable.
type Outcome struct {
	// The Count records that were stored have consecutive offsets from FirstOffset, which is NoOffset if
	// every record was a duplicate. For a remembered idempotency key, these describe the first request.
	FirstOffset int64
	Count       int
	// Duplicates holds the records, by index in the batch, that their sources' marks have dropped.
	Duplicates store.RecordSet
	Err        error
	Uncertain  bool
	// epoch is the leader epoch of the stored record, for a batch that has a condition.
	epoch int32
}
