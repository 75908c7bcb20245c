package index

import (
	"encoding/binary"
	"math"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// NoEpoch is the epoch of a segment that has no intact batch.
const NoEpoch = -1

// Flags say what a stretch holds.
type Flags uint8

// The flags.
const (
	ClientKeys Flags = 1 << iota // some batch has a client's key
	RetryKeys                    // some batch has a broker's key
	Several                      // more than one batch
	Gap                          // no batch: the bytes are damaged, or the offsets are missing
)

// KeyFlag is ClientKeys or RetryKeys according to the batch's key, or 0.
func KeyFlag(f frame.Frame) Flags {
	switch {
	case f.HasClientKey():
		return ClientKeys
	case f.HasRetryKey():
		return RetryKeys
	}
	return 0
}

// Times is a closed range of timestamps, which is empty if Min > Max.
type Times struct{ Min, Max int64 }

var noTimes = Times{math.MaxInt64, math.MinInt64}

// Overlaps reports whether t meets the half-open range [since, until).
// An until of math.MaxInt64 is no bound.
func (t Times) Overlaps(since, until int64) bool {
	return t.Max >= since && (t.Min < until || until == math.MaxInt64)
}

func (t Times) union(o Times) Times { return Times{min(t.Min, o.Min), max(t.Max, o.Max)} }

// Entry describes a stretch of a segment: the offsets [Base, Next) in the bytes [Position, End).
type Entry struct {
	Base, Next    int64
	Position, End int64
	Times         Times
	Flags         Flags
	// SoFar covers the segment up to End, so the last entry sums the segment up.
	SoFar Summary
}

// Summary describes the intact batches in the first part of a segment.
type Summary struct {
	Times                   Times
	FirstAppend, LastAppend int64
	Epoch                   int32 // of the last batch
	Flags                   Flags
}

// successor is an empty stretch that starts where e ends.
func (e *Entry) successor() Entry {
	return Entry{Base: e.Next, Next: e.Next, Position: e.End, End: e.End, Times: noTimes, SoFar: e.SoFar}
}

func (e *Entry) empty() bool { return e.Base == e.Next && e.Position == e.End }

func (e *Entry) addBatch(f frame.Frame) {
	if !e.empty() {
		e.Flags |= Several
	}
	lo, hi := f.Times()
	e.Next, e.End = f.Next(), e.End+int64(f.Size())
	e.Times = e.Times.union(Times{lo, hi})
	e.Flags |= KeyFlag(f)

	s := &e.SoFar
	if s.Epoch == NoEpoch {
		s.FirstAppend = f.AppendTime()
	}
	s.Times, s.LastAppend = s.Times.union(e.Times), max(s.LastAppend, f.AppendTime())
	s.Epoch, s.Flags = f.Epoch(), s.Flags|e.Flags
}

// The stored form: ten 64-bit numbers, then these.
const (
	epochAt   = 80
	flagsAt   = 84
	soFarAt   = 85
	versionAt = 86
	sumAt     = 88
	// EntryBytes is the size of a stored entry.
	EntryBytes = 92

	version = 1
)

var le = binary.LittleEndian

func (e *Entry) numbers() [10]*int64 {
	s := &e.SoFar
	return [...]*int64{
		&e.Base, &e.Next, &e.Position, &e.End, &e.Times.Min, &e.Times.Max,
		&s.Times.Min, &s.Times.Max, &s.FirstAppend, &s.LastAppend,
	}
}

// checksum ties an entry to its partition, segment and place, so that a misplaced one is not valid.
func checksum(buf []byte, f *File, i int) uint32 {
	place := (uint64(f.Base)<<24 + uint64(i)) * 0x9e3779b97f4a7c15
	return frame.Checksum(buf[:sumAt]) ^ uint32(place>>32) ^ f.Seed
}

// encode fills buf, which is zeroed, with e as entry i of a segment.
func (e *Entry) encode(buf []byte, f *File, i int) {
	for j, n := range e.numbers() {
		le.PutUint64(buf[8*j:], uint64(*n))
	}
	le.PutUint32(buf[epochAt:], uint32(e.SoFar.Epoch))
	buf[flagsAt], buf[soFarAt] = byte(e.Flags), byte(e.SoFar.Flags)
	le.PutUint16(buf[versionAt:], version)
	le.PutUint32(buf[sumAt:], checksum(buf, f, i))
}

// decode reads entry i of a segment from buf, and reports whether it is valid.
func (e *Entry) decode(buf []byte, f *File, i int) bool {
	for j, n := range e.numbers() {
		*n = int64(le.Uint64(buf[8*j:]))
	}
	e.SoFar.Epoch = int32(le.Uint32(buf[epochAt:]))
	e.Flags, e.SoFar.Flags = Flags(buf[flagsAt]), Flags(buf[soFarAt])
	return le.Uint32(buf[sumAt:]) == checksum(buf, f, i) && le.Uint16(buf[versionAt:]) == version &&
		f.Base <= e.Base && e.Base <= e.Next && 0 <= e.Position && e.Position <= e.End &&
		(e.Flags&Gap != 0 || e.Base < e.Next && e.End-e.Position <= frame.MaxBytes)
}
