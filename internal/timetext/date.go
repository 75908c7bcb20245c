package timetext

import (
	"bytes"
	"fmt"
	"time"
)

// These are the layouts of a date and a clock time, without a fraction of a second or a zone.
const (
	isoLayout        = "2006-01-02T15:04:05"
	isoMinutesLayout = "2006-01-02T15:04"
	accessLogLayout  = "02/Jan/2006:15:04:05"
	httpLayout       = "Mon, 02 Jan 2006 15:04:05"
)

func isDate(text []byte) bool { return layoutOf(text) != "" }

// layoutOf returns the layout that text must start with if it is a date, or "" if it is not one.
func layoutOf(text []byte) string {
	switch {
	case len(text) < len(time.DateOnly):
		return ""
	case text[2] == '/':
		return accessLogLayout
	case text[3] == ',':
		return httpLayout
	case text[4] != '-':
		return ""
	case len(text) == len(time.DateOnly):
		return time.DateOnly
	case len(text) > len(isoMinutesLayout) && text[len(isoMinutesLayout)] == ':':
		return isoLayout
	}
	return isoMinutesLayout
}

// parseDate returns a date with a clock time and a zone in epoch milliseconds. It subtracts the
// zone's offset itself, because package time would allocate a Location for the zone.
func parseDate(text []byte) (int64, error) {
	layout := layoutOf(text)
	zone := text[min(len(layout), len(text)):]
	if len(zone) > 0 && (zone[0] == '.' || zone[0] == ',') {
		_, zone = cutDigits(zone[1:])
	}
	local, err := parseAsUTC(layout, text[:len(text)-len(zone)])
	if err == nil && len(zone) == 0 {
		return 0, fmt.Errorf(`%.40q has no time zone, so it could mean several different moments; give a date and a time that end in "Z" or an offset such as "+01:00"`, string(text))
	}
	utcOffset, ok := parseZone(zone)
	ms := local.Add(-utcOffset).UnixMilli()
	if err != nil || !ok || ms < minMillis || ms > maxMillis {
		return 0, errNotATime(text)
	}
	return ms, nil
}

// parseAsUTC parses a date and a clock time. It accepts a space or "t" in place of ISO 8601's "T".
func parseAsUTC(layout string, text []byte) (time.Time, error) {
	const separator = len(time.DateOnly)
	text = append(make([]byte, 0, len(time.RFC3339Nano)), text...)
	if text[4] == '-' && len(text) > separator && (text[separator] == ' ' || text[separator] == 't') {
		text[separator] = 'T'
	}
	if layout == isoLayout { // Package time parses RFC 3339 several times as fast as other layouts.
		layout, text = time.RFC3339, append(text, 'Z')
	}
	return time.Parse(layout, string(text))
}

// parseZone returns the offset from UTC of a zone such as "Z", " UTC", "+01", " +0100" or "+01:00".
// It accepts a space in place of "+", because a query string decodes "+" as a space. It ignores a
// name after an offset, as in " +0100 CET". A name alone, such as "CST", can mean several zones.
func parseZone(zone []byte) (utcOffset time.Duration, ok bool) {
	if len(zone) > 1 && zone[0] == ' ' && zone[1]-'0' > 9 {
		zone = zone[1:]
	}
	switch string(zone) {
	case "Z", "z", "UTC", "GMT":
		return 0, true
	case "":
		return 0, false
	}
	hours, rest := cutDigits(zone[1:])
	minutes := []byte("00")
	if len(hours) == len("0100") {
		hours, minutes = hours[:2], hours[2:]
	} else if len(rest) > 0 && rest[0] == ':' {
		minutes, rest = cutDigits(rest[1:])
	}
	if len(hours) != 2 || len(minutes) != 2 || string(hours) > "23" || string(minutes) > "59" || len(rest) > 0 && !isZoneName(rest) {
		return 0, false
	}
	utcOffset = twoDigits(hours)*time.Hour + twoDigits(minutes)*time.Minute
	if zone[0] == '-' {
		return -utcOffset, true
	}
	return utcOffset, zone[0] == '+' || zone[0] == ' '
}

// isZoneName reports whether text is a space and at least three capital letters.
func isZoneName(text []byte) bool {
	return len(text) >= len(" UTC") && text[0] == ' ' && !bytes.ContainsFunc(text[1:], func(r rune) bool { return r < 'A' || r > 'Z' })
}

func twoDigits(text []byte) time.Duration { return time.Duration(10*(text[0]-'0') + text[1] - '0') }
