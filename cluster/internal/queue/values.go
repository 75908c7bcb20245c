package queue

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// recordCopier copies records into shared blocks of memory, so that a record costs no allocation of
// its own.
type recordCopier struct{ block []byte }

const maxBlockBytes = 128 << 10

func (c *recordCopier) copy(r *store.Record) store.Record {
	if need := len(r.Key) + len(r.Value) + len(r.Headers); need > cap(c.block)-len(c.block) {
		c.block = make([]byte, 0, max(need, min(4*cap(c.block), maxBlockBytes)))
	}
	copied := *r
	for _, field := range [...]*[]byte{&copied.Key, &copied.Value, &copied.Headers} {
		start := len(c.block)
		c.block = append(c.block, *field...)
		*field = c.block[start:]
	}
	return copied
}

// valueCache keeps open records from the time they are read until their first delivery.
// A cached record keeps its whole page in memory, so a limit on the cached records' own size would
// not bound the memory. Instead the cache starts a new generation whenever generationBytes have
// been read, and keeps only the records of the current and the previous generation.
type valueCache struct {
	current, previous             map[uint64]*store.Record
	currentBytes, generationBytes int
}

func (c *valueCache) put(id scheduler.ID, r *store.Record, sizeBytes int) {
	if c.countBytesRead(sizeBytes); c.current == nil {
		c.current = map[uint64]*store.Record{}
	}
	c.current[packID(id)] = r
}

// packID packs a record's id into a number, because maps are faster with such a key. Two records that
// were read at about the same time could get the same number only in a topic with over 2^24 partitions.
func packID(id scheduler.ID) uint64 { return uint64(id.Offset)<<24 | uint64(id.Partition) }

// countBytesRead counts a record that has been read towards the current generation, without caching
// it.
func (c *valueCache) countBytesRead(sizeBytes int) {
	if c.currentBytes += sizeBytes; c.currentBytes > c.generationBytes {
		c.previous, c.current, c.currentBytes = c.current, nil, sizeBytes
	}
}

// take removes a record from the cache and returns it. It returns nil if the record is not there.
func (c *valueCache) take(id scheduler.ID) *store.Record {
	for _, generation := range [...]map[uint64]*store.Record{c.current, c.previous} {
		if r := generation[packID(id)]; r != nil {
			delete(generation, packID(id))
			return r
		}
	}
	return nil
}

const (
	rereadTimeout   = 2 * time.Second
	parallelRereads = 8
	// Records that are at most rereadSpan offsets apart are read again in one call.
	rereadSpan = 2048
)

// uncachedRecord is an open record whose value must be read from the topic again.
type uncachedRecord struct {
	offset int64
	// index is the record's place in the reply.
	index int
}

// rereadMissingRecords fills the nil elements of records from the topic, and returns the cause for
// each one that stays nil, by index. view must be the view that the loop had when it chose the
// records. It shows whether their offsets may have been reused since, after a loss of data.
func (s *Owners) rereadMissingRecords(ctx context.Context, t catalog.Topic, view *meta.View, id func(index int) scheduler.ID, records []*store.Record) map[int]*apierr.Error {
	if !slices.Contains(records, nil) {
		return nil
	}
	byPartition := map[int][]uncachedRecord{}
	for i, r := range records {
		if r == nil {
			byPartition[id(i).Partition] = append(byPartition[id(i).Partition], uncachedRecord{offset: id(i).Offset, index: i})
		}
	}
	var mu sync.Mutex
	causes := map[int]*apierr.Error{}
	var reads errgroup.Group
	reads.SetLimit(parallelRereads)
	for partition, wanted := range byPartition {
		reads.Go(func() error {
			slices.SortFunc(wanted, func(a, b uncachedRecord) int { return cmp.Compare(a.offset, b.offset) })
			key := meta.PartitionKey{TopicID: t.ID, Index: partition}
			r := rereader{Owners: s, topic: t, key: key, knownEpoch: view.Partition(key).Epoch, wanted: wanted, records: records}
			r.run(ctx, func(m uncachedRecord, cause *apierr.Error) {
				mu.Lock()
				defer mu.Unlock()
				causes[m.index] = cause
			})
			return nil
		})
	}
	_ = reads.Wait() // The goroutines return nil.
	return causes
}

// rereader reads the wanted records of one partition into records.
type rereader struct {
	*Owners
	topic      catalog.Topic
	key        meta.PartitionKey
	knownEpoch int32
	wanted     []uncachedRecord
	records    []*store.Record
	copier     recordCopier
}

func (r *rereader) run(ctx context.Context, failed func(uncachedRecord, *apierr.Error)) {
	buffer := peer.NewBuffer()
	defer buffer.Release()
	for len(r.wanted) > 0 {
		cause := apierr.From(r.readNext(ctx, buffer))
		if cause == nil {
			continue
		}
		// Damage or retention concerns this record only. Any other cause would hit the rest too.
		count := len(r.wanted)
		if cause.Code == apierr.CorruptRecord || cause.Code == apierr.OffsetOutOfRange {
			count = 1
		}
		for _, m := range r.wanted[:count] {
			failed(m, cause)
		}
		r.wanted = r.wanted[count:]
	}
}

// readNext reads the first wanted record, and those that lie close behind it.
func (r *rereader) readNext(ctx context.Context, buffer *peer.Buffer) error {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	first, last := r.wanted[0].offset, r.wanted[0].offset
	for _, m := range r.wanted {
		if m.offset-first >= rereadSpan {
			break
		}
		last = m.offset
	}
	chunk, err := r.Source.Read(ctx, r.topic, topicio.ReadQuery{
		Position:   topicio.Position{Partition: r.key.Index, Offset: first},
		MaxRecords: int(last - first + 1), MaxBytes: reader.ChunkBytes, Window: store.AllTime,
	}, buffer.Bytes[:0])
	if err != nil {
		return err
	}
	buffer.Bytes = chunk.Batches
	if noLossBetweenEpochs(r.Cache.View().Partition(r.key), r.knownEpoch, chunk.LeaderEpoch) {
		r.copyWantedRecords(chunk.Batches)
	}
	if len(r.wanted) > 0 && r.wanted[0].offset == first {
		return apierr.New(apierr.LeaderUnavailable, "partition %d is changing leaders", r.key.Index)
	}
	return nil
}

func (r *rereader) copyWantedRecords(batches []byte) {
	for batch := range store.Batches(batches) {
		for record := range batch.Records() {
			if record.Offset != r.wanted[0].offset {
				continue
			}
			r.records[r.wanted[0].index] = new(r.copier.copy(record))
			if r.wanted = r.wanted[1:]; len(r.wanted) == 0 {
				return
			}
		}
	}
}

// withFailure returns the failures with the partition's cause added, unless they already have one for it.
func withFailure(failures []reader.Failure, partition int, cause *apierr.Error) []reader.Failure {
	if slices.ContainsFunc(failures, func(f reader.Failure) bool { return f.Partition == partition }) {
		return failures
	}
	return append(slices.Clip(failures), reader.Failure{Partition: partition, Err: cause})
}
