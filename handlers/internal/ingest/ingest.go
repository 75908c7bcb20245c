// Package ingest turns the body of a produce request into one batch for each partition. It
// copies JSON text directly into the batches, without reflection. It allocates nothing for
// each record, except to parse a record's own delay and to remember a new source.
//
// A JSON value is stored as it was sent, except that white space between its tokens is
// removed. Everything that is stored as text is valid UTF-8. Every error is an *apierr.Error
// that names the record or line that caused it.
package ingest

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// AnyPartition means that the request names no partition, so each record's own partition field
// or key decides.
const AnyPartition = -1

// reserveStepBytes is how much memory is reserved ahead of need, so that Target.ReserveMemory
// is not called for every record.
const reserveStepBytes = 64 << 10

// Target says where records go and how large they may be.
type Target struct {
	// Partitions is the number of partitions in the topic.
	Partitions int
	// Partition is the partition for all records, or AnyPartition.
	Partition int
	// Compact means that every record needs a key, and must go to that key's partition.
	Compact bool
	// PickKeylessPartition picks the partition for all records that have no key, source or
	// partition. It is called at most once, and only if there is such a record.
	PickKeylessPartition func() int
	// ReserveMemory, if set, reserves memory for the records before they grow to totalBytes. If it
	// returns an error, decoding stops with that error.
	ReserveMemory func(totalBytes int) error
	// Check, if set, is called for each record, except a tombstone, before it is added to the
	// partition's batch. An error refuses the record.
	Check func(partition int, r *store.Record) error
	// Delivery applies to the records that have neither delay nor deliver_at. It must
	// have passed Delivery.Check.
	Delivery Delivery
	// Retention is the topic's retention, or 0 for forever. It limits the records' delays.
	Retention time.Duration

	MaxRecords     int
	MaxRecordBytes int
	MaxTotalBytes  int // limits all keys, values and headers together, as stored
	MaxDepth       int
}

// PartitionBatch is one partition's records, in request order.
type PartitionBatch struct {
	Partition int
	store.Builder
	peakBytes int // the largest size that the builder has reached in any request
}

// Request collects the records of one produce request. Call exactly one of its decoding
// methods, once. If that method fails, only Free may be called. A Request keeps no reference
// to the body after the method returns.
type Request struct {
	target           Target
	delayMS          int64             // the delay of target.Delivery, converted once for all records
	keyless          int               // the partition that PickKeylessPartition picked, or AnyPartition
	batches          []*PartitionBatch // the batches in use; the spare capacity holds batches for reuse
	batchOf          []*PartitionBatch // each partition's batch, indexed by partition number
	recordPartitions []int32           // each record's partition
	totalBytes       int
	reservedBytes    int
	peakBytes        int // the sum of peakBytes over all batches, spare ones included
	skipped          []openapi.SkippedLine
	missing          missingFields
	sources          map[string]*requestSource // nil until a record has a source
	lastSource       *requestSource            // the entry of sources that was used last

	body    []byte
	lines   lineCounter
	scanner jsonScanner
	strict  strictJSONChecker
	// allPlain is true until a record is not a plainRecord. Later records are then not tried in that
	// form, since each failed try reads a value twice.
	allPlain bool
	// base64Fields is true if the fields key and value hold base64.
	base64Fields bool

	// record is the record being decoded. The byte slices are reusable buffers for those of
	// its parts that cannot point into the body, such as a key with escapes.
	record                    store.Record
	key, value, headers, text []byte
	// source is the source of record, with the record's sequence. It is nil if there is none.
	source *requestSource
}

var requests = sync.Pool{New: func() any { return new(Request) }}

// New returns an empty Request. The caller must call Free when it is done with the batches.
func New(t Target) *Request {
	r := requests.Get().(*Request)
	r.target, r.keyless, r.reservedBytes = t, AnyPartition, reserveStepBytes
	r.delayMS, r.allPlain = t.Delivery.delayMS(), true
	r.missing, r.base64Fields = missingFields{}, false
	r.batchOf = slices.Grow(r.batchOf[:0], t.Partitions)[:t.Partitions]
	return r
}

// Free returns the Request to a pool. Its batches must not be used afterwards.
func (r *Request) Free() {
	for _, batch := range r.batches {
		growth := max(0, batch.Size()-batch.peakBytes)
		batch.peakBytes += growth
		r.peakBytes += growth
		r.batchOf[batch.Partition] = nil
	}
	if r.peakBytes+cap(r.key)+cap(r.value)+cap(r.headers)+cap(r.text) <= memory.MaxPooledBytes {
		r.batches, r.recordPartitions, r.skipped, r.totalBytes = r.batches[:0], r.recordPartitions[:0], nil, 0
		requests.Put(r)
	}
}

