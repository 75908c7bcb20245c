// Package timetext reads times and durations as the API spells them. Its
// errors read on from the name of the field at fault.
package timetext

import (
	"errors"
	"strconv"
	"time"
)

// The years 0000 to 9999, as in RFC 3339. The bound also catches microseconds
// and nanoseconds that are sent for milliseconds.
const minMillis, maxMillis = -62_167_219_200_000, 253_402_300_799_999

var (
	errTime     = errors.New(`must be whole epoch milliseconds up to the year 9999, or RFC 3339 such as "2026-01-02T15:04:05Z"`)
	errDuration = errors.New(`must be a duration with a unit of ms, s, m or h, such as "500ms", "30s" or "168h"`)
)

// Millis reads epoch milliseconds or an RFC 3339 time, without allocating. A
// space may stand for the "T", and for the "+" that a query string turns into one,
// and a zone may lack its colon.
func Millis(text []byte) (int64, error) {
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

// parseRFC3339 applies the zone itself, since package time would allocate a
// Location for it.
func parseRFC3339(text []byte) (int64, bool) {
	local, east, ok := cutZone(text)
	if !ok {
		return 0, false
	}
	utc := append(append(make([]byte, 0, len(time.RFC3339Nano)), local...), 'Z')
	if sep := &utc[len(time.DateOnly)]; *sep == ' ' || *sep == 't' {
		*sep = 'T'
	}
	var t time.Time
	err := t.UnmarshalText(utc)
	return t.Add(-east).UnixMilli(), err == nil
}

func cutZone(text []byte) (local []byte, east time.Duration, ok bool) {
	if last := text[len(text)-1]; last == 'Z' || last == 'z' {
		return text[:len(text)-1], 0, true
	}
	sign := len(text) - len("+0000") // as strftime's %z writes it
	if text[len(text)-len(":00")] == ':' {
		sign--
	}
	local, zone := text[:sign], text[sign:]
	hours, hoursErr := strconv.ParseUint(string(zone[1:3]), 10, 8)
	minutes, minutesErr := strconv.ParseUint(string(zone[len(zone)-2:]), 10, 8)
	if hoursErr != nil || minutesErr != nil || hours > 23 || minutes > 59 {
		return nil, 0, false
	}
	east = time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	if zone[0] == '-' {
		return local, -east, true
	}
	return local, east, zone[0] == '+' || zone[0] == ' '
}

// Duration reads a Go duration that has a unit and is not negative.
func Duration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || text[len(text)-1] == '0' {
		return 0, errDuration
	}
	return d, nil
}
