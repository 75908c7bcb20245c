// Package reader reads committed records from a set of a topic's partitions:
// each in order, all of them fairly, and none held up by one that cannot be read.
//
// A Reader alternates between Read, which takes what is there, and Await,
// which waits for more and holds no buffer:
//
//	result, err := r.Read(ctx, sink)
//	for err == nil && result.Empty() && r.Await(waitCtx) {
//		result, err = r.Read(ctx, sink)
//	}
//
// A position moves only past records that the sink took, that the window or
// the filter leaves out, or that are reported as skipped.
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
	// Put takes the record if it fits in roomBytes, and returns its size; it
	// returns 0 if it does not fit. The reader's position is already past the
	// record, which is valid during the call only. An error ends the Read.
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
	// Match also returns what it cost, in units of about a byte examined.
	Match(partition int, r *store.Record) (matches bool, cost int)
}

// Options say what a Reader delivers.
type Options struct {
	// MaxRecords and MaxBytes bound the reader's whole life. The first record
	// is delivered whatever its size.
	MaxRecords, MaxBytes int
	// Window leaves out records with other timestamps; store.AllTime leaves out none.
	Window store.Window
	// Filter, if set, leaves out the records in the window that it does not match.
	Filter Filter
	// Hold is how long a Read waits for a leader when no partition has one.
	Hold time.Duration
	// Turn is the partition to serve first, or else the next higher one.
	Turn int
	// WholeTopic, for positions that start at partition 0, adds the topic's
	// further partitions from their beginning, now and as they appear.
	WholeTopic bool
	// Strict makes a position that retention has passed a Failure, not a skip.
	Strict bool
	// EndAtSkip ends a Read at a skip, so that the caller can tell of it before
	// the records that follow.
	EndAtSkip bool
}

// Result is what one Read did.
type Result struct {
	Records int
	// Unmatched counts the records that the filter left out.
	Unmatched int
	Skipped   []SkippedRange
	// Failures are the partitions whose latest attempt failed, by number.
	Failures []Failure
}

// Empty reports whether the Read had neither records nor skips to tell of.
func (r Result) Empty() bool { return r.Records == 0 && len(r.Skipped) == 0 }

// SkippedRange is a range of offsets, from From up to but not including To,
// that retention removed before the reader got there.
type SkippedRange struct {
	Partition int
	From, To  int64
}

// Failure is why a partition could not be read. Its position stays put.
type Failure struct {
	Partition int
	Err       *apierr.Error
}

// Reader keeps a place in each of its partitions. It is not safe for
// concurrent use.
type Reader struct {
	src     Source
	topic   catalog.Topic
	options Options // Turn and WholeTopic change as it reads

	positions []topicio.Position
	lanes     []lane // one for each position

	records, bytes int  // delivered so far
	full           bool // the next record would break a limit

	awaited bool  // Await has returned true since the last Read,
	woken   []int // naming these partitions
	inVain  bool  // the last Read followed an Await, yet moved no position
	sifting bool  // the last Read left records out, and more may lie behind them
}

// lane is what is known of a partition.
type lane struct {
	stop    int64 // offsets from here on are not to be read
	bounds  topicio.Bounds
	failure *apierr.Error
}

const noStop = math.MaxInt64

// New returns a reader at the positions, which are sorted by partition and
// become the reader's own. An offset may be topicio.Earliest.
func New(src Source, t catalog.Topic, positions []topicio.Position, o Options) *Reader {
	r := &Reader{src: src, options: o, positions: positions, lanes: slices.Repeat([]lane{{stop: noStop}}, len(positions))}
	r.adopt(t)
	return r
}

func (r *Reader) adopt(t catalog.Topic) {
	r.topic = t
	for p := len(r.positions); r.options.WholeTopic && p < t.Partitions; p++ {
		r.positions = append(r.positions, topicio.Position{Partition: p})
		r.lanes = append(r.lanes, lane{stop: noStop})
	}
}

// Positions returns the next offset to read in each partition. The slice is
// the reader's own, and valid until it next reads. An offset is still
// topicio.Earliest if it was so at first and the partition has never answered.
func (r *Reader) Positions() []topicio.Position { return r.positions }

// Turn returns the Options.Turn with which a later reader carries on fairly.
func (r *Reader) Turn() int { return r.options.Turn }

// Bounds returns the figures that one of the reader's partitions last reported.
func (r *Reader) Bounds(partition int) topicio.Bounds { return r.lanes[r.index(partition)].bounds }

// Done reports whether a limit, or the end set by StopAtEnd, has been reached.
func (r *Reader) Done() bool {
	for i := range r.lanes {
		if !r.finished(i) {
			return r.full
		}
	}
	return true
}

func (r *Reader) finished(i int) bool { return r.positions[i].Offset >= r.lanes[i].stop }

// index returns the lane of a partition, or else of the next higher one.
func (r *Reader) index(partition int) int {
	i, _ := slices.BinarySearchFunc(r.positions, partition, func(p topicio.Position, n int) int { return p.Partition - n })
	return i
}

// Read hands the sink records that are committed now, up to the limits and a
// bound on its own work. An error is the topic's, the sink's or that of ctx;
// the result and the positions hold all the same.
func (r *Reader) Read(ctx context.Context, sink Sink) (Result, error) {
	t, err := r.src.Topic(r.topic.Name)
	if err != nil {
		return Result{}, err
	}
	if t.ID != r.topic.ID {
		return Result{}, apierr.New(apierr.TopicReplaced, "topic %q was deleted and made anew during the read", t.Name)
	}
	r.adopt(t)

	p := pass{Reader: r, sink: sink}
	err = p.run(ctx)
	r.inVain, r.awaited, r.woken = r.awaited && !p.moved, false, nil
	r.sifting = p.result.Unmatched > 0
	for i, l := range r.lanes {
		if l.failure != nil {
			p.result.Failures = append(p.result.Failures, Failure{r.positions[i].Partition, l.failure})
		}
	}
	return p.result, err
}

// Await blocks until another Read is worth while. It returns false once ctx
// has ended, and at once if every partition has finished or failed for good.
func (r *Reader) Await(ctx context.Context) bool {
	if r.sifting { // look at every partition, or a busy one would always be first to wake the reader
		return ctx.Err() == nil
	}
	var from []topicio.Position
	for i, l := range r.lanes {
		if !r.finished(i) && (l.failure == nil || l.failure.Code.Retryable()) {
			from = append(from, r.positions[i])
		}
	}
	if len(from) == 0 && len(r.lanes) > 0 {
		return false
	}
	if r.inVain {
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
