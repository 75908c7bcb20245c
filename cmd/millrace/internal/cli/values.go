package cli

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace-mq/millrace/openapi/client"
)

// positiveInt is a flag value for a whole number of at least 1.
type positiveInt int

func (c *positiveInt) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a whole number from 1 to %d", text, math.MaxInt32)
	}
	*c = positiveInt(n)
	return nil
}

// byteSize is a flag value for a number of bytes, with an optional unit such as MiB.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// ParseBytes drops commas, which would read 1,5GiB as 15GiB.
	if err != nil || n > math.MaxInt64 || bytes.ContainsRune(text, ',') {
		return fmt.Errorf("%q is not a size such as 4096, 16MiB or 1.5GB", text)
	}
	*s = byteSize(n)
	return nil
}

// positiveByteSize is a flag value like byteSize, but it rejects 0.
type positiveByteSize int64

func (s *positiveByteSize) UnmarshalText(text []byte) error {
	if err := (*byteSize)(s).UnmarshalText(text); err != nil {
		return err
	}
	if *s == 0 {
		return fmt.Errorf("%q is less than 1 byte", text)
	}
	return nil
}

// positiveDuration is a flag value for a duration above zero.
type positiveDuration time.Duration

func (p *positiveDuration) UnmarshalText(text []byte) error {
	d, err := time.ParseDuration(string(text))
	if err != nil || d <= 0 {
		return fmt.Errorf("%q is not a duration above zero, such as 500ms, 30s or 168h", text)
	}
	*p = positiveDuration(d)
	return nil
}

// absoluteTime is a flag value for a time in RFC 3339 or in milliseconds since the Unix epoch.
type absoluteTime time.Time

func (a *absoluteTime) UnmarshalText(text []byte) error {
	if t, err := time.Parse(time.RFC3339, string(text)); err == nil {
		*a = absoluteTime(t)
	} else if ms, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		*a = absoluteTime(time.UnixMilli(ms))
	} else {
		return fmt.Errorf("%q is not a time such as 2026-01-31T09:00:00Z, or epoch milliseconds", text)
	}
	return nil
}

// absoluteOrRelativeTime is a flag value for a point in time. It accepts RFC 3339, milliseconds
// since the Unix epoch, or a duration such as 15m, which means that long ago.
type absoluteOrRelativeTime time.Time

func (m *absoluteOrRelativeTime) UnmarshalText(text []byte) error {
	if ago, err := time.ParseDuration(string(text)); err == nil && ago > 0 {
		*m = absoluteOrRelativeTime(time.Now().Add(-ago))
	} else if (*absoluteTime)(m).UnmarshalText(text) != nil {
		return fmt.Errorf("%q is not a time such as 2026-01-31T09:00:00Z, epoch milliseconds, or a duration ago such as 15m", text)
	}
	return nil
}

// startOffsetFlag is a flag value for where to begin reading: earliest, latest, an offset,
// or -N for the last N records.
type startOffsetFlag struct {
	client.Start
	absolute bool // true for a plain offset, which applies to a single partition
}

func (s *startOffsetFlag) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 64)
	switch {
	case string(text) == "earliest":
		*s = startOffsetFlag{}
	case string(text) == "latest":
		*s = startOffsetFlag{Start: client.Latest()}
	case err != nil:
		return fmt.Errorf("%q is not an offset, earliest, latest, or -N for the last N", text)
	case text[0] == '-':
		*s = startOffsetFlag{Start: client.Last(-n)}
	default:
		*s = startOffsetFlag{Start: client.At(n), absolute: true}
	}
	return nil
}
