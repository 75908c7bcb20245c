package rawjson

// maxNesting is the deepest nesting that Scan accepts. The jsontext library has
// the same limit.
const maxNesting = 10_000

// malformed is returned in place of an index when the input is not valid JSON.
const malformed = -1

// Traits are facts that Scan collects about a value while it checks the value.
// They save the caller a second pass over most values.
type Traits struct {
	// Depth is the deepest nesting of objects and arrays.
	Depth int
	// Spaced is true if there is white space between tokens.
	Spaced bool
	// NonASCII is true if a string has a byte above 0x7f.
	NonASCII bool
}

// Each function in this file and in strings.go takes the index at which a token or value begins in
// b. It returns the index after that token or value, or malformed.

// Scan checks the JSON value that begins at b[i], and adds the value's traits to
// t. It returns the index after the value, or -1 if no valid value begins there.
// depth is the number of objects and arrays that enclose the value.
//
// Scan checks only the grammar of RFC 8259: names may repeat, an escape may be
// half a surrogate pair, and strings need not be UTF-8.
func (t *Traits) Scan(b []byte, i, depth int) int {
	if i >= len(b) {
		return malformed
	}
	switch b[i] {
	case '"':
		return t.restOfStringEnd(b, i+1)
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

// containerEnd is where Scan spends its time. It reads the usual names, strings and integers with
// functions that the compiler inlines, and makes a call only for other text.
func (t *Traits) containerEnd(b []byte, i, depth int) int {
	if t.Depth = max(t.Depth, depth); depth > maxNesting {
		return malformed
	}
	isObject, closer := b[i] == '{', b[i]+2 // in ASCII, '{'+2 is '}' and '['+2 is ']'
	if i = t.spaceEnd(b, i+1); byteAt(b, i) == closer {
		return i + 1
	}
	for {
		if isObject {
			if byteAt(b, i) != '"' {
				return malformed
			}
			if i = plainNameEnd(b, i+1); uint(i+1) < uint(len(b)) && b[i] == '"' && b[i+1] == ':' {
				i++
			} else if i = t.spaceEnd(b, t.restOfStringEnd(b, i)); byteAt(b, i) != ':' {
				return malformed
			}
			i = t.spaceEnd(b, i+1)
		}
		switch c := byteAt(b, i); {
		case c == '"':
			if i = plainWordsEnd(b, i+1); byteAt(b, i) == '"' {
				i++
			} else {
				i = t.restOfStringEnd(b, i)
			}
		case '1' <= c && c <= '9':
			if i = restOfDigitsEnd(b, i+1); beginsFractionOrExponent(byteAt(b, i)) {
				i = fractionAndExponentEnd(b, i)
			}
		default:
			i = t.Scan(b, i, depth)
		}
		switch i = t.spaceEnd(b, i); byteAt(b, i) {
		case ',':
			i = t.spaceEnd(b, i+1)
		case closer:
			return i + 1
		default:
			return malformed
		}
	}
}

// spaceEnd skips white space. If i is malformed, it returns malformed.
func (t *Traits) spaceEnd(b []byte, i int) int {
	for uint(i) < uint(len(b)) && b[i] <= ' ' && isSpace(b[i]) {
		t.Spaced = true
		i++
	}
	return i
}

func numberEnd(b []byte, i int) int {
	if b[i] == '-' {
		i++
	}
	if byteAt(b, i) == '0' {
		i++
	} else {
		i = digitsEnd(b, i)
	}
	return fractionAndExponentEnd(b, i)
}

// fractionAndExponentEnd skips what follows the integer part of a number, which may be nothing.
func fractionAndExponentEnd(b []byte, i int) int {
	if byteAt(b, i) == '.' {
		i = digitsEnd(b, i+1)
	}
	if lowerASCII(byteAt(b, i)) == 'e' {
		if i++; byteAt(b, i) == '+' || byteAt(b, i) == '-' {
			i++
		}
		i = digitsEnd(b, i)
	}
	return i
}

// digitsEnd skips a run of digits. It returns malformed if there is no digit.
func digitsEnd(b []byte, i int) int {
	if !isDigit(byteAt(b, i)) {
		return malformed
	}
	return restOfDigitsEnd(b, i+1)
}

func restOfDigitsEnd(b []byte, i int) int {
	for uint(i) < uint(len(b)) && isDigit(b[i]) {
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

// byteAt returns b[i], or zero if i is out of range. A zero byte is valid nowhere in
// JSON, so callers need no separate check for the end of the input.
func byteAt(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

func isDigit(c byte) bool { return c-'0' <= 9 }

func beginsFractionOrExponent(c byte) bool { return c == '.' || lowerASCII(c) == 'e' }

func isHex(c byte) bool { return isDigit(c) || lowerASCII(c)-'a' <= 'f'-'a' }

// lowerASCII converts an ASCII letter to lower case. It never turns another byte into a
// letter.
func lowerASCII(c byte) byte { return c | 0x20 }
