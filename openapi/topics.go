package openapi

// RetainForever is the retention of a topic whose records never expire.
const RetainForever = "forever"

// These are the values of a topic's compression.
const (
	CompressionNone = "none"
	CompressionZstd = "zstd"
)

// Topic is a named set of partitions, and its settings.
type Topic struct {
	Name string `json:"name" example:"orders"`
	// Assigned by the server. A new topic that reuses a name gets a different id.
	ID         string `json:"id"`
	Partitions int    `json:"partitions"`
	// Copies kept of each partition.
	Replicas int `json:"replicas"`
	// The smallest number of in-sync replicas that must hold a record before it is acknowledged.
	MinInSync int `json:"min_in_sync"`
	// How long a record is kept after it was appended: a duration, or "forever".
	Retention string `json:"retention" example:"168h"`
	// The size above which a partition's oldest segments are deleted; 0 means no limit.
	RetentionBytes int64 `json:"retention_bytes" format:"int64"`
	// Size at which a partition starts a new segment file.
	SegmentBytes int64 `json:"segment_bytes" format:"int64"`
	// The largest size of one record in bytes, counting its key, value and headers.
	MaxRecordBytes int `json:"max_record_bytes"`
	// A CEL expression that every new record must satisfy. Omitted if the topic has none.
	Require string `json:"require,omitempty"`
	// How long a partition remembers an Idempotency-Key.
	IdempotencyWindow string `json:"idempotency_window,omitempty" example:"10m"`
	// True if the topic keeps the latest record of each key and removes older ones.
	Compact bool `json:"compact" binding:"optional"`
	// How soon a replaced or deleted value should be gone from the files. Only a compacted topic has it.
	CompactWithin string `json:"compact_within,omitempty" example:"24h"`
	// How long a tombstone stays readable after it was compacted. Only a compacted topic has it.
	TombstoneRetention string `json:"tombstone_retention,omitempty" example:"24h"`
	// How closed segments are compressed: "none" or "zstd".
	Compression string `json:"compression,omitempty" example:"none"`
}

// TopicSettings are the settings to apply to a topic. An omitted setting gets its default in a
// new topic, and is unchanged in an existing topic.
type TopicSettings struct {
	// The number of partitions. It can only be raised, and raising it changes which partition a key goes to.
	Partitions *int `json:"partitions,omitempty" example:"3"`
	// Copies kept of each partition; at most the number of live brokers that are not draining.
	Replicas *int `json:"replicas,omitempty" example:"1"`
	// The smallest number of in-sync replicas that must hold a record before it is acknowledged. Default: a majority of replicas.
	MinInSync *int `json:"min_in_sync,omitempty" example:"1"`
	// How long a record is kept after it was appended: a duration, or "forever".
	Retention *string `json:"retention,omitempty" example:"168h"`
	// The size above which a partition's oldest segments are deleted; 0 means no limit.
	RetentionBytes *int64 `json:"retention_bytes,omitempty" format:"int64"`
	// Size at which a partition starts a new segment file; at least 4096.
	SegmentBytes *int64 `json:"segment_bytes,omitempty" format:"int64" example:"268435456"`
	// The largest size of one record in bytes, counting its key, value and headers.
	MaxRecordBytes *int `json:"max_record_bytes,omitempty" example:"1048576"`
	// A CEL expression, as in filters, that every new record must satisfy, such as has(value.id). An empty string removes the check.
	Require *string `json:"require,omitempty" example:""`
	// How long a partition remembers an Idempotency-Key; at most 168h. Default: 10m.
	IdempotencyWindow *string `json:"idempotency_window,omitempty" example:"10m"`
	// Keeps the latest record of each key and removes older ones. It is fixed at creation, as is then the number of partitions, and makes "forever" the default retention.
	Compact *bool `json:"compact,omitempty" example:"false"`
	// For a compacted topic: how soon a replaced or deleted value should be gone from the files; at least 1s. Default: 24h.
	CompactWithin *string `json:"compact_within,omitempty"`
	// For a compacted topic: how long a tombstone stays readable after it was compacted. Default: 24h.
	TombstoneRetention *string `json:"tombstone_retention,omitempty"`
	// How closed segments are compressed: "none" (default) or "zstd".
	Compression *string `json:"compression,omitempty" example:"none"`
}

// NewTopic asks for a topic to be created.
type NewTopic struct {
	// The topic's name: 1 to 200 characters from A-Z a-z 0-9 . _ - that start with a letter or digit.
	Name string `json:"name" validate:"required" example:"orders"`
	TopicSettings
}

// TopicList is one page of topics, by name.
type TopicList struct {
	Topics []Topic `json:"topics"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}

// Partition describes a partition's replicas, offsets and size. The leader, offsets and size
// are null while the partition has no leader.
type Partition struct {
	Partition   int   `json:"partition"`
	Leader      *int  `json:"leader" extensions:"x-nullable"`
	LeaderEpoch int32 `json:"leader_epoch"`
	// A number that is raised whenever the partition's offsets may be used again: by accepted data loss, and by a restore.
	Generation int64 `json:"generation" format:"int64"`
	// Brokers that hold a copy, the preferred leader first.
	Replicas []int `json:"replicas"`
	// Replicas that hold every acknowledged record.
	ISR []int `json:"isr"`
	// The offset of the oldest retained record.
	StartOffset *int64 `json:"start_offset" format:"int64" extensions:"x-nullable"`
	// Offset after the last committed record; also null just after a leader change.
	EndOffset *int64 `json:"end_offset" format:"int64" extensions:"x-nullable"`
	SizeBytes *int64 `json:"size_bytes" format:"int64" extensions:"x-nullable"`
	// The space that compaction and compression have saved in the leader's log. Omitted if it is 0.
	SavedBytes int64 `json:"saved_bytes,omitzero" binding:"optional" format:"int64"`
	// Below this offset, no key appears twice in the leader's log. Only a compacted topic's partition that has a leader shows it.
	CompactedOffset *int64 `json:"compacted_offset,omitempty" format:"int64"`
}

// PartitionList is one page of a topic's partitions, by number.
type PartitionList struct {
	Partitions []Partition `json:"partitions"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}

// Segment is one file of a partition's log.
type Segment struct {
	// The offset of the segment's first record.
	BaseOffset int64 `json:"base_offset" format:"int64"`
	SizeBytes  int64 `json:"size_bytes" format:"int64"`
	// The time of the last append to the segment, in epoch milliseconds.
	LastAppend int64 `json:"last_append" format:"int64"`
}

// SegmentList is one page of a partition's segments, oldest first.
type SegmentList struct {
	Segments []Segment `json:"segments"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}
