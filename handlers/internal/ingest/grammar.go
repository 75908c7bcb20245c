package ingest

import (
	"encoding/binary"
	"math/bits"
)

// maxNesting is the deepest that any limit can let a value be. It is jsontext's.
const maxNesting = 10_000

// malformed stands for a position, in results, where the grammar is broken.
const malformed = -1

// traits are what a value's check finds out in passing, so that most values
// need no second look.
type traits struct {
	depth    int
	spaced   bool // white space stands between some of its tokens
	nonASCII bool
}

// The functions in this file check the grammar of RFC 8259, and nothing more:
// names may repeat, an escape may be a lone surrogate, and text need not be
// UTF-8. Each takes the position at which something begins in b, and returns
// the one after it, or malformed.

// valueEnd is for a value that lies inside depth levels.
func (t *traits) valueEnd(b []byte, i, depth int) int {
	if i >= len(b) {
		return malformed
	}
	switch b[i] {
	case '"':
		return t.stringEnd(b, i)
	case '{', '[':
		return t.containerEnd(b, i, depth+1)
	case 't':
		return literalEnd(b, i, "true")
	case 'f':
		return literalEnd(b, i, "false")
	case 'n':
		return literalEnd(b, i, "null")
	default:
		return numberEnd(b, i)
	}
}

func (t *traits) containerEnd(b []byte, i, depth int) int {
	if t.depth = max(t.depth, depth); depth > maxNesting {
		return malformed
	}
	named, closer := b[i] == '{', b[i]+2 // as } follows {, so ] follows [
	if i = t.spaceEnd(b, i+1); at(b, i) == closer {
		return i + 1
	}
	for {
		if named {
			if at(b, i) != '"' {
				return malformed
			}
			if i = t.spaceEnd(b, t.stringEnd(b, i)); at(b, i) != ':' {
				return malformed
			}
			i = t.spaceEnd(b, i+1)
		}
		switch i = t.spaceEnd(b, t.valueEnd(b, i, depth)); at(b, i) {
		case ',':
			i = t.spaceEnd(b, i+1)
		case closer:
			return i + 1
		default:
			return malformed
		}
	}
}

// spaceEnd passes malformed on.
func (t *traits) spaceEnd(b []byte, i int) int {
	for uint(i) < uint(len(b)) && b[i] <= ' ' && isSpace(b[i]) {
		t.spaced = true
		i++
	}
	return i
}

func (t *traits) stringEnd(b []byte, i int) int {
	for i++; i != malformed; {
		i = t.plainEnd(b, i)
		switch at(b, i) {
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

// plainEnd finds the next quote, backslash or control character, eight bytes at a time.
func (t *traits) plainEnd(b []byte, i int) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; len(b)-i >= 8; i += 8 {
		word := binary.LittleEndian.Uint64(b[i:])
		// An ASCII byte borrows into its top bit only if it is below what is taken
		// from it. A borrow may also mark later bytes, but never an earlier one.
		found := ((word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) &^ word & tops
		if word&tops&(found^(found-1)) != 0 {
			t.nonASCII = true
		}
		if found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for ; i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\'; i++ {
		t.nonASCII = t.nonASCII || b[i] >= 0x80
	}
	return i
}

func escapeEnd(b []byte, i int) int {
	switch at(b, i+1) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 2
	case 'u':
		if isHex(at(b, i+2)) && isHex(at(b, i+3)) && isHex(at(b, i+4)) && isHex(at(b, i+5)) {
			return i + 6
		}
	}
	return malformed
}

func numberEnd(b []byte, i int) int {
	if b[i] == '-' {
		i++
	}
	if at(b, i) == '0' {
		i++
	} else {
		i = digitsEnd(b, i)
	}
	if at(b, i) == '.' {
		i = digitsEnd(b, i+1)
	}
	if lower(at(b, i)) == 'e' {
		if i++; at(b, i) == '+' || at(b, i) == '-' {
			i++
		}
		i = digitsEnd(b, i)
	}
	return i
}

// digitsEnd needs at least one digit.
func digitsEnd(b []byte, i int) int {
	if !isDigit(at(b, i)) {
		return malformed
	}
	for i++; isDigit(at(b, i)); {
		i++
	}
	return i
}

func literalEnd(b []byte, i int, literal string) int {
	if end := i + len(literal); end <= len(b) && string(b[i:end]) == literal {
		return end
	}
	return malformed
}

// at returns b[i] or, outside b, a zero, which the grammar takes nowhere.
func at(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func isHex(c byte) bool { return isDigit(c) || lower(c)-'a' <= 'f'-'a' }

// lower is right for letters, and makes a letter of nothing else.
func lower(c byte) byte { return c | 0x20 }
