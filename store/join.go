package store

import (
	"encoding/binary"
	"math"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// joiner builds a rewritten batch from consecutive parts of other batches, which have one leader epoch.
// The zero value is ready for start.
type joiner struct {
	buf      []byte // buf holds space for the header, followed by the encoded records.
	contents frame.BodySummary
	marks    sources.Changes
	place    frame.Place
	// The next record is encoded relative to nextRecord, which is the offset after the previous record,
	// and to that record's append time.
	nextRecord, appendTime int64
}

// start begins an empty batch at the offset base, which lies in b.
func (j *joiner) start(b Batch, base int64) {
	first := frame.Frame(b).FirstAppendTime()
	j.startAt(frame.Place{Base: base, Next: base, Epoch: b.LeaderEpoch(), FirstAppend: first, LastAppend: first})
}

func (j *joiner) startAt(place frame.Place) {
	j.buf = append(j.buf[:0], make([]byte, frame.HeaderBytes)...)
	j.contents = frame.BodySummary{MinTime: math.MaxInt64, MaxTime: math.MinInt64}
	j.marks.Reset()
	j.place, j.nextRecord, j.appendTime = place, place.Base, place.FirstAppend
}

// size is about the length of the batch so far.
func (j *joiner) size() int { return len(j.buf) + j.marks.Size() }

// add copies a record that was read from a batch, with its offset and its append time.
func (j *joiner) add(r *Record) {
	j.buf = binary.AppendUvarint(j.buf, uint64(r.AppendTime-j.appendTime))
	j.buf = appendRecord(j.buf, r.asProduced(), int(r.Offset-j.nextRecord))
	j.nextRecord, j.appendTime = r.Offset+1, r.AppendTime
	j.place.LastAppend = max(j.place.LastAppend, r.AppendTime)
	c := &j.contents
	c.Count++
	c.MinTime, c.MaxTime = min(c.MinTime, r.Timestamp), max(c.MaxTime, r.Timestamp)
	c.HasDeliveryTimes, c.HasTombstones = c.HasDeliveryTimes || r.hasDeliveryTime(), c.HasTombstones || r.Deleted
}

// addAndMeasure is add for a batch that will be compressed, which needs the record's size.
func (j *joiner) addAndMeasure(r *Record) frame.RecordSize {
	before := len(j.buf)
	j.add(r)
	size := frame.RecordSize{Bytes: len(j.buf) - before}
	if !r.Deleted {
		size.ValueBytes = len(r.Value)
	}
	return size
}

// extend makes the batch cover the offsets of b below next. It takes over the changes of marks that b has
// made in that range, and b's append time if the range reaches b's end.
func (j *joiner) extend(b Batch, next int64) {
	j.marks.AddFrom(frame.Frame(b), j.place.Next, next)
	if j.place.Next = next; next == b.NextOffset() {
		j.place.LastAppend = max(j.place.LastAppend, b.AppendTime())
	}
}

// finish returns the batch, which is valid until the next start.
func (j *joiner) finish() frame.Frame {
	j.contents.SectionBytes = j.marks.Size()
	f := frame.Wrap(j.marks.AppendSection(j.buf), j.contents)
	f.SetRewritten(j.place)
	j.buf = f
	return f
}

// batchOfRecord returns a new batch that covers only the offset of r.
func batchOfRecord(r *Record, epoch int32) Batch {
	j := joiner{buf: make([]byte, 0, 2*frame.MinBytes+len(r.Key)+len(r.Headers)+len(r.Value))}
	j.startAt(frame.Place{Base: r.Offset, Next: r.Offset + 1, Epoch: epoch, FirstAppend: r.AppendTime, LastAppend: r.AppendTime})
	j.add(r)
	return Batch(j.finish())
}

// CutBatches returns the part of verified, consecutive batches that covers the offsets [from, to). A batch
// that reaches outside that range is replaced by a rewritten one, which has no idempotency key and needs
// format 2. If nothing reaches outside the range, the result is batches itself. Otherwise it is new memory.
//
// Replicas join and split batches independently, so the offset that one asks for may lie inside another's
// batch.
func CutBatches(batches []byte, from, to int64) []byte {
	inside := func(b Batch) bool { return from <= b.BaseOffset() && b.NextOffset() <= to }
	allInside := true
	for b := range Batches(batches) {
		allInside = allInside && inside(b)
	}
	if allInside {
		return batches
	}
	cut := make([]byte, 0, len(batches))
	var j joiner
	for b := range Batches(batches) {
		switch first, next := max(from, b.BaseOffset()), min(to, b.NextOffset()); {
		case inside(b):
			cut = append(cut, b...)
		case first < next:
			j.start(b, first)
			for r := range b.Records() {
				if first <= r.Offset && r.Offset < next {
					j.add(r)
				}
			}
			j.extend(b, next)
			cut = append(cut, j.finish()...)
		}
	}
	return cut
}
