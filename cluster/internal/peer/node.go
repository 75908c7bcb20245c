// Package peer carries calls and replication between brokers, under
// /internal/ on the clients' port and guarded by the cluster's peer secret.
//
// A call is one HTTP request to a Node. Replication is one upgraded connection
// from each follower to each of its leaders, whatever the number of partitions.
package peer

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// Node is what one broker does for the partitions that it holds. Callers use
// their own broker and the others alike through it. A broker that is asked to
// act as the leader and is not answers apierr.LeaderUnavailable.
type Node interface {
	// Append writes each share and waits for it to be committed.
	Append(ctx context.Context, shares []PartitionBatch) ([]AppendResult, error)
	// Read appends committed batches to dst.
	Read(ctx context.Context, q ReadQuery, dst []byte) (Chunk, error)
	// Bounds reports on each position's partition, in order.
	Bounds(ctx context.Context, q BoundsQuery) ([]BoundsResult, error)
	// Segments lists a led partition's segments.
	Segments(ctx context.Context, key meta.PartitionKey) ([]store.Segment, error)
	// Report tells what the broker holds of each partition, leader or not.
	Report(ctx context.Context, keys []meta.PartitionKey) (Reports, error)
	// ReadForRepair returns batches with which another replica repairs its damage.
	ReadForRepair(ctx context.Context, q RepairQuery) ([]byte, error)
	// Applied returns once the broker has acted on the metadata at revision.
	Applied(ctx context.Context, revision int64) error
}

// PartitionBatch is a batch for one partition.
type PartitionBatch struct {
	Key            meta.PartitionKey `json:"key"`
	ExpectedOffset int64             `json:"expected_offset"`
	Batch          store.Batch       `json:"-"`
}

// AppendResult is a Share's fate. With an error, Uncertain means that the batch
// may be in the log all the same.
type AppendResult struct {
	FirstOffset int64         `json:"first_offset"`
	Err         *apierr.Error `json:"error,omitzero"`
	Uncertain   bool          `json:"uncertain,omitzero"`
}

// Earliest stands for the log's start, as an offset to read from.
const Earliest int64 = -1

// Position is an offset in a partition.
type Position struct {
	Key    meta.PartitionKey `json:"key"`
	Offset int64             `json:"offset"`
}

// ReadQuery asks for committed batches.
type ReadQuery struct {
	Position
	MaxBytes    int   `json:"max_bytes"`
	MaxRecords  int   `json:"max_records"`
	BufferBytes int   `json:"room_bytes,omitzero"`
	Since       int64 `json:"since"`
	Until       int64 `json:"until"`
}

// Bounds are a leader's figures for a partition.
type Bounds struct {
	Start       int64 `json:"start"`
	End         int64 `json:"end"`
	EndKnown    bool  `json:"end_known"`
	SizeBytes   int64 `json:"size_bytes"`
	LeaderEpoch int32 `json:"leader_epoch"`
}

// Chunk answers a ReadQuery.
type Chunk struct {
	Batches []byte `json:"-"`
	From    int64  `json:"from"`
	Next    int64  `json:"next"`
	Bounds  Bounds `json:"bounds"`
	// NeedBytes is the RoomBytes without which nothing could be read.
	NeedBytes int `json:"need_bytes,omitzero"`
}

// BoundsQuery asks after several partitions of one leader.
type BoundsQuery struct {
	Positions []Position `json:"positions"`
	// Await holds the answer until some result is Readable or an error, or
	// until some seconds have passed.
	Await bool `json:"await,omitzero"`
}

// BoundsResult is one partition's part of the answer to a BoundsQuery.
type BoundsResult struct {
	Bounds Bounds `json:"bounds"`
	// Readable is whether a read at the position would find records, or find
	// that it is out of range.
	Readable bool          `json:"readable,omitzero"`
	Err      *apierr.Error `json:"error,omitzero"`
}

// Reports are one process's account of its replicas, in the order asked.
type Reports struct {
	Registration meta.Registration `json:"registration"`
	Replicas     []Report          `json:"replicas"`
}

// Report is the state of one replica; it is zero if the replica is not open.
type Report struct {
	Open bool `json:"open"`
	// Epoch is the newest leader epoch that the broker has acted on.
	Epoch int32 `json:"epoch"`
	// LastEpoch and End tell how far its log goes.
	LastEpoch int32 `json:"last_epoch"`
	End       int64 `json:"end"`
	Committed int64 `json:"committed"`
	SizeBytes int64 `json:"size_bytes"`
	// CaughtUp is whether the log has been seen to be complete since the broker
	// last started, so that no crash can have taken anything from it.
	CaughtUp bool `json:"steady"`
	Damaged  bool `json:"damaged"`
}

// RepairQuery asks a replica whose log is known to match the leader's in Epoch
// for batches from an offset on.
type RepairQuery struct {
	Position
	Epoch int32 `json:"epoch"`
}
