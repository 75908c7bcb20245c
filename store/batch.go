package store

import (
	"crypto/sha256"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// MaxBatchBytes is the largest batch that the format allows.
const MaxBatchBytes = frame.MaxBytes

// Builder encodes records into a batch. The zero value is ready to use. A Builder that is reused does
// not allocate once its buffer is large enough.
type Builder struct {
	buf      []byte // buf holds space for the header, followed by the encoded records.
	contents frame.BodySummary
	sources  sources.Writer
}

// Reset empties the builder but keeps its buffer. The batch that Finish last returned becomes invalid.
func (b *Builder) Reset() {
	b.buf = append(b.buf[:0], make([]byte, frame.HeaderBytes)...)
	b.contents = frame.BodySummary{MinTime: math.MaxInt64, MaxTime: math.MinInt64}
	b.sources.Reset()
}

// Add copies r into the batch. It ignores r.Offset and r.AppendTime.
func (b *Builder) Add(r *Record) {
	if b.buf == nil {
		b.Reset()
	}
	c := &b.contents
	b.buf = appendRecord(b.buf, r, c.Count)
	c.Count++
	if r.HasTimestamp {
		c.MinTime, c.MaxTime = min(c.MinTime, r.Timestamp), max(c.MaxTime, r.Timestamp)
	} else {
		c.UsesAppendTime = true
	}
	if r.hasDeliveryTime() {
		c.HasDeliveryTimes = true
	}
	if r.Deleted {
		c.HasTombstones = true
	}
}

// AddFromSource is like Add for a record that has a source and a sequence. A log drops the record if
// the sequence is at or below the source's mark. It is an error, and nothing is added, if the name is
// empty or longer than 255 bytes, or if the sequence is negative or below an earlier one of that source
// in the batch.
func (b *Builder) AddFromSource(r *Record, source []byte, sequence int64) error {
	if b.buf == nil {
		b.Reset()
	}
	if err := b.sources.Add(b.contents.Count, sources.Origin{Name: source, Sequence: sequence}); err != nil {
		return err
	}
	b.Add(r)
	return nil
}

// Count is the number of records added.
func (b *Builder) Count() int { return b.contents.Count }

// Size is the length in bytes of the batch that Finish would return.
func (b *Builder) Size() int {
	size := max(len(b.buf), frame.HeaderBytes) + frame.TrailerBytes
	if !b.sources.Empty() {
		size += b.sources.Size() + frame.SectionLengthBytes
	}
	return size
}

// Finish returns the batch, marked with idempotencyKey unless that is "". The batch shares the
// builder's buffer, so it is valid only until the next Add or Reset. A log refuses a batch that has no
// records or is larger than MaxBatchBytes.
func (b *Builder) Finish(idempotencyKey string) Batch {
	if b.buf == nil {
		b.Reset()
	}
	b.buf = slices.Grow(b.buf, b.Size()-len(b.buf))
	b.contents.SectionBytes = b.sources.Size()
	f := frame.Wrap(b.sources.AppendSection(b.buf), b.contents)
	if idempotencyKey != "" {
		sum := sha256.Sum256([]byte(idempotencyKey))
		f.SetClientKey(frame.DeduplicationKey(sum[:]), xxhash.Sum64(f.Body()))
	}
	return Batch(f)
}

// ForgetSourceBatch returns a batch that removes a source's mark. It has no records, and takes one
// offset. A log that has no mark for the source does not store it.
func ForgetSourceBatch(source string) (Batch, error) {
	section, err := sources.ForgetSection(source)
	if err != nil {
		return nil, err
	}
	contents := frame.BodySummary{MinTime: math.MaxInt64, MaxTime: math.MinInt64, UsesAppendTime: true, SectionBytes: len(section)}
	return Batch(frame.Wrap(append(make([]byte, frame.HeaderBytes), section...), contents)), nil
}

// Batch is a sequence of encoded records with a header. The same bytes are forwarded, stored and
// replicated, until compaction or compression rewrites them. A Batch is never compressed: a Log
// decompresses as it reads. Its methods do no checks, so the bytes must come from Finish, ParseBatch,
// Batches or a Log.
type Batch []byte

// ParseBatch checks the version, length and checksums of the batch at the start of data.
// Both results share their memory with data.
func ParseBatch(data []byte) (b Batch, rest []byte, err error) {
	f, err := parsePlain(data)
	if err != nil {
		return nil, nil, err
	}
	return Batch(f), data[len(f):], nil
}

// parsePlain is frame.Parse for batches that come from outside the log's files.
func parsePlain(data []byte) (frame.Frame, error) {
	f, err := frame.Parse(data)
	if err == nil && f.IsCompressed() {
		return nil, errors.New("the batch is compressed")
	}
	return f, err
}

// Batches iterates over the batches in data without checking their checksums. Use it only for bytes
// that are already verified, such as those from [Log.Read].
func Batches(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for rest := data; ; {
			b := firstBatch(rest)
			if b == nil || !yield(b) {
				return
			}
			rest = rest[len(b):]
		}
	}
}

