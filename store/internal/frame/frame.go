// Package frame encodes and checks the outer layout of a batch: a fixed-size header, a body and a
// trailer. The body holds the records and, in some batches, a section that lists their sources. This
// package interprets neither.
//
// The header contains the body's checksum and has a checksum of its own, so it can be verified and
// updated without reading the body. The trailer repeats the batch's length, which lets a scan of a
// damaged file tell a real batch from one that is stored inside a record's value. docs/internals/storage.md has
// the layout.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// These are the sizes of a batch and of its parts.
const (
	HeaderBytes  = 84
	TrailerBytes = 4
	MinBytes     = HeaderBytes + TrailerBytes
	MaxBytes     = 256 << 20
	// SectionLengthBytes is the size of the number that follows a source section and gives its length.
	SectionLengthBytes = 4
)

// Magic is the marker at byte MagicAt of every header. It is not valid UTF-8, so it never occurs in
// text.
const (
	Magic   = "\xfe\x4d"
	MagicAt = 4
)

const version = 1

// trailerMask is XORed with the length in the trailer, so that zeros, small numbers and text are not
// mistaken for a trailer.
const trailerMask = 0xf5c1a97e

// These are the byte positions of the header's fields. The header's checksum is at position 0.
const (
	versionAt      = 6
	flagsAt        = 7
	sizeAt         = 8
	bodyChecksumAt = 12
	baseAt         = 16
	countAt        = 24
	lastDeltaAt    = 28
	epochAt        = 32
	appendTimeAt   = 36
	minTimeAt      = 44
	maxTimeAt      = 52
	keyAt          = 60
	fingerprintAt  = 76
)

// These are the bits of the flags byte.
const (
	flagCompressed    = 1 << 0
	flagRewritten     = 1 << 1
	flagTombstones    = 1 << 2
	flagClientKey     = 1 << 3
	flagRetryKey      = 1 << 4
	flagAppendTime    = 1 << 5
	flagDeliveryTimes = 1 << 6
	flagSources       = 1 << 7
)