// Batches returns one batch for each partition that received records, sorted by partition.
func (r *Request) Batches() []*PartitionBatch { return r.batches }

// RecordPartitions returns each record's partition, in request order.
func (r *Request) RecordPartitions() []int32 { return r.recordPartitions }

// Skipped lists the values that were left out because of the SkipInvalid option.
func (r *Request) Skipped() []openapi.SkippedLine { return r.skipped }

// Size returns the total size of the batches in bytes.
func (r *Request) Size() int {
	n := 0
	for _, batch := range r.batches {
		n += batch.Size()
	}
	return n
}

// beginDecoding starts the decoding of body. The caller must call endDecoding afterwards.
func (r *Request) beginDecoding(body []byte) {
	r.body, r.lines = body, lineCounter{}
	r.useRequestDelivery()
}

// endDecoding drops all references to the body and sorts the batches by partition.
func (r *Request) endDecoding() {
	r.body, r.record, r.source, r.lastSource, r.sources = nil, store.Record{}, nil, nil, nil
	r.scanner.reset(nil)
	if len(r.batches) < 2 {
		return
	}
	r.batches = r.batches[:0]
	for _, batch := range r.batchOf { // This is faster than sorting them.
		if batch != nil {
			r.batches = append(r.batches, batch)
		}
	}
}

// addRecordToBatch checks the limits and appends r.record to the batch of a partition. If partition
// is AnyPartition, the record's key picks the partition.
func (r *Request) addRecordToBatch(partition int) (err error) {
	size := len(r.record.Key) + len(r.record.Value) + len(r.record.Headers)
	if size > r.target.MaxRecordBytes {
		return r.errRecordTooLarge(size)
	}
	if err := r.checkRecordCount(); err != nil {
		return err
	}
	if r.target.Compact {
		if partition, err = r.partitionInCompactedTopic(partition); err != nil {
			return err
		}
	} else if partition == AnyPartition {
		partition = r.pickPartition()
	}
	if r.target.Check != nil && !r.record.Deleted {
		if err := r.target.Check(partition, &r.record); err != nil {
			return err
		}
	}
	if r.totalBytes += size; r.totalBytes > r.target.MaxTotalBytes {
		return apierr.New(apierr.RequestTooLarge,
			"with their keys and escapes the records are over the limit of %d bytes; split them into several requests",
			r.target.MaxTotalBytes)
	}
	if r.totalBytes > r.reservedBytes && r.target.ReserveMemory != nil {
		r.reservedBytes = r.totalBytes + reserveStepBytes
		if err := r.target.ReserveMemory(r.reservedBytes); err != nil {
			return err
		}
	}
	if batch := r.batchFor(partition); r.source == nil {
		batch.Add(&r.record)
	} else if err := batch.AddFromSource(&r.record, r.source.name, r.source.sequence); err != nil {
		return err
	}
	r.recordPartitions = append(r.recordPartitions, int32(partition))
	return nil
}

// checkRecordCount returns an error if one more record would exceed MaxRecords. Skipped values count
// as records.
func (r *Request) checkRecordCount() error {
	if len(r.recordPartitions)+len(r.skipped) < r.target.MaxRecords {
		return nil
	}
	return apierr.New(apierr.RequestTooLarge,
		"the request is over the limit of %d records; split it into several", r.target.MaxRecords)
}

func (r *Request) pickPartition() int {
	switch {
	case r.target.Partitions == 1:
		return 0
	case r.record.KeyKind != store.NoKey:
		return PartitionFor(r.record.Key, r.target.Partitions)
	case r.source != nil: // A repeat must reach the partition that has the source's mark.
		return r.source.keylessPartition
	case r.keyless == AnyPartition:
		r.keyless = r.target.PickKeylessPartition()
	}
	return r.keyless
}

func (r *Request) batchFor(partition int) *PartitionBatch {
	if batch := r.batchOf[partition]; batch != nil {
		return batch
	}
	n := len(r.batches)
	r.batches = slices.Grow(r.batches, 1)[:n+1]
	if r.batches[n] == nil {
		r.batches[n] = new(PartitionBatch)
	}
	r.batches[n].Reset()
	r.batches[n].Partition = partition
	r.batchOf[partition] = r.batches[n]
	return r.batches[n]
}

// lineCounter caches the number of line breaks before an offset, so that lookups at increasing
// offsets read the body only once.
type lineCounter struct{ offset, breaks int }

// lineAt returns the number of the line that contains the body's byte at offset. The first
// line is 1.
func (r *Request) lineAt(offset int) int {
	offset = min(offset, len(r.body))
	if offset < r.lines.offset {
		r.lines = lineCounter{}
	}
	r.lines.breaks += bytes.Count(r.body[r.lines.offset:offset], []byte{'\n'})
	r.lines.offset = offset
	return r.lines.breaks + 1
}