// firstBatch returns the batch at the start of data, or nil if data does not hold a whole one.
func firstBatch(data []byte) Batch {
	if len(data) < frame.MinBytes {
		return nil
	}
	size := frame.Frame(data).Size()
	if size < frame.MinBytes || size > len(data) {
		return nil
	}
	return data[:size:size]
}

// BaseOffset is the first offset that the batch covers. In a rewritten batch it need not hold a record.
func (b Batch) BaseOffset() int64 { return frame.Frame(b).BaseOffset() }

// NextOffset is the offset that follows the batch. Not every offset of a batch need hold a record.
func (b Batch) NextOffset() int64 { return frame.Frame(b).NextOffset() }

// Count is the number of records.
func (b Batch) Count() int { return frame.Frame(b).Count() }

// LeaderEpoch is the epoch of the leader that appended the batch.
func (b Batch) LeaderEpoch() int32 { return frame.Frame(b).Epoch() }

// AppendTime is when the leader appended the batch, or the last part of a rewritten one, in epoch
// milliseconds.
func (b Batch) AppendTime() int64 { return frame.Frame(b).AppendTime() }

// HasClientKey reports whether the batch carries a client's idempotency key.
func (b Batch) HasClientKey() bool { return frame.Frame(b).HasClientKey() }

// HasDeliveryTimes reports whether some record in the batch has a delivery time or a delay.
// Only a data folder of format 2 can hold such a batch, so a Log raises the format before writing it.
func (b Batch) HasDeliveryTimes() bool { return frame.Frame(b).HasDeliveryTimes() }

// HasSources reports whether some record in the batch has a source, or the batch forgets a source. Like
// a delivery time, that needs format 2.
func (b Batch) HasSources() bool { return frame.Frame(b).HasSources() }

// HasTombstones reports whether some record in the batch is a tombstone, which needs format 2.
func (b Batch) HasTombstones() bool { return frame.Frame(b).HasTombstones() }

// IsRewritten reports whether the batch was built from other batches, by compaction, compression or
// CutBatches. It may then have gaps between its records, or no record at all, and needs format 2.
func (b Batch) IsRewritten() bool { return frame.Frame(b).IsRewritten() }

// MarkChanges returns the marks that a stored batch sets, or the names of the sources that it forgets.
func (b Batch) MarkChanges() (set []Mark, forgotten []string) {
	section, _ := sourceSectionOf(frame.Frame(b)) // A log stores no batch whose section is malformed.
	for c := range section.ChangesOf(frame.Frame(b)) {
		if c.Forget {
			forgotten = append(forgotten, string(c.Name))
		} else {
			set = append(set, Mark{Source: string(c.Name), Sequence: c.Last, Updated: c.AppendTime})
		}
	}
	return set, forgotten
}

// SetRetryKey marks the batch with a key that a broker generated, so that the leader recognises a
// duplicate when that broker sends the batch again. It does nothing if the batch already has a client
// key or a retry key.
func (b Batch) SetRetryKey(key [16]byte) {
	if f := frame.Frame(b); !f.HasKey() {
		f.SetRetryKey(key)
	}
}

// Records iterates over the records in order. The same Record is reused for each of them, and its
// slices point into b. Iteration stops at a malformed record, which a Builder never writes.
func (b Batch) Records() iter.Seq[*Record] { return Records(b) }

// Records is like Batch.Records for all the batches that Batches finds in data. One Record serves for all
// of them.
func Records(data []byte) iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		var r Record
		for rest := data; ; {
			b := firstBatch(rest)
			if b == nil {
				return
			}
			rest, r.AppendTime = rest[len(b):], frame.Frame(b).FirstAppendTime()
			base, rewritten := b.BaseOffset(), b.IsRewritten()
			for body, at, ok := frame.Frame(b).Records(), 0, true; ok && at < len(body); {
				if rewritten {
					at, ok = r.decodeRewritten(body, at, &base)
				} else {
					at, ok = r.decode(body, at, base)
				}
				if ok && !yield(&r) {
					return
				}
			}
		}
	}
}
