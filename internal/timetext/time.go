// Package timetext parses times and durations in the forms that the API, the Go client and the
// command line accept. Its error messages lack a subject, as in "must be a duration…", so that the
// caller can put the name of the field or flag in front.
//
// The three functions for times accept the same dates, and differ in how they read a number. Each
// returns epoch milliseconds, and allocates nothing unless it fails.
package timetext

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

// These bounds are the years 0000 and 9999, the range of RFC 3339.
const minMillis, maxMillis = -62_167_219_200_000, 253_402_300_799_999

// ParseTimestamp parses a record's own timestamp, which is a date or whole epoch milliseconds. It
// takes a number as it is given, so that any record that was exported can be produced again.
func ParseTimestamp(text []byte) (int64, error) {
	if isDate(text) {
		return parseDate(text)
	}
	ms, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || ms < minMillis || ms > maxMillis {
		return 0, errNotATime(text)
	}
	return ms, nil
}

// ParseTime parses a time that a user chooses, such as the start of a read. It is like
// ParseTimestamp, but refuses a number whose size suggests another unit than milliseconds.
func ParseTime(text []byte) (int64, error) {
	if ms, unit, ok := parseEpochNumber(text); ok && unit != milliseconds {
		return 0, fmt.Errorf("%.40q looks like epoch %s; give epoch milliseconds, which is %d", string(text), unit.name, ms)
	}
	return ParseTimestamp(text)
}

// ParseEventTime parses a time that another program wrote into a value. A number may have a
// fraction or an exponent, and its unit follows from its size.
func ParseEventTime(text []byte) (int64, error) {
	if isDate(text) {
		return parseDate(text)
	}
	ms, _, ok := parseEpochNumber(text)
	if !ok {
		return 0, fmt.Errorf("must be an epoch number up to the year 9999, or %s, not %.40q", dateForm, string(text))
	}
	return ms, nil
}

// FormatTime returns text that ParseTime reads as t. That is epoch milliseconds, except for the
// weeks of 1970 whose milliseconds look like seconds.
func FormatTime(t time.Time) string {
	if ms := t.UnixMilli(); !LooksLikeSeconds(ms) {
		return strconv.FormatInt(ms, 10)
	}
	return t.UTC().Format(time.RFC3339Nano)
}

const dateForm = `RFC 3339 such as "2026-01-02T15:04:05Z"`

// ErrNotATime is wrapped by the errors that have no more specific cause. A caller that accepts
// other forms too can replace such an error with its own list.
var ErrNotATime = errors.New("must be whole epoch milliseconds up to the year 9999, or " + dateForm)

func errNotATime(text []byte) error { return fmt.Errorf("%w, not %.40q", ErrNotATime, string(text)) }
