package openapi

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// DefaultName is the group name and the member name that a poll uses if it gives none.
const DefaultName = "default"

// Origin is a starting position that applies to every partition: "earliest", "latest", or a
// time in RFC 3339 or epoch milliseconds.
type Origin string

// These origins start at each partition's oldest retained record, or after its newest record.
const (
	Earliest = "earliest"
	Latest   = "latest"
)

// UnmarshalJSON accepts a string, or epoch milliseconds as a JSON number.
func (o *Origin) UnmarshalJSON(data []byte) error {
	if data[0] == '-' || '0' <= data[0] && data[0] <= '9' {
		*o = Origin(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(o))
}

// Offsets are the next offsets to read, by partition.
type Offsets map[int]int64

// UnmarshalJSON treats a null offset as absent, not as 0. It rejects partition numbers such as
// "01", because they would allow the same partition to be given twice.
func (o *Offsets) UnmarshalJSON(data []byte) error {
	var given map[string]*int64
	if err := json.Unmarshal(data, &given); err != nil || given == nil {
		return err
	}
	*o = Offsets{}
	for name, offset := range given {
		partition, err := strconv.Atoi(name)
		if err != nil || strconv.Itoa(partition) != name {
			return fmt.Errorf("%q is not a partition's number", name)
		}
		if offset != nil {
			(*o)[partition] = *offset
		}
	}
	return nil
}

// PollRequest acknowledges the previous reply, and asks for the next.
type PollRequest struct {
	// A name that no other process in the group uses. Default: "default".
	Member string `json:"member,omitempty" example:"worker-1"`
	// The "ack" token from the previous poll's reply, whose records this poll commits. A poll without it replaces any other process that uses the member's name.
	Ack string `json:"ack,omitempty"`
	// How long to wait if there is nothing to return. Default: 0s.
	Wait string `json:"wait,omitempty" example:"30s"`
	// The largest number of records to return. Default: 500.
	Limit *int `json:"limit,omitempty" validate:"omitnil,min=1" example:"500"`
	// The largest total size of the records. The first record is returned even if it is larger. Default: 1 MiB.
	MaxBytes *int64 `json:"max_bytes,omitempty" validate:"omitnil,min=1" format:"int64" example:"1048576"`
	// How long the member keeps its partitions without a call, from 2s to 1h. Default: 30s.
	SessionTimeout string `json:"session_timeout,omitempty" example:"30s"`
	// Where a new group begins: earliest (default), latest, or a time.
	Start Origin `json:"start,omitempty" swaggertype:"string" example:"earliest"`
	// Commits the records before replying, so that each is delivered at most once.
	AutoAck bool `json:"auto_ack,omitempty"`
}

// PollReply holds a member's next records.
type PollReply struct {
	Records []Record `json:"records"`
	Member  string   `json:"member"`
	// The partitions that the member owns.
	Partitions []int `json:"partitions"`
	// Pass this to the next poll after processing the records, even if there were none.
	Ack string `json:"ack"`
	// Partitions for which the request's ack was stale; their records are delivered again.
	Rejected []int `json:"rejected,omitempty"`
	// Records that retention removed before the group read them.
	Skipped []SkippedRange `json:"skipped,omitempty"`
	// Partitions in which compaction removed a tombstone before the group read it. What the group has built may still hold a deleted key.
	MissedDeletes []int `json:"missed_deletes,omitempty"`
	// Partitions that could not be read. The group's position in them is unchanged.
	Errors []PartitionError `json:"errors,omitempty"`
	// The id of the topic that was read.
	TopicID string `json:"topic_id,omitempty"`
	// For each partition that has records in the reply, its generation when they were read.
	Generations Generations `json:"generations,omitempty" swaggertype:"object,integer" extensions:"x-int64-values"`
}

// AckRequest commits a poll's records without asking for more.
type AckRequest struct {
	Ack string `json:"ack" validate:"required"`
	// Commits only these partitions, each up to the next offset to read given here.
	Offsets Offsets `json:"offsets,omitzero" binding:"optional" validate:"dive,keys,min=0,endkeys,min=0" swaggertype:"object,integer" extensions:"x-int64-values"`
}

// HeartbeatRequest keeps a member alive.
type HeartbeatRequest struct {
	// The name of the member. Default: "default".
	Member string `json:"member,omitempty" example:"worker-1"`
	// The "ack" token of any of this process's replies, which is not committed. With it, the heartbeat gets 409 member_replaced if another process has since taken the name.
	Ack string `json:"ack,omitempty"`
}

// Group describes a consumer group's members and its progress in each partition.
type Group struct {
	Group string `json:"group"`
	Topic string `json:"topic"`
	// Records not yet committed; null while a partition's end is not known.
	Lag        *int64           `json:"lag" format:"int64" extensions:"x-nullable"`
	Members    []GroupMember    `json:"members"`
	Partitions []GroupPartition `json:"partitions"`
	// When the oldest record that is not yet committed was appended, in epoch milliseconds; null if there is none, or if it is not known.
	OldestUnread *int64 `json:"oldest_unread" format:"int64" extensions:"x-nullable"`
	// When a member last committed an offset, in epoch milliseconds; null if no commit is recorded.
	LastCommit *int64 `json:"last_commit" format:"int64" extensions:"x-nullable"`
}

// GroupMember is a live member, with the partitions that it owns.
type GroupMember struct {
	Member     string `json:"member"`
	Partitions []int  `json:"partitions"`
}

// GroupPartition is a group's progress in one partition.
type GroupPartition struct {
	Partition int `json:"partition"`
	// The member that reads the partition; null if there is none.
	Member *string `json:"member" extensions:"x-nullable"`
	// The next record that the group reads.
	CommittedOffset int64 `json:"committed_offset" format:"int64"`
	// The offset after the partition's last committed record. Null without a leader, and just after a leader change.
	EndOffset *int64 `json:"end_offset" format:"int64" extensions:"x-nullable"`
	// The number of retained records that are not yet committed; null if end_offset is null.
	Lag *int64 `json:"lag" format:"int64" extensions:"x-nullable"`
	// When the oldest record that is not yet committed was appended, in epoch milliseconds; null if there is none, or if it is not known.
	OldestUnread *int64 `json:"oldest_unread" format:"int64" extensions:"x-nullable"`
	// When a member last committed an offset, in epoch milliseconds; null if no commit is recorded.
	LastCommit *int64 `json:"last_commit" format:"int64" extensions:"x-nullable"`
}

// GroupSummary is a group in a list.
type GroupSummary struct {
	Group       string `json:"group"`
	Topic       string `json:"topic"`
	MemberCount int    `json:"member_count"`
	// Records not yet committed; null while a partition's end is not known.
	Lag *int64 `json:"lag" format:"int64" extensions:"x-nullable"`
	// When the oldest record that is not yet committed was appended, in epoch milliseconds; null if there is none, or if it is not known.
	OldestUnread *int64 `json:"oldest_unread" format:"int64" extensions:"x-nullable"`
	// When a member last committed an offset, in epoch milliseconds; null if no commit is recorded.
	LastCommit *int64 `json:"last_commit" format:"int64" extensions:"x-nullable"`
}

// GroupList is one page of groups, by topic and then by name.
type GroupList struct {
	Groups []GroupSummary `json:"groups"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}

// ResetRequest moves a group's offsets. It needs either "to" or "offsets".
type ResetRequest struct {
	// Where to move the offset of every partition: earliest, latest, or a time.
	To Origin `json:"to,omitempty" swaggertype:"string" example:"earliest"`
	// The next offset to read, by partition. Partitions that are not listed keep their offsets.
	Offsets Offsets `json:"offsets,omitempty" validate:"dive,keys,min=0,endkeys,min=0" swaggertype:"object,integer" extensions:"x-int64-values"`
	// If true, the reply shows what would change, and nothing is changed.
	DryRun bool `json:"dry_run,omitempty"`
}

// ResetReply tells what a reset did, or would do.
type ResetReply struct {
	DryRun     bool           `json:"dry_run"`
	Partitions []OffsetChange `json:"partitions"`
}

// OffsetChange is one partition's committed offset before and after a reset.
type OffsetChange struct {
	Partition int `json:"partition"`
	// The committed offset before the reset; null if the group did not exist.
	Before *int64 `json:"before" format:"int64" extensions:"x-nullable"`
	After  int64  `json:"after" format:"int64"`
	// How many finished records will be delivered again. It counts offsets, so it is an upper bound
	// on a compacted topic and under a filter. It is 0 if the group did not exist.
	Replayed int64 `json:"replayed" format:"int64"`
	// How many unfinished records will not be delivered, counted in the same way. For a queue,
	// these include leased, waiting and dead records.
	Skipped int64 `json:"skipped" format:"int64"`
}
