// Package ingest turns the body of a produce request into one batch for each
// partition. It scans tokens straight into batch bytes, with no reflection and
// no allocation per record.
//
// A JSON value is stored as it was sent, less the white space between its
// tokens. Whatever is stored as text is valid UTF-8. Every error is an
// *apierr.Error that names the record or line at fault.
package ingest

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// AnyPartition leaves the choice of a partition to each record.
const AnyPartition = -1

const chargeStep = 64 << 10

// Target says where records go and how large they may be.
type Target struct {
	// Partitions is the topic's count.
	Partitions int
	// Partition takes every record, unless it is AnyPartition.
	Partition int
	// Keyless picks the partition for all records that have neither a key nor
	// a partition. It is called at most once, and only if there is such a record.
	Keyless func() int
	// Charge, if set, is asked before the records grow to so many bytes, in
	// steps. Its error ends the request.
	Charge func(totalBytes int) error

	MaxRecords     int
	MaxRecordBytes int
	MaxTotalBytes  int // of all keys, values and headers, as stored
	MaxDepth       int
}

// PartitionBatch is one partition's records, in request order.
type PartitionBatch struct {
	Partition int
	store.Builder
	peakBytes int // the most that the builder has held in any request
}

// Request collects the records of one produce request. Call one of its
// decoding methods, once; after an error only Free is of use. It keeps no
// reference to the body.
type Request struct {
	target       Target
	keyless      int               // the partition that Keyless picked, or AnyPartition
	batches      []*PartitionBatch // in use; those up to its capacity await reuse
	batchOf      []*PartitionBatch // by partition
	order        []int32           // each record's partition
	totalBytes   int
	chargedBytes int
	skipped      []openapi.SkippedLine

	body    []byte
	lines   lineCounter
	scanner scanner
	strict  strictChecker

	// The record in hand, and room for its parts that are not slices of the body.
	record                    store.Record
	key, value, headers, text []byte
}

var requests = sync.Pool{New: func() any { return new(Request) }}

// New returns an empty request, to be given back with Free.
func New(t Target) *Request {
	r := requests.Get().(*Request)
	r.target, r.keyless, r.chargedBytes = t, AnyPartition, chargeStep
	r.batchOf = slices.Grow(r.batchOf[:0], t.Partitions)[:t.Partitions]
	return r
}

// Free recycles the request. Its batches must not be used afterwards.
func (r *Request) Free() {
	for _, s := range r.batches {
		s.peakBytes = max(s.peakBytes, s.Size())
		s.Reset()
		r.batchOf[s.Partition] = nil
	}
	keptBytes := cap(r.key) + cap(r.value) + cap(r.headers) + cap(r.text)
	for _, s := range r.batches[:cap(r.batches)] {
		if s != nil {
			keptBytes += s.peakBytes
		}
	}
	if keptBytes <= memory.MaxPooledBytes {
		r.batches, r.order, r.skipped, r.totalBytes = r.batches[:0], r.order[:0], nil, 0
		requests.Put(r)
	}
}

// Shares returns the partitions that got records, by number.
func (r *Request) Batches() []*PartitionBatch { return r.batches }

// Order returns each record's partition, in request order.
func (r *Request) Order() []int32 { return r.order }

// Skipped returns what was left out under Values.SkipInvalid.
func (r *Request) Skipped() []openapi.SkippedLine { return r.skipped }

// Size returns the bytes that the batches take.
func (r *Request) Size() int {
	n := 0
	for _, s := range r.batches {
		n += s.Size()
	}
	return n
}

// begin takes up a body, until the matching call of end.
func (r *Request) begin(body []byte) {
	r.body, r.lines = body, lineCounter{}
}

func (r *Request) end() {
	r.body, r.record = nil, store.Record{}
	r.scanner.reset(nil)
	slices.SortFunc(r.batches, func(a, b *PartitionBatch) int { return cmp.Compare(a.Partition, b.Partition) })
}

// add appends the record in hand to a partition, or for AnyPartition to the
// one that its key picks.
func (r *Request) add(partition int) error {
	size := len(r.record.Key) + len(r.record.Value) + len(r.record.Headers)
	if size > r.target.MaxRecordBytes {
		return apierr.New(apierr.RecordTooLarge,
			"the record takes %d bytes, over the topic's max_record_bytes of %d", size, r.target.MaxRecordBytes)
	}
	if err := r.checkCount(); err != nil {
		return err
	}
	if r.totalBytes += size; r.totalBytes > r.target.MaxTotalBytes {
		return apierr.New(apierr.RequestTooLarge,
			"with their keys and escapes the records are over the limit of %d bytes; split them into several requests",
			r.target.MaxTotalBytes)
	}
	if r.totalBytes > r.chargedBytes && r.target.Charge != nil {
		r.chargedBytes = r.totalBytes + chargeStep
		if err := r.target.Charge(r.chargedBytes); err != nil {
			return err
		}
	}
	if partition == AnyPartition {
		partition = r.pickPartition()
	}
	r.batchFor(partition).Add(&r.record)
	r.order = append(r.order, int32(partition))
	return nil
}

// checkCount fails if there is no room for one more record, kept or skipped.
func (r *Request) checkCount() error {
	if len(r.order)+len(r.skipped) < r.target.MaxRecords {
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
	case r.keyless == AnyPartition:
		r.keyless = r.target.Keyless()
	}
	return r.keyless
}

func (r *Request) batchFor(partition int) *PartitionBatch {
	if s := r.batchOf[partition]; s != nil {
		return s
	}
	n := len(r.batches)
	r.batches = slices.Grow(r.batches, 1)[:n+1]
	if r.batches[n] == nil {
		r.batches[n] = new(PartitionBatch)
	}
	r.batches[n].Partition = partition
	r.batchOf[partition] = r.batches[n]
	return r.batches[n]
}

// lineCounter numbers lines in one pass over a body, as long as it is asked
// about rising offsets.
type lineCounter struct{ offset, breaks int }

// lineAt returns the line of the body, from 1, that holds the byte at offset.
func (r *Request) lineAt(offset int) int {
	offset = min(offset, len(r.body))
	if offset < r.lines.offset {
		r.lines = lineCounter{}
	}
	r.lines.breaks += bytes.Count(r.body[r.lines.offset:offset], []byte{'\n'})
	r.lines.offset = offset
	return r.lines.breaks + 1
}
