// Package timetext parses times and durations in the forms that the API accepts. Its error
// messages start with "must be", so that the caller can put the field's name in front.
package timetext

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// These bounds are the years 0000 and 9999, the range of RFC 3339. They also reject a current
// time that was sent in microseconds or nanoseconds by mistake.
const minMillis, maxMillis = -62_167_219_200_000, 253_402_300_799_999

var (
	errTime     = errors.New(`must be whole epoch milliseconds up to the year 9999, or RFC 3339 such as "2026-01-02T15:04:05Z"`)
	errDuration = errors.New(`must be a duration with a unit of ms, s, m or h, such as "500ms", "30s" or "168h"`)
)

// ParseEpochMillis parses epoch milliseconds or an RFC 3339 time, and returns epoch milliseconds. It
// does not allocate. It accepts a space in place of the "T", and a zone without a colon. It
// also accepts a space in place of the zone's "+", because a query string decodes "+" as a
// space.
func ParseEpochMillis(text []byte) (int64, error) {
	var ms int64
	var ok bool
	if len(text) > len(time.DateTime) && text[4] == '-' {
		ms, ok = parseRFC3339(text)
	} else {
		ms, ok = parseInteger(text)
	}
	if !ok || ms < minMillis || ms > maxMillis {
		return 0, errTime
	}
	return ms, nil
}

func parseInteger(text []byte) (int64, bool) {
	ms, err := strconv.ParseInt(string(text), 10, 64)
	return ms, err == nil
}

// parseRFC3339 returns a time in epoch milliseconds. It subtracts the zone's offset itself,
// because package time would allocate a Location for the zone.
func parseRFC3339(text []byte) (int64, bool) {
	local, utcOffset, ok := cutZone(text)
	if !ok {
		return 0, false
	}
	utc := append(append(make([]byte, 0, len(time.RFC3339Nano)), local...), 'Z')
	if sep := &utc[len(time.DateOnly)]; *sep == ' ' || *sep == 't' {
		*sep = 'T'
	}
	var t time.Time
	err := t.UnmarshalText(utc)
	return t.Add(-utcOffset).UnixMilli(), err == nil
}

// cutZone splits an RFC 3339 time into the local time and the zone's offset from UTC.
func cutZone(text []byte) (local []byte, utcOffset time.Duration, ok bool) {
	if last := text[len(text)-1]; last == 'Z' || last == 'z' {
		return text[:len(text)-1], 0, true
	}
	sign := len(text) - len("+0000") // the index of the zone's sign if the zone has no colon
	if text[len(text)-len(":00")] == ':' {
		sign--
	}
	local, zone := text[:sign], text[sign:]
	hours, hoursErr := strconv.ParseUint(string(zone[1:3]), 10, 8)
	minutes, minutesErr := strconv.ParseUint(string(zone[len(zone)-2:]), 10, 8)
	if hoursErr != nil || minutesErr != nil || hours > 23 || minutes > 59 {
		return nil, 0, false
	}
	utcOffset = time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	if zone[0] == '-' {
		return local, -utcOffset, true
	}
	return local, utcOffset, zone[0] == '+' || zone[0] == ' '
}

// ParseDuration parses a Go duration such as "30s". It rejects negative durations and a bare "0".
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || text[len(text)-1] == '0' {
		return 0, errDuration
	}
	return d, nil
}

// FormatDuration formats a duration without trailing zero units: a week is "168h", not "168h0m0s".
func FormatDuration(d time.Duration) string {
	switch {
	case d == 0 || d%time.Minute != 0:
		return d.String()
	case d%time.Hour == 0:
		return strings.TrimSuffix(d.String(), "0m0s")
	}
	return strings.TrimSuffix(d.String(), "0s")
}
