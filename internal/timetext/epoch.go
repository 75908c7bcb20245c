package timetext

import (
	"bytes"
	"math"
	"strconv"
)

// epochUnit is a unit in which programs count the time since 1970.
type epochUnit struct {
	name string
	// exponent is the power of ten that turns the unit into milliseconds.
	exponent int
}

var (
	seconds      = &epochUnit{"seconds", 3}
	milliseconds = &epochUnit{"milliseconds", 0}
	microseconds = &epochUnit{"microseconds", -3}
	nanoseconds  = &epochUnit{"nanoseconds", -6}
)

// LooksLikeSeconds reports whether n, read as epoch seconds, is in the years 2001 to 2286. Read as
// milliseconds, such a number is in the first months of 1970.
func LooksLikeSeconds(n int64) bool { return 1e9 <= n && n < 1e10 }

// unitOf returns the unit that the size of an epoch number suggests. Unless the number looks like
// seconds, that is the first unit in which it is not after the year 9999.
func unitOf(n int64) *epochUnit {
	switch {
	case LooksLikeSeconds(n):
		return seconds
	case n <= maxMillis:
		return milliseconds
	case n/1000 <= maxMillis:
		return microseconds
	}
	return nanoseconds
}

// parseEpochNumber returns the milliseconds that a number stands for, and the unit in which it was
// read. It drops any fraction of a millisecond.
func parseEpochNumber(text []byte) (ms int64, unit *epochUnit, ok bool) {
	d, ok := parseDecimal(text)
	if !ok {
		return 0, nil, false
	}
	if ms, ok = d.timesPowerOfTen(0); !ok {
		return 0, nil, false
	}
	if unit = unitOf(ms); unit != milliseconds {
		ms, ok = d.timesPowerOfTen(unit.exponent)
	}
	return ms, unit, ok && ms >= minMillis
}

// decimal is a number as it was written. It keeps the digits, because a float64 would turn
// 1798192800.123 seconds into a little less than its 123 milliseconds.
type decimal struct {
	negative        bool
	whole, fraction []byte
	exponent        int
}

// parseDecimal parses a number such as 5, -5.25 or 5.25e9.
func parseDecimal(text []byte) (d decimal, ok bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		d.negative, text = text[0] == '-', text[1:]
	}
	if d.whole, text = cutDigits(text); len(d.whole) == 0 {
		return d, false
	}
	if rest, found := bytes.CutPrefix(text, []byte{'.'}); found {
		d.fraction, text = cutDigits(rest)
	}
	if len(text) == 0 {
		return d, true
	}
	if text[0] != 'e' && text[0] != 'E' {
		return d, false
	}
	exponent, err := strconv.ParseInt(string(text[1:]), 10, 8)
	d.exponent = int(exponent)
	return d, err == nil
}

// timesPowerOfTen returns the whole part of d times 10 to the given power, and whether it fits.
func (d *decimal) timesPowerOfTen(power int) (n int64, ok bool) {
	for i := range len(d.whole) + d.exponent + power {
		var digit int64
		if i < len(d.whole) {
			digit = int64(d.whole[i] - '0')
		} else if i-len(d.whole) < len(d.fraction) {
			digit = int64(d.fraction[i-len(d.whole)] - '0')
		}
		if n >= math.MaxInt64/10 && n > (math.MaxInt64-digit)/10 {
			return 0, false
		}
		n = 10*n + digit
	}
	if d.negative {
		n = -n
	}
	return n, true
}

// cutDigits splits text after the digits with which it starts.
func cutDigits(text []byte) (digits, rest []byte) {
	i := 0
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	return text[:i], text[i:]
}
