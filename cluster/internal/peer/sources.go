package peer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// SourceKey names a source in one partition of a topic.
type SourceKey struct {
	Source    string `json:"source"`
	Partition int    `json:"partition"`
}

// Compare orders keys by source, and then by partition.
func (k SourceKey) Compare(other SourceKey) int {
	return cmp.Or(strings.Compare(k.Source, other.Source), cmp.Compare(k.Partition, other.Partition))
}

// SourceMark is the highest sequence that a partition has stored for a source.
type SourceMark struct {
	SourceKey
	Sequence int64 `json:"sequence"`
	// Updated is when the partition last stored a record from the source, in epoch milliseconds.
	Updated int64 `json:"updated"`
}

// FirstMarks sorts marks by their keys, in place, and returns at most the first limit.
func FirstMarks(marks []SourceMark, limit int) []SourceMark {
	slices.SortFunc(marks, func(a, b SourceMark) int { return a.Compare(b.SourceKey) })
	return marks[:max(0, min(len(marks), limit))]
}

// SourcesQuery asks one leader for the marks in several partitions of a topic. The answer holds the
// first Limit of those that sort after After.
type SourcesQuery struct {
	Keys  []meta.PartitionKey `json:"keys"`
	After SourceKey           `json:"after"`
	Limit int                 `json:"limit"`
}

// RepairMarks is a replica's answer to a RepairQuery for marks.
type RepairMarks struct {
	// Offset is the offset that was asked for, or the start of the replica's log if that is higher.
	Offset int64 `json:"offset"`
	// Snapshot holds the marks as of Offset, in the form of store.Log.ExportMarks.
	Snapshot []byte `json:"snapshot"`
	// Complete is false if this replica has lost some of those marks too.
	Complete bool `json:"complete"`
}
