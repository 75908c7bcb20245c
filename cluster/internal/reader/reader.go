// Package reader reads committed records from a set of a topic's partitions. It reads each
// partition in order and divides its limits fairly among them. A partition that cannot be read
// does not block the others.
//
// A caller alternates between Read, which delivers the records that are available, and Await,
// which waits for more and holds no buffer:
//
//	result, err := r.Read(ctx, sink)
//	for err == nil && result.Empty() && r.Await(waitCtx) {
//		result, err = r.Read(ctx, sink)
//	}
//
// A position advances only past records that the sink accepted, that the time window or the
// filter excluded or that are reported as skipped, or past offsets that hold no record.
package reader

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// retryPause keeps a reader from spinning on a partition that keeps failing.
const retryPause = 50 * time.Millisecond

// Source is the part of a broker that reading needs.
type Source interface {
	Topic(name string) (catalog.Topic, error)
	Read(ctx context.Context, t catalog.Topic, q topicio.ReadQuery, dst []byte) (topicio.Chunk, error)
	Peek(ctx context.Context, t catalog.Topic, partitions []int) []topicio.PartitionBounds
	Bounds(ctx context.Context, t catalog.Topic, partitions []int) []topicio.PartitionBounds
	Await(ctx context.Context, t catalog.Topic, from []topicio.Position) []int
}

// Sink takes a Reader's records, and provides the memory that they are read into.
type Sink interface {
	// Put accepts the record if it fits in roomBytes, and returns its size. It returns 0 if
	// the record does not fit. During the call the reader's position is already past the
	// record. The record must not be used after the call. An error ends the Read.
	Put(partition int, r *store.Record, roomBytes int) (int, error)
	// Buffer returns an empty buffer of any capacity above zero, without
	// waiting. A Read calls it before it reads its first batch.
	Buffer() []byte
	// GrowBuffer replaces that buffer with an empty one of at least n bytes.
	GrowBuffer(ctx context.Context, n int) ([]byte, error)
	// FreeBuffer is called when the Read has finished with the buffer.
	// delivered says whether the sink took any record during that Read.
	FreeBuffer(delivered bool)
}

// Filter picks the records that a Reader delivers.
type Filter interface {
	// Match reports whether the record is to be delivered. It also returns the cost of the
	// check, where one unit is roughly one byte examined.
	Match(partition int, r *store.Record) (matches bool, cost int)
}

// Options say what a Reader delivers.
type Options struct {
	// MaxRecords and MaxBytes limit the total that all Reads of the reader deliver. The first
	// record is delivered even if it is larger than MaxBytes.
	MaxRecords, MaxBytes int
	// Window excludes records whose timestamp is outside it. store.AllTime excludes none.
	Window store.Window
	// Filter, if set, leaves out the records in the window that it does not match.
	Filter Filter
	// Hold is how long a Read waits for a leader when no partition has one.
	Hold time.Duration
	// Turn is the partition to read first. If the reader does not have that partition, it
	// begins with the next higher one.
	Turn int
	// WholeTopic makes the reader also read, from offset 0, every partition after the given
	// ones, including partitions that are added later. The given positions must be for
	// partitions 0, 1, 2 and so on.
	WholeTopic bool
	// Strict reports a Failure when retention has removed the records at a position. Without
	// it, the reader continues at the oldest record and reports a SkippedRange.
	Strict bool
	// EndAtSkip ends a Read as soon as it skips a range or finds that it has missed deletes, so that the
	// caller can report that before the records that follow it.
	EndAtSkip bool
}

// Result is what one Read did.
type Result struct {
	Records int
	// Unmatched counts the records that the filter left out.
	Unmatched int
	Skipped   []SkippedRange
	// MissedDeletes lists the partitions in which compaction has removed a tombstone that was ahead of the
	// reader, since the reader began or was last told. The reader may hold keys that no longer exist.
	MissedDeletes []int
	// Failures lists the partitions whose most recent read failed, in order of partition.
	Failures []Failure
	// Generations has the generation of each partition from which the Read delivered records. One Read
	// never delivers records of two generations of a partition.
	Generations map[int]int64
}

// Empty reports whether the Read delivered no records, skipped no offsets and missed no deletes.
func (r Result) Empty() bool {
	return r.Records == 0 && len(r.Skipped) == 0 && len(r.MissedDeletes) == 0
}

func (r *Result) setGeneration(partition int, generation int64) {
	if r.Generations == nil {
		r.Generations = map[int]int64{}
	}
	r.Generations[partition] = generation
}

// SkippedRange is a range of offsets, from From up to but not including To,
// that retention removed before the reader got there.
type SkippedRange struct {
	Partition int
	From, To  int64
}

// Failure says why a partition could not be read. The partition's position does not change.
type Failure struct {
	Partition int
	Err       *apierr.Error
}

// Reader reads from a set of partitions, and keeps its position in each. It is not safe for
// concurrent use.
type Reader struct {
	src     Source
	topic   catalog.Topic
	options Options // the reader updates Turn and WholeTopic as it reads

	positions []topicio.Position
	states    []partitionState // states[i] belongs to positions[i]

	records, bytes int  // the totals that all Reads have delivered so far
	full           bool // the next record would break a limit

	awaited     bool  // Await has returned true since the last Read
	woken       []int // the partitions that this Await found readable
	noProgress  bool  // the last Read followed an Await, but advanced no position
	filteredOut bool  // the filter excluded records in the last Read, so more may be unread
}

