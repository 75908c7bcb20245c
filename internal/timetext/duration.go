package timetext

import (
	"errors"
	"math"
	"strings"
	"time"
)

// DurationForm describes what ParseDuration accepts, for use in messages.
const DurationForm = `a duration with a unit of ms, s, m, h or d, such as "500ms", "30s" or "7d"`

var errDuration = errors.New("must be " + DurationForm)

// ParseDuration parses a Go duration such as "1h30m", which may start with a number of days, as in
// "7d" or "1d12h". A day is 24 hours. It rejects negative durations and a bare "0".
func ParseDuration(text string) (time.Duration, error) {
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		return parseGoDuration(text)
	}
	daysAsHours, err := parseGoDuration(days + "h")
	var extra time.Duration
	if err == nil && rest != "" {
		extra, err = parseGoDuration(rest)
	}
	if err != nil || strings.Trim(days, "0123456789.") != "" || strings.ContainsAny(rest, "+-") || daysAsHours > (math.MaxInt64-extra)/24 {
		return 0, errDuration
	}
	return 24*daysAsHours + extra, nil
}

func parseGoDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || text[len(text)-1] == '0' {
		return 0, errDuration
	}
	return d, nil
}

// FormatDuration formats a duration without trailing zero units: a week is "168h", not "168h0m0s".
// It does not use days, so that clients can parse the result with time.ParseDuration.
func FormatDuration(d time.Duration) string {
	switch {
	case d == 0 || d%time.Minute != 0:
		return d.String()
	case d%time.Hour == 0:
		return strings.TrimSuffix(d.String(), "0m0s")
	}
	return strings.TrimSuffix(d.String(), "0s")
}
