package openapi

// RetainForever is the retention of a topic whose records never expire.
const RetainForever = "forever"

// Topic is a named set of partitions, and its settings.
type Topic struct {
	Name string `json:"name" example:"orders"`
	// Made by the server; it differs when a name is reused.
	ID         string `json:"id"`
	Partitions int    `json:"partitions"`
	// Copies kept of each partition.
	Replicas int `json:"replicas"`
	// Fewest copies behind an acknowledgement.
	MinInSync int `json:"min_in_sync"`
	// How long a record is kept after it was appended: a duration, or "forever".
	Retention string `json:"retention" example:"168h"`
	// Bytes kept in each partition; 0 is no limit.
	RetentionBytes int64 `json:"retention_bytes" format:"int64"`
	// Size at which a partition starts a new segment file.
	SegmentBytes int64 `json:"segment_bytes" format:"int64"`
	// Largest record: key, value and headers together.
	MaxRecordBytes int `json:"max_record_bytes"`
}

// TopicSettings are the fields to set on a topic. One that is left out takes
// its default in a new topic, and stays as it is in an existing one.
type TopicSettings struct {
	// It can only be raised, which sends keys to other partitions.
	Partitions *int `json:"partitions,omitempty" example:"3"`
	// Copies kept of each partition; at most the number of live brokers that are not draining.
	Replicas *int `json:"replicas,omitempty" example:"1"`
	// Fewest copies behind an acknowledgement; a majority of replicas unless set.
	MinInSync *int `json:"min_in_sync,omitempty" example:"1"`
	// How long a record is kept after it was appended: a duration, or "forever".
	Retention *string `json:"retention,omitempty" example:"168h"`
	// Bytes kept in each partition; 0 is no limit.
	RetentionBytes *int64 `json:"retention_bytes,omitempty" format:"int64"`
	// Size at which a partition starts a new segment file; at least 4096.
	SegmentBytes *int64 `json:"segment_bytes,omitempty" format:"int64" example:"268435456"`
	// Largest record: key, value and headers together.
	MaxRecordBytes *int `json:"max_record_bytes,omitempty" example:"1048576"`
}

// NewTopic asks for a topic to be created.
type NewTopic struct {
	// 1 to 200 of A-Z a-z 0-9 . _ - starting with a letter or digit.
	Name string `json:"name" validate:"required" example:"orders"`
	TopicSettings
}

// TopicList is one page of topics, by name.
type TopicList struct {
	Topics []Topic `json:"topics"`
	// Present while there is more; pass it as "after".
	Next string `json:"next,omitempty"`
}

// Partition tells where a partition lives and what it holds. The leader and
// the figures are null while it has no leader.
type Partition struct {
	Partition   int   `json:"partition"`
	Leader      *int  `json:"leader" extensions:"x-nullable"`
	LeaderEpoch int32 `json:"leader_epoch"`
	// Brokers that hold a copy, the preferred leader first.
	Replicas []int `json:"replicas"`
	// Replicas that hold every acknowledged record.
	ISR []int `json:"isr"`
	// Offset of the oldest record held.
	StartOffset *int64 `json:"start_offset" format:"int64" extensions:"x-nullable"`
	// Offset after the last committed record; also null just after a leader change.
	EndOffset *int64 `json:"end_offset" format:"int64" extensions:"x-nullable"`
	SizeBytes *int64 `json:"size_bytes" format:"int64" extensions:"x-nullable"`
}

// PartitionList is one page of a topic's partitions, by number.
type PartitionList struct {
	Partitions []Partition `json:"partitions"`
	// Present while there is more; pass it as "after".
	Next string `json:"next,omitempty"`
}

// Segment is one file of a partition's log.
type Segment struct {
	// Offset of its first record.
	BaseOffset int64 `json:"base_offset" format:"int64"`
	SizeBytes  int64 `json:"size_bytes" format:"int64"`
	// Time of its last append, in epoch milliseconds.
	LastAppend int64 `json:"last_append" format:"int64"`
}

// SegmentList is one page of a partition's segments, oldest first.
type SegmentList struct {
	Segments []Segment `json:"segments"`
	// Present while there is more; pass it as "after".
	Next string `json:"next,omitempty"`
}
