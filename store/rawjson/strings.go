package rawjson

import (
	"encoding/binary"
	"math/bits"
)

// A byte of a string is plain if it is ASCII and is not a quote, a backslash or a control character.
var isPlain = func() (table [256]bool) {
	for c := ' '; c < 0x80; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

// ones has the lowest bit of each of a word's bytes set, and tops the highest.
const ones, tops = 0x0101010101010101, 0x8080808080808080

// PlainEnd returns the index of the first byte from b[i] on that is a quote, a backslash, a control
// character or not ASCII, or len(b) if there is none. If i is just inside a string and that byte is a
// quote, the string is valid and its text needs no decoding.
func PlainEnd(b []byte, i int) int { return plainNameEnd(b, plainWordsEnd(b, i)) }

// plainNameEnd skips plain bytes, one at a time. That is the fastest way to read names: they are
// short and repeat from record to record, so the processor predicts where the loop ends.
func plainNameEnd(b []byte, i int) int {
	for uint(i) < uint(len(b)) && isPlain[b[i]] {
		i++
	}
	return i
}

// plainWordsEnd skips plain bytes, eight at a time. It may stop early in the last seven bytes of b.
func plainWordsEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		// This works as in textEnd. Flipping bit 1 turns a quote into a space and keeps the control
		// characters below it, so one subtraction finds both.
		word := binary.LittleEndian.Uint64(b[i:])
		if found := (((word ^ ones*2) - ones*'!') | ((word ^ ones*'\\') - ones) | word) & tops; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	return i
}

// restOfStringEnd skips to the end of a string. b[i] is inside it, and not inside an escape.
func (t *Traits) restOfStringEnd(b []byte, i int) int {
	for i != malformed {
		i = t.textEnd(b, i)
		switch byteAt(b, i) {
		case '"':
			return i + 1
		case '\\':
			i = escapeEnd(b, i)
		default:
			return malformed
		}
	}
	return malformed
}

// textEnd returns the index of the next quote, backslash or control character, or
// len(b) if there is none. It reads eight bytes at a time.
func (t *Traits) textEnd(b []byte, i int) int {
	for ; len(b)-i >= 8; i += 8 {
		word := binary.LittleEndian.Uint64(b[i:])
		// Subtracting n from an ASCII byte sets the byte's top bit only if the byte is
		// less than n. The borrow may also set the top bit of later bytes, but never
		// of an earlier byte, so the lowest bit in found marks the first match.
		found := ((word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) &^ word & tops
		if word&tops&(found^(found-1)) != 0 {
			t.NonASCII = true
		}
		if found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for ; i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\'; i++ {
		t.NonASCII = t.NonASCII || b[i] >= 0x80
	}
	return i
}

func escapeEnd(b []byte, i int) int {
	switch byteAt(b, i+1) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 2
	case 'u':
		if isHex(byteAt(b, i+2)) && isHex(byteAt(b, i+3)) && isHex(byteAt(b, i+4)) && isHex(byteAt(b, i+5)) {
			return i + 6
		}
	}
	return malformed
}
