// Package peer carries calls and replication between brokers. Both use the routes under
// /internal/ on the clients' port, and both require the cluster's peer secret.
//
// A call is one HTTP request, and is declared as a Method. A replication stream is one upgraded
// connection from a follower to a leader, shared by all the partitions that it follows there.
package peer

import (
	"context"
	"math"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// Node gives access to the replicas on one broker, which may be this broker or another one.
// Append, Read, ReadKey, Bounds and Sources need the partition's leader, and report apierr.LeaderUnavailable on any
// other broker.
type Node interface {
	// Append writes each batch to its partition, and waits until it is committed. The results are
	// in the order of the batches.
	Append(ctx context.Context, batches []PartitionBatch) ([]AppendResult, error)
	// Read appends committed batches to dst.
	Read(ctx context.Context, q ReadQuery, dst []byte) (ReadResult, error)
	// ReadKey returns a key's latest committed record, once the leader has confirmed that it still leads.
	ReadKey(ctx context.Context, q KeyQuery) (KeyResult, error)
	// Compact makes the broker's replica of each partition rewrite its log soon. It does not wait for that.
	Compact(ctx context.Context, keys []meta.PartitionKey) error
	// Bounds returns the start and end of each of the query's partitions, in the order asked.
	Bounds(ctx context.Context, q BoundsQuery) ([]BoundsResult, error)
	// Sources returns the committed marks of sources in the query's partitions, in order.
	Sources(ctx context.Context, q SourcesQuery) ([]SourceMark, error)
	// Segments lists the segments of the broker's replica of a partition.
	Segments(ctx context.Context, key meta.PartitionKey) ([]store.Segment, error)
	// Report describes the broker's replica of each partition, whether it leads or follows.
	Report(ctx context.Context, keys []meta.PartitionKey) (ReplicaReports, error)
	// ReadForRepair returns batches that another replica needs to replace its damaged ones.
	ReadForRepair(ctx context.Context, q RepairQuery) (RepairBatches, error)
	// MarksForRepair returns marks that another replica needs to replace those that it has lost.
	MarksForRepair(ctx context.Context, q RepairQuery) (RepairMarks, error)
	// Applied waits until the broker has acted on the metadata up to the given etcd revision.
	Applied(ctx context.Context, revision int64) error
}

// PartitionBatch is a batch for one partition.
type PartitionBatch struct {
	Key meta.PartitionKey `json:"key"`
	// ExpectedOffset is the offset that the first record must get, or store.AnyOffset.
	ExpectedOffset int64 `json:"expected_offset"`
	// IgnoreKeyMismatch is as in store.AppendOptions.
	IgnoreKeyMismatch bool `json:"ignore_key_mismatch,omitzero"`
	// Condition, unless it is nil, must hold for the key of the batch's only record.
	Condition *KeyCondition `json:"condition,omitzero"`
	Batch     store.Batch   `json:"-"`
}

// AppendResult is the outcome of appending one PartitionBatch. If Err is set, Uncertain means
// that the batch may be in the log nevertheless.
type AppendResult struct {
	// FirstOffset is NoOffset if nothing needed to be stored.
	FirstOffset int64 `json:"first_offset"`
	// Count is the number of records at FirstOffset. It is set only under IgnoreKeyMismatch, where it
	// does not follow from the batch.
	Count int `json:"count,omitzero"`
	// Epoch is the leader epoch of the record at FirstOffset. It is set only under a Condition.
	Epoch int32 `json:"epoch,omitzero"`
	// Duplicates holds the records that were dropped because of their sources' marks.
	Duplicates store.RecordSet `json:"duplicates,omitzero"`
	Err        *apierr.Error   `json:"error,omitzero"`
	Uncertain  bool            `json:"uncertain,omitzero"`
}

// NoOffset is the first offset of a batch of which nothing was stored.
const NoOffset int64 = -1

// Earliest is the offset to read from in order to begin at the log's start.
const Earliest int64 = -1

// PartitionOffset names a partition and an offset in it.
type PartitionOffset struct {
	Key    meta.PartitionKey `json:"key"`
	Offset int64             `json:"offset"`
}

// ReadQuery asks for committed batches.
type ReadQuery struct {
	PartitionOffset
	MaxBytes   int `json:"max_bytes"`
	MaxRecords int `json:"max_records"`
	// BufferBytes, unless it is zero, is the memory that the caller has for the batches. See
	// ReadResult.NeedBytes.
	BufferBytes int `json:"room_bytes,omitzero"`
	// Since and Until limit the read to a range of time, as in store.Window.
	Since int64 `json:"since"`
	Until int64 `json:"until"`
}

// Bounds describes a partition's log as its leader sees it. End is the high watermark. EndKnown
// is false while another leader may have shown clients a higher End.
type Bounds struct {
	Start       int64 `json:"start"`
	End         int64 `json:"end"`
	EndKnown    bool  `json:"end_known"`
	SizeBytes   int64 `json:"size_bytes"`
	LeaderEpoch int32 `json:"leader_epoch"`
	// Generation and LossEpoch are the partition's CurrentGeneration and NewestLossEpoch, as they were
	// when this leader was elected.
	Generation int64 `json:"generation,omitzero"`
	LossEpoch  int32 `json:"loss_epoch,omitzero"`
	// The other fields are as in topicio.Bounds.
	CompactedOffset        int64 `json:"compacted_offset,omitzero"`
	TombstonesRemovedBelow int64 `json:"tombstones_removed_below,omitzero"`
	SavedBytes             int64 `json:"saved_bytes,omitzero"`
}

// ReadResult is the result of a ReadQuery. From is the offset at which the read began, and Next is
// the offset from which to continue.
type ReadResult struct {
	Batches []byte `json:"-"`
	From    int64  `json:"from"`
	Next    int64  `json:"next"`
	Bounds  Bounds `json:"bounds"`
	// NeedBytes is set if the query's BufferBytes was too small to read anything. It is the size
	// that would be enough.
	NeedBytes int `json:"need_bytes,omitzero"`
}

// BoundsQuery asks one leader for the Bounds of several partitions.
type BoundsQuery struct {
	Positions []PartitionOffset `json:"positions"`
	// Await delays the answer until a result is Readable or is an error, for at most 30 seconds. The
	// results then have no EndKnown.
	Await bool `json:"await,omitzero"`
	// AppendTimesOf is empty, or has a list of offsets for each of the Positions. See BoundsResult.AppendTimes.
	AppendTimesOf [][]int64 `json:"append_times_of,omitempty"`
}

// NoRecord is the append time of an offset at or after which there is no committed record.
const NoRecord int64 = math.MaxInt64

// BoundsResult is one partition's part of the answer to a BoundsQuery.
type BoundsResult struct {
	Bounds Bounds `json:"bounds"`
	// Readable is whether a read at the queried offset would find records, or find
	// that it is out of range.
	Readable bool          `json:"readable,omitzero"`
	Err      *apierr.Error `json:"error,omitzero"`
	// AppendTimes has, for each offset of AppendTimesOf, the append time of the first committed record at or
	// after it, or NoRecord, or 0 if the leader could not look it up. A broker of the first release sends none.
	AppendTimes []int64 `json:"append_times,omitempty"`
}

// ReplicaReports describes a broker's replicas, in the order asked. Registration identifies the
// process that answered.
type ReplicaReports struct {
	Registration meta.Registration `json:"registration"`
	Replicas     []ReplicaReport   `json:"replicas"`
	// Live holds the registrations in the broker's view, by broker id. It is nil from a broker of
	// the first release.
	Live map[int]meta.Registration `json:"live,omitzero"`
}

// ReplicaReport is the state of one replica. It is the zero value if the replica is not open.
type ReplicaReport struct {
	Open bool `json:"open"`
	// Epoch is the newest leader epoch that the broker has acted on.
	Epoch int32 `json:"epoch"`
	// LastEpoch is the epoch of the log's last batch, and End is the offset after that batch.
	LastEpoch int32 `json:"last_epoch"`
	End       int64 `json:"end"`
	Committed int64 `json:"committed"`
	SizeBytes int64 `json:"size_bytes"`
	// CaughtUp is whether the log has held every committed record at some time since the broker
	// last started. If so, it cannot have lost records in a crash.
	CaughtUp bool `json:"steady"`
	// Damaged is also set for a compacted log that is of no use until it has copied more, or been refilled.
	Damaged bool `json:"damaged"`
}

// RepairQuery asks for the batches from an offset on, or for the marks as of that offset. A replica
// answers only if its log is known to match the leader's in Epoch.
type RepairQuery struct {
	PartitionOffset
	Epoch int32 `json:"epoch"`
}

// RepairBatches is a replica's answer to a RepairQuery for batches.
type RepairBatches struct {
	// Batches begins with the batch that covers the query's offset.
	Batches []byte `json:"-"`
	// Compaction describes the replica's log as it was while the batches were read.
	Compaction store.Compaction `json:"compaction,omitzero"`
}
