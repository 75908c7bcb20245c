package store

import (
	"encoding/base64"
	"math/bits"
)

// RecordSet is a set of a batch's records, each named by its index in the batch. The zero value is
// empty. A RecordSet is immutable.
type RecordSet struct {
	bitmap string // Bit i%8 of byte i/8 stands for record i. The last byte is never 0.
}

// recordsWhere returns the set of the indexes below count that match.
func recordsWhere(count int, match func(i int) bool) RecordSet {
	bitmap, size := make([]byte, (count+7)/8), 0
	for i := range count {
		if match(i) {
			bitmap[i/8] |= 1 << (i % 8)
			size = i/8 + 1
		}
	}
	return RecordSet{string(bitmap[:size])}
}

// Has reports whether the record with index i is in the set.
func (s RecordSet) Has(i int) bool { return i/8 < len(s.bitmap) && s.bitmap[i/8]&(1<<(i%8)) != 0 }

// Len is the number of records in the set.
func (s RecordSet) Len() (n int) {
	for i := range len(s.bitmap) {
		n += bits.OnesCount8(s.bitmap[i])
	}
	return n
}

// MarshalText encodes the set for a call between brokers.
func (s RecordSet) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(s.bitmap)), nil
}

// UnmarshalText decodes the result of MarshalText.
func (s *RecordSet) UnmarshalText(text []byte) error {
	bitmap, err := base64.StdEncoding.AppendDecode(nil, text)
	s.bitmap = string(bitmap)
	return err
}
