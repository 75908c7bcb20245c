package queue

import (
	"context"
	"encoding/base64"
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// leaderWait is how long a read waits for a leader when no partition has one.
	leaderWait = time.Second
	// smallBufferBytes is the read buffer of a queue that keeps up with its topic.
	smallBufferBytes = 32 << 10
	// recordOverheadBytes is counted for each record on top of its key, value and headers.
	// It covers the other fields of a received record's JSON, and the size of an item.
	recordOverheadBytes = 224
)

// topicPage is the result of one read of the topic. It is that read's reader.Sink and reader.Filter.
type topicPage struct {
	number  int64
	ordered bool
	filter  *filter.Filter

	// items are in the order of their offsets within each partition. The first used of them have been opened.
	items []pageItem
	used  int
	// epochs has the leader epoch under which each partition was read.
	epochs map[int]int32
	result reader.Result
	// atEnd says that the read reached the end of every partition that it could read.
	atEnd bool

	// filterErrors counts, for each partition, the filter's errors since that partition's last item.
	filterErrors map[int]int
	copier       recordCopier
	buffer       *peer.Buffer
}

// pageItem is a matching record, or else the offset that the read reached in a partition.
type pageItem struct {
	store.Record
	partition int
	keyHash   uint64
	// sizeBytes is 0 if the item is only an offset.
	sizeBytes int
	// filterErrors is the number of records just before this one on which the filter failed.
	filterErrors int
}

func (p *topicPage) halfUsed() bool { return p.used > 0 && 2*p.used >= len(p.items) }

func (p *topicPage) readOptions(maxBytes, turn int) reader.Options {
	o := reader.Options{MaxRecords: maxBytes / recordOverheadBytes, MaxBytes: maxBytes, Window: store.AllTime, Hold: leaderWait, Turn: turn}
	if p.filter != nil {
		o.Filter, p.filterErrors = p, map[int]int{}
	}
	return o
}

// read fills the page. An error that concerns the whole topic becomes a failure of every partition.
func (p *topicPage) read(ctx context.Context, rd *reader.Reader) {
	var err error
	if p.result, err = rd.Read(ctx, p); err != nil {
		p.result.Failures = nil
		for _, position := range rd.Positions() {
			p.result.Failures = append(p.result.Failures, reader.Failure{Partition: position.Partition, Err: apierr.From(err)})
		}
	}
}

// endPartition records how far the read got in a partition, and under which leader epoch.
func (p *topicPage) endPartition(reached topicio.Position, epoch int32) {
	if p.epochs == nil {
		p.epochs = map[int]int32{}
	}
	p.epochs[reached.Partition] = epoch
	if p.filter != nil {
		p.items = append(p.items, pageItem{Record: store.Record{Offset: reached.Offset}, partition: reached.Partition, filterErrors: p.filterErrors[reached.Partition]})
	}
}

// Match implements reader.Filter.
func (p *topicPage) Match(partition int, r *store.Record) (matches bool, cost int) {
	before := p.filter.Errors()
	if matches, cost = p.filter.Match(partition, r); p.filter.Errors() > before {
		p.filterErrors[partition]++
	}
	return matches, cost
}

// Put implements reader.Sink.
func (p *topicPage) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	size := replyBytes(r)
	if size > roomBytes {
		return 0, nil
	}
	it := pageItem{Record: p.copier.copy(r), partition: partition, sizeBytes: size}
	if p.filter != nil {
		it.filterErrors, p.filterErrors[partition] = p.filterErrors[partition], 0
	}
	if p.ordered && r.KeyKind != store.NoKey {
		it.keyHash = hashKey(partition, r.Key)
	}
	p.items = append(p.items, it)
	return size, nil
}

// hashKey hashes a record's partition and key for scheduler.Record.Key, and never returns 0.
// Queues' logs store the result, so the function must not change. If two keys have the same hash,
// their records only wait for each other.
func hashKey(partition int, key []byte) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return max(xxhash.Sum64(key)+uint64(partition)*odd, 1)
}

// replyBytes returns how much of a receive's max_bytes a record takes.
func replyBytes(r *store.Record) int {
	key, value := len(r.Key), len(r.Value)
	if r.KeyKind == store.BinaryKey {
		key = base64.StdEncoding.EncodedLen(key)
	}
	if r.Binary {
		value = base64.StdEncoding.EncodedLen(value)
	}
	return min(recordOverheadBytes+key+value+len(r.Headers), math.MaxInt32)
}

// Buffer implements reader.Sink.
func (p *topicPage) Buffer() []byte {
	p.buffer = peer.NewBuffer()
	size := 2 * reader.ChunkBytes
	if cap(p.items) == 0 { // The previous read reached the end, so this one probably finds little.
		size = smallBufferBytes
	}
	buffer, _ := p.GrowBuffer(context.Background(), size)
	return buffer
}

// GrowBuffer implements reader.Sink. It never fails.
func (p *topicPage) GrowBuffer(_ context.Context, n int) ([]byte, error) {
	p.buffer.Bytes = slices.Grow(p.buffer.Bytes[:0], n)
	return p.buffer.Bytes, nil
}

// FreeBuffer implements reader.Sink.
func (p *topicPage) FreeBuffer(bool) {
	p.buffer.Release()
	p.buffer = nil
}
