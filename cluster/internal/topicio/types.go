package topicio

import (
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// Bounds are a partition's figures, as its leader reports them.
type Bounds struct {
	Start int64
	// End is the offset after the last committed record. Unless EndKnown, as
	// just after a leader change, the true end may be higher, so End must not
	// be shown to clients.
	End       int64
	EndKnown  bool
	SizeBytes int64
	// LeaderEpoch is the epoch of the leader that reported them.
	LeaderEpoch int32
}

// PartitionBounds are one partition's Bounds, or the reason for their absence.
type PartitionBounds struct {
	Partition int
	Bounds
	Err error
}

// Partition tells where a partition lives.
type Partition struct {
	Partition     int
	Leader        int // 0 without one
	LeaderEpoch   int32
	Replicas, ISR []int
	Bounds        *Bounds // nil if no leader answered
}

// Position is the next offset to read in a partition.
type Position struct {
	Partition int
	Offset    int64
}

// Earliest is the Offset of a ReadQuery that starts at the oldest record held.
const Earliest = peer.Earliest

// ReadQuery asks for committed records of one partition.
type ReadQuery struct {
	Position
	// MaxBytes and MaxRecords end the read at the batch that reaches either.
	MaxBytes, MaxRecords int
	// RoomBytes, unless 0, is the most that may be read, even for one batch.
	RoomBytes int
	// Window skips batches with no timestamp inside it; store.AllTime skips none.
	Window store.Window
}

// Chunk is the answer to a ReadQuery.
type Chunk struct {
	// Batches are whole and verified, for store.Batches. They may hold records
	// before From and outside the query's Window.
	Batches []byte
	// From is where the read began, and Next is where to go on after Batches.
	From, Next int64
	// NeedBytes, unless 0, is the RoomBytes without which nothing could be read.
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
}

// Outcome is the fate of a PartitionBatch: written if Err is nil, else unknown if
// Uncertain, else rejected and never readable.
type Outcome struct {
	FirstOffset int64
	Err         error
	Uncertain   bool
}
