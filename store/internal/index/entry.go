package index

import (
	"encoding/binary"
	"math"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// NoEpoch is the epoch of a segment that has no intact batch.
const NoEpoch = -1

// ChunkFlags describe the batches in a chunk, which is the part of a segment that one index entry
// covers.
type ChunkFlags uint8

// Each of these bits states one fact about the batches that an index entry covers.
const (
	ClientKeys      ChunkFlags = 1 << iota // Some batch has a client's idempotency key.
	RetryKeys                              // Some batch has a broker's retry key.
	MultipleBatches                        // The chunk has more than one batch.
	Gap                                    // The chunk has no batch, because its bytes are damaged or missing.
	Sources                                // Some batch has sources.
	Compressed                             // Some batch is compressed.
	Tombstones                             // Some batch has a tombstone.
	Rewritten                              // Some batch was built from other batches.
)

// KeyFlag returns ClientKeys or RetryKeys for the kind of key that f has, or 0 if f has no key.
func KeyFlag(f frame.Frame) ChunkFlags {
	switch {
	case f.HasClientKey():
		return ClientKeys
	case f.HasRetryKey():
		return RetryKeys
	}
	return 0
}

func flagIf(set bool, flag ChunkFlags) ChunkFlags {
	if set {
		return flag
	}
	return 0
}

// TimeRange is the range of timestamps from Min to Max, both included. It is empty if Min > Max.
type TimeRange struct{ Min, Max int64 }

var noTimes = TimeRange{math.MaxInt64, math.MinInt64}

// Overlaps reports whether t overlaps the range [since, until). An until of math.MaxInt64 means no
// upper limit.
func (t TimeRange) Overlaps(since, until int64) bool {
	return t.Max >= since && (t.Min < until || until == math.MaxInt64)
}

func (t TimeRange) union(o TimeRange) TimeRange {
	return TimeRange{min(t.Min, o.Min), max(t.Max, o.Max)}
}

// Entry describes one chunk of a segment, which holds the offsets [Base, Next) in the bytes [Position,
// End).
type Entry struct {
	Base, Next    int64
	Position, End int64
	Times         TimeRange
	Flags         ChunkFlags
	// Cumulative summarises this chunk and all earlier ones, so in the last entry it describes the
	// whole segment.
	Cumulative Summary
}

// Summary describes the intact batches from the start of a segment up to some position.
type Summary struct {
	Times                   TimeRange
	FirstAppend, LastAppend int64
	Epoch                   int32 // Epoch is the leader epoch of the last batch.
	Flags                   ChunkFlags
}

// nextEmptyEntry returns the entry for an empty chunk that starts where e ends.
func (e *Entry) nextEmptyEntry() Entry {
	return Entry{Base: e.Next, Next: e.Next, Position: e.End, End: e.End, Times: noTimes, Cumulative: e.Cumulative}
}

func (e *Entry) empty() bool { return e.Base == e.Next && e.Position == e.End }

func (e *Entry) addBatch(f frame.Frame) {
	if !e.empty() {
		e.Flags |= MultipleBatches
	}
	lo, hi := f.TimestampRange()
	e.Next, e.End = f.NextOffset(), e.End+int64(f.Size())
	e.Times = e.Times.union(TimeRange{lo, hi})
	e.Flags |= KeyFlag(f)
	if f.NeedsFormat2() {
		e.Flags |= flagIf(f.HasSources(), Sources) | flagIf(f.IsCompressed(), Compressed) |
			flagIf(f.HasTombstones(), Tombstones) | flagIf(f.IsRewritten(), Rewritten)
	}

	s := &e.Cumulative
	if s.Epoch == NoEpoch {
		s.FirstAppend = f.FirstAppendTime()
	}
	s.Times, s.LastAppend = s.Times.union(e.Times), max(s.LastAppend, f.AppendTime())
	s.Epoch, s.Flags = f.Epoch(), s.Flags|e.Flags
}

// A stored entry starts with ten 64-bit numbers. These are the byte positions of the fields that follow
// them.
const (
	epochAt           = 80
	flagsAt           = 84
	cumulativeFlagsAt = 85
	versionAt         = 86
	checksumAt        = 88
	// EntryBytes is the size of a stored entry.
	EntryBytes = 92

	version = 1
)

var le = binary.LittleEndian

func (e *Entry) int64Fields() [10]*int64 {
	s := &e.Cumulative
	return [...]*int64{
		&e.Base, &e.Next, &e.Position, &e.End, &e.Times.Min, &e.Times.Max,
		&s.Times.Min, &s.Times.Max, &s.FirstAppend, &s.LastAppend,
	}
}

// checksum returns the checksum of entry i. It mixes in the partition, the segment's base offset and i,
// so an entry that was copied from elsewhere is invalid.
func checksum(buf []byte, f *File, i int) uint32 {
	location := (uint64(f.Base)<<24 + uint64(i)) * 0x9e3779b97f4a7c15
	return frame.Checksum(buf[:checksumAt]) ^ uint32(location>>32) ^ f.Seed
}

// encode writes e to buf as entry i of the index file f. buf must be zeroed.
func (e *Entry) encode(buf []byte, f *File, i int) {
	for j, n := range e.int64Fields() {
		le.PutUint64(buf[8*j:], uint64(*n))
	}
	le.PutUint32(buf[epochAt:], uint32(e.Cumulative.Epoch))
	buf[flagsAt], buf[cumulativeFlagsAt] = byte(e.Flags), byte(e.Cumulative.Flags)
	le.PutUint16(buf[versionAt:], version)
	le.PutUint32(buf[checksumAt:], checksum(buf, f, i))
}

// decode reads entry i of a segment from buf, and reports whether it is valid.
func (e *Entry) decode(buf []byte, f *File, i int) bool {
	for j, n := range e.int64Fields() {
		*n = int64(le.Uint64(buf[8*j:]))
	}
	e.Cumulative.Epoch = int32(le.Uint32(buf[epochAt:]))
	e.Flags, e.Cumulative.Flags = ChunkFlags(buf[flagsAt]), ChunkFlags(buf[cumulativeFlagsAt])
	return le.Uint32(buf[checksumAt:]) == checksum(buf, f, i) && le.Uint16(buf[versionAt:]) == version &&
		f.Base <= e.Base && e.Base <= e.Next && 0 <= e.Position && e.Position <= e.End &&
		(e.Flags&Gap != 0 || e.Base < e.Next && e.End-e.Position <= frame.MaxBytes)
}