// partitionState is what the reader knows about one of its partitions.
type partitionState struct {
	stop    int64 // the offset at which to stop reading, or noStop
	bounds  topicio.Bounds
	failure *apierr.Error
}

const noStop = math.MaxInt64

// New returns a reader at the positions, which must be sorted by partition. The reader keeps
// and modifies the slice. An offset may be topicio.Earliest.
func New(src Source, t catalog.Topic, positions []topicio.Position, o Options) *Reader {
	r := &Reader{src: src, options: o, positions: positions, states: slices.Repeat([]partitionState{{stop: noStop}}, len(positions))}
	r.setTopicAndAddPartitions(t)
	return r
}

func (r *Reader) setTopicAndAddPartitions(t catalog.Topic) {
	r.topic = t
	for p := len(r.positions); r.options.WholeTopic && p < t.Partitions; p++ {
		r.positions = append(r.positions, topicio.Position{Partition: p})
		r.states = append(r.states, partitionState{stop: noStop})
	}
}

// Positions returns the next offset to read in each partition. The slice belongs to the reader,
// and is valid until the next Read. An offset that began as topicio.Earliest keeps that value
// until the partition's leader has answered.
func (r *Reader) Positions() []topicio.Position { return r.positions }

// Turn returns the partition that is to be read next. Pass it as Options.Turn to a later
// reader, so that the rotation among partitions continues.
func (r *Reader) Turn() int { return r.options.Turn }

// Bounds returns the bounds that were last reported for one of the reader's partitions. During
// Sink.Put, those of the record's partition are the ones that came with the record.
func (r *Reader) Bounds(partition int) topicio.Bounds {
	return r.states[r.indexOfPartition(partition)].bounds
}

// setBounds records the bounds that the leader of the partition at index i has reported. With the first
// of them, a reader that had no DeletesFrom begins.
func (r *Reader) setBounds(i int, b topicio.Bounds) {
	r.states[i].bounds, r.states[i].failure = b, nil
	if r.positions[i].DeletesFrom == 0 {
		r.positions[i].DeletesFrom = b.DeletesFrom(r.topic)
	}
}

// Done reports whether a limit, or the end set by StopAtEnd, has been reached.
func (r *Reader) Done() bool {
	for i := range r.states {
		if !r.reachedStop(i) {
			return r.full
		}
	}
	return true
}

func (r *Reader) reachedStop(i int) bool { return r.positions[i].Offset >= r.states[i].stop }

// indexOfPartition returns the index of a partition in positions. If the reader does not have that
// partition, it returns the index of the next higher one.
func (r *Reader) indexOfPartition(partition int) int {
	i, _ := slices.BinarySearchFunc(r.positions, partition, func(p topicio.Position, n int) int { return p.Partition - n })
	return i
}

// Read passes committed records to the sink without waiting for new ones. It stops at the
// limits in Options, or when it has examined maxWorkBytes. It returns an error if the topic is
// gone, the sink fails or ctx ends; the result and the positions are valid even then. Errors of
// single partitions are in Result.Failures.
func (r *Reader) Read(ctx context.Context, sink Sink) (Result, error) {
	t, err := r.src.Topic(r.topic.Name)
	if err != nil {
		return Result{}, err
	}
	if t.ID != r.topic.ID {
		return Result{}, apierr.New(apierr.TopicReplaced, "topic %q was deleted and made anew during the read", t.Name)
	}
	r.setTopicAndAddPartitions(t)

	p := readPass{Reader: r, sink: sink}
	err = p.run(ctx)
	r.noProgress, r.awaited, r.woken = r.awaited && !p.advanced, false, nil
	r.filteredOut = p.result.Unmatched > 0
	for i, l := range r.states {
		if l.failure != nil {
			p.result.Failures = append(p.result.Failures, Failure{r.positions[i].Partition, l.failure})
		}
	}
	return p.result, err
}

// Await blocks until another Read may find records. It returns false when ctx ends. It returns
// false at once if every partition has either reached the end set by StopAtEnd or failed with
// an error that cannot be retried.
func (r *Reader) Await(ctx context.Context) bool {
	// Let the next Read check every partition. Otherwise a busy partition with no matches
	// would always wake the reader first, and the others would never be read.
	if r.filteredOut {
		return ctx.Err() == nil
	}
	var from []topicio.Position
	for i, l := range r.states {
		if !r.reachedStop(i) && (l.failure == nil || l.failure.Code.Retryable()) {
			from = append(from, r.positions[i])
		}
	}
	if len(from) == 0 && len(r.states) > 0 {
		return false
	}
	if r.noProgress {
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return false
	}
	r.woken = r.src.Await(ctx, r.topic, from)
	r.awaited = len(r.woken) > 0 || ctx.Err() == nil
	return r.awaited
}

// NewSource returns the Source that reads a cluster's topics.
func NewSource(topics *catalog.Catalog, client *topicio.Client) Source {
	return struct {
		*catalog.Catalog
		*topicio.Client
	}{topics, client}
}