// Parse and ParseHeader return these errors for bytes that are not a valid batch.
var (
	ErrShort          = errors.New("the batch is cut short")
	errNoHeader       = errors.New("no batch header")
	errHeaderChecksum = errors.New("the batch header's checksum does not match")
	errBodyChecksum   = errors.New("the batch body's checksum does not match")
	errFields         = errors.New("the batch header's fields are out of range")
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Checksum is the CRC32C of data.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Frame holds the bytes of a batch. Methods that use only header fields also work on just the first
// HeaderBytes.
type Frame []byte

// DeduplicationKey identifies a batch for duplicate detection. It is either the hash of a client's
// idempotency key, or a retry key that a broker generated.
type DeduplicationKey [16]byte

// BodySummary describes the records in a batch's body, for Wrap to store in the header.
type BodySummary struct {
	Count int
	// MinTime and MaxTime are the smallest and largest timestamps that producers set. If no record has
	// one, MinTime is greater than MaxTime.
	MinTime, MaxTime int64
	// UsesAppendTime is set if some record has no timestamp of its own, and so gets the append time.
	UsesAppendTime bool
	// HasDeliveryTimes is set if some record has a delivery time or a delay.
	HasDeliveryTimes bool
	// HasTombstones is set if some record is a tombstone.
	HasTombstones bool
	// SectionBytes is the length of the source section that follows the records, or 0 if there is none.
	SectionBytes int
}

// Wrap turns buf into a batch by filling in the header and appending the trailer. buf must consist of
// HeaderBytes bytes of space, followed by the records and the source section. A batch without records
// takes one offset.
func Wrap(buf []byte, c BodySummary) Frame {
	if c.SectionBytes > 0 {
		buf = le.AppendUint32(buf, uint32(c.SectionBytes))
	}
	f := Frame(le.AppendUint32(buf, uint32(len(buf)+TrailerBytes)^trailerMask))
	clear(f[:HeaderBytes])
	copy(f[MagicAt:], Magic)
	f[versionAt] = version
	if c.UsesAppendTime {
		f[flagsAt] |= flagAppendTime
	}
	if c.HasDeliveryTimes {
		f[flagsAt] |= flagDeliveryTimes
	}
	if c.HasTombstones {
		f[flagsAt] |= flagTombstones
	}
	if c.SectionBytes > 0 {
		f[flagsAt] |= flagSources
	}
	le.PutUint32(f[sizeAt:], uint32(len(f)))
	le.PutUint32(f[bodyChecksumAt:], Checksum(f[HeaderBytes:]))
	le.PutUint32(f[countAt:], uint32(c.Count))
	le.PutUint32(f[lastDeltaAt:], uint32(max(c.Count-1, 0)))
	le.PutUint64(f[minTimeAt:], uint64(c.MinTime))
	le.PutUint64(f[maxTimeAt:], uint64(c.MaxTime))
	f.updateChecksum()
	return f
}

// ParseHeader checks the header at the start of data and returns just the header.
func ParseHeader(data []byte) (Frame, error) {
	if len(data) < HeaderBytes {
		return nil, ErrShort
	}
	f := Frame(data[:HeaderBytes])
	switch {
	case string(f[MagicAt:versionAt]) != Magic:
		return nil, errNoHeader
	case le.Uint32(f) != Checksum(f[MagicAt:]):
		return nil, errHeaderChecksum
	case f[versionAt] != version:
		return nil, fmt.Errorf("batch format %d is not supported", f[versionAt])
	case f.Size() < MinBytes || f.Size() > MaxBytes,
		f.BaseOffset() < 0 || f.BaseOffset() > math.MaxInt64/2,
		f.IsCompressed() && !f.IsRewritten(),
		f.Count() < 1 && !f.HasSources() && !f.IsRewritten() || int64(f.Count()) > f.NextOffset()-f.BaseOffset():
		return nil, errFields
	}
	return f, nil
}

// Parse checks the whole batch at the start of data and returns it. It does not decompress the batch.
func Parse(data []byte) (Frame, error) {
	f, err := ParseHeader(data)
	if err != nil {
		return nil, err
	}
	if len(data) < f.Size() {
		return nil, ErrShort
	}
	f = data[:f.Size():f.Size()]
	if le.Uint32(f[bodyChecksumAt:]) != Checksum(f[HeaderBytes:]) || BatchSizeInTrailer(f) != len(f) {
		return nil, errBodyChecksum
	}
	if !f.IsCompressed() && !f.sectionFits() {
		return nil, errFields
	}
	return f, nil
}

// BatchSizeInTrailer decodes the last TrailerBytes of data as a trailer, and returns the batch
// length in it.
func BatchSizeInTrailer(data []byte) int {
	return int(le.Uint32(data[len(data)-TrailerBytes:]) ^ trailerMask)
}

// SetLeaderFields sets the header fields that the leader assigns, and updates the header's checksum.
func (f Frame) SetLeaderFields(base int64, epoch int32, appendTime int64) {
	le.PutUint64(f[baseAt:], uint64(base))
	le.PutUint32(f[epochAt:], uint32(epoch))
	le.PutUint64(f[appendTimeAt:], uint64(appendTime))
	f.updateChecksum()
}

// SetClientKey marks the batch with a client's key and a fingerprint of its records.
func (f Frame) SetClientKey(key DeduplicationKey, fingerprint uint64) {
	le.PutUint64(f[fingerprintAt:], fingerprint)
	f.setKey(flagClientKey, key)
}

// SetRetryKey marks the batch with a key that a broker generated for its own retries.
func (f Frame) SetRetryKey(key DeduplicationKey) { f.setKey(flagRetryKey, key) }

// CopyKeyFrom gives a batch that has no key the key and the fingerprint of another.
func (f Frame) CopyKeyFrom(other Frame) {
	le.PutUint64(f[fingerprintAt:], other.Fingerprint())
	f.setKey(other[flagsAt]&(flagClientKey|flagRetryKey), other.Key())
}

func (f Frame) setKey(flag byte, key DeduplicationKey) {
	f[flagsAt] |= flag
	copy(f[keyAt:], key[:])
	f.updateChecksum()
}

func (f Frame) updateChecksum() { le.PutUint32(f, Checksum(f[MagicAt:HeaderBytes])) }

// Size is the length of the whole batch in bytes.
func (f Frame) Size() int { return int(le.Uint32(f[sizeAt:])) }

// BaseOffset is the first offset that the batch covers.
func (f Frame) BaseOffset() int64 { return int64(le.Uint64(f[baseAt:])) }

// NextOffset is the offset after the batch.
func (f Frame) NextOffset() int64 { return f.BaseOffset() + int64(le.Uint32(f[lastDeltaAt:])) + 1 }

// Count is the number of records.
func (f Frame) Count() int { return int(le.Uint32(f[countAt:])) }

// Epoch is the epoch of the leader that appended the batch.
func (f Frame) Epoch() int32 { return int32(le.Uint32(f[epochAt:])) }

// AppendTime is when the leader appended the batch, or its last part, in epoch milliseconds.
func (f Frame) AppendTime() int64 { return int64(le.Uint64(f[appendTimeAt:])) }

// TimestampRange returns the smallest and largest timestamp among the records. The header stores
// only the range of the timestamps that producers set. The append time is included here, so that a
// second SetLeaderFields fully replaces the first.
func (f Frame) TimestampRange() (lo, hi int64) {
	lo, hi = int64(le.Uint64(f[minTimeAt:])), int64(le.Uint64(f[maxTimeAt:]))
	if f[flagsAt]&flagAppendTime != 0 {
		return min(lo, f.AppendTime()), max(hi, f.AppendTime())
	}
	return lo, hi
}

// HasDeliveryTimes reports whether some record has a delivery time or a delay.
func (f Frame) HasDeliveryTimes() bool { return f[flagsAt]&flagDeliveryTimes != 0 }

// HasSources reports whether the body ends with a source section.
func (f Frame) HasSources() bool { return f[flagsAt]&flagSources != 0 }

// HasTombstones reports whether some record is a tombstone.
func (f Frame) HasTombstones() bool { return f[flagsAt]&flagTombstones != 0 }

// NeedsFormat2 reports whether the batch uses something that the first release cannot read.
func (f Frame) NeedsFormat2() bool {
	return f[flagsAt]&(flagRewritten|flagTombstones|flagDeliveryTimes|flagSources) != 0
}

// HasClientKey reports whether Key is the hash of a client's idempotency key.
func (f Frame) HasClientKey() bool { return f[flagsAt]&flagClientKey != 0 }

// HasRetryKey reports whether Key is a retry key that a broker generated.
func (f Frame) HasRetryKey() bool { return f[flagsAt]&flagRetryKey != 0 }

// HasKey reports whether the batch has a client's idempotency key or a broker's retry key.
func (f Frame) HasKey() bool { return f.HasClientKey() || f.HasRetryKey() }

// Key returns the batch's client key or retry key, or zero if it has neither.
func (f Frame) Key() DeduplicationKey { return DeduplicationKey(f[keyAt:fingerprintAt]) }

// Fingerprint is a hash of the records if the batch has a client key, and zero if it has a retry key. It
// detects a key that is reused for different records.
func (f Frame) Fingerprint() uint64 { return le.Uint64(f[fingerprintAt:]) }
