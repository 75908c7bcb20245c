package cluster

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/admin"
	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/consumer"
	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/monitor"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
)

// The types that a Broker's methods take and return. Each is documented in the
// package that defines it.

// These types describe topics.
type (
	// Topic is a topic as it was when it was looked up.
	Topic = catalog.Topic
	// TopicSettings are the fields to set on a topic.
	TopicSettings = catalog.Settings
)

// The values of a topic's Compression.
const (
	CompressionNone = catalog.CompressionNone
	CompressionZstd = catalog.CompressionZstd
)

// These types are for access to a compacted topic by key.
type (
	// KeyQuery asks for the latest record of one key.
	KeyQuery = topicio.KeyQuery
	// KeyValue is the answer to a KeyQuery.
	KeyValue = topicio.KeyValue
	// KeyWrite stores a value or a tombstone under one key.
	KeyWrite = topicio.KeyWrite
	// KeyOutcome says whether a KeyWrite was stored.
	KeyOutcome = topicio.KeyOutcome
)

// AnyETag matches every key that exists.
const AnyETag = topicio.AnyETag

// These types are for appending to partitions and reading their batches.
type (
	// Share is a partition batch: one partition's part of a produce request.
	Share = topicio.PartitionBatch
	// Outcome says whether a Share was written.
	Outcome = topicio.Outcome
	// SourceMark is the highest sequence that a partition has stored for a source.
	SourceMark = topicio.SourceMark
	// SourceKey names a source in one partition, and is the position in a listing of marks.
	SourceKey = topicio.SourceKey
	// Position is the next offset to read in a partition.
	Position = topicio.Position
	// ReadQuery asks for committed batches of one partition.
	ReadQuery = topicio.ReadQuery
	// Chunk is the answer to a ReadQuery.
	Chunk = topicio.Chunk
	// Bounds are a partition's start, end and size, as its leader reports them.
	Bounds = topicio.Bounds
	// PartitionBounds are one partition's Bounds, or the error that prevented getting them.
	PartitionBounds = topicio.PartitionBounds
	// Partition says which brokers hold and lead a partition.
	Partition = topicio.Partition
)

// NoOffset is the FirstOffset of an Outcome in which every record was a duplicate.
const NoOffset = topicio.NoOffset

// Earliest is the offset that stands for the oldest record that a partition still holds.
const Earliest = topicio.Earliest

// These types are for reading records from several partitions.
type (
	// Reader reads records from a set of partitions, fairly.
	Reader = reader.Reader
	// ReadOptions say which records a Reader delivers, and how many.
	ReadOptions = reader.Options
	// ReadResult says what one Reader.Read delivered and skipped, and which partitions failed.
	ReadResult = reader.Result
	// ReadFailure is the reason why one partition could not be read.
	ReadFailure = reader.Failure
	// SkippedRange is a range of offsets that retention removed before they were read.
	SkippedRange = reader.SkippedRange
	// Sink takes a Reader's records.
	Sink = reader.Sink
	// RecordRun is consecutive records that a Reader offers to a Sink in one call.
	RecordRun = reader.Run
	// Filter is a compiled CEL expression that selects records.
	Filter = filter.Filter
	// Requirement checks the records of a produce request against a topic's require setting.
	Requirement = filter.Requirement
)

// ReadChunkBytes is the most that a Reader asks of one partition at a time.
const ReadChunkBytes = reader.ChunkBytes

// These types are for consumer groups.
type (
	// PollRequest is one poll by a group's member.
	PollRequest = group.Request
	// PollReply is the reply to a poll, without its records.
	PollReply = group.Reply
	// PollSink takes the records of Broker.PollRecords.
	PollSink = consumer.Sink
	// Delivery reads the records of Broker.Poll.
	Delivery = group.Delivery
	// Mark is a position together with the leader epoch in which it was read.
	Mark = meta.EpochPosition
	// Group describes a consumer group.
	Group = consumer.Group
	// GroupQuery selects the groups of a list.
	GroupQuery = consumer.GroupQuery
	// GroupPartition is a group's member, committed offset and lag in one partition.
	GroupPartition = consumer.GroupPartition
	// Origin is a point in time from which to read all of a topic's partitions.
	Origin = topicio.Origin
	// Reset says to which offsets a group is to be moved.
	Reset = topicio.Reset
	// OffsetChange is what a Reset does to one partition.
	OffsetChange = topicio.OffsetChange
)

// The origins that stand for the start and the end of each partition.
const (
	OriginEarliest = topicio.OriginEarliest
	OriginLatest   = topicio.OriginLatest
)

// The range of a PollRequest's SessionTimeout, which the caller checks.
const (
	MinSessionTimeout = 2 * time.Second
	MaxSessionTimeout = time.Hour
)

// MaxPollPartitions is the most partitions that a poll's reply may cover.
const MaxPollPartitions = group.MaxReplyPartitions

// These types describe moves of replicas between brokers.
type (
	// Move is one replica that is being added, moved or dropped.
	Move = admin.Move
	// Progress says how much of a moving replica has been copied.
	Progress = admin.Progress
	// LeaderChange is a change of a partition's preferred leader.
	LeaderChange = admin.LeaderChange
	// Plan lists the moves and leader changes that are not finished.
	Plan = admin.Plan
)

// These types report the cluster's health and traffic.
type (
	// Status describes the whole cluster.
	Status = monitor.Status
	// BrokerStatus describes one broker.
	BrokerStatus = monitor.BrokerStatus
	// Rates are the whole cluster's recent traffic.
	Rates = monitor.Rates
	// Traffic counts the records and bytes that were produced and consumed.
	Traffic = traffic.Counts
)

// RecentSeconds is how many seconds Rates.Recent covers.
const RecentSeconds = traffic.RecentSeconds
