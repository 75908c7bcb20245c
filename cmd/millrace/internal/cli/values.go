package cli

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding"

	"github.com/millrace-mq/millrace/internal/textenc"
	"github.com/millrace-mq/millrace/internal/timetext"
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
	d, err := timetext.ParseDuration(string(text))
	if err != nil || d <= 0 {
		return fmt.Errorf("%q is not a duration above zero, such as 500ms, 30s or 7d", text)
	}
	*p = positiveDuration(d)
	return nil
}

// charsetFlag is a flag value for the encoding of text.
type charsetFlag struct {
	charset encoding.Encoding // nil for UTF-8
}

func (c *charsetFlag) UnmarshalText(text []byte) (err error) {
	c.charset, err = textenc.Charset(string(text))
	return err
}

// absoluteTime is a flag value for a time, in the forms that the API accepts.
type absoluteTime time.Time

func (a *absoluteTime) UnmarshalText(text []byte) error {
	t, err := parseTimeFlag(text, "a time such as 2026-01-31T09:00:00Z, or epoch milliseconds")
	*a = absoluteTime(t)
	return err
}

// absoluteOrRelativeTime is like absoluteTime, but it also accepts a duration such as 15m, which
// means that long ago.
type absoluteOrRelativeTime time.Time

const absoluteOrRelativeForms = "a time such as 2026-01-31T09:00:00Z, epoch milliseconds, or a duration ago such as 15m"

func (m *absoluteOrRelativeTime) UnmarshalText(text []byte) error {
	t, err := parseTimeOrDurationAgo(text, absoluteOrRelativeForms)
	*m = absoluteOrRelativeTime(t)
	return err
}

// parseTimeFlag parses a time. forms lists what the flag accepts, for the error message.
func parseTimeFlag(text []byte, forms string) (time.Time, error) {
	ms, err := timetext.ParseTime(text)
	if errors.Is(err, timetext.ErrNotATime) {
		err = fmt.Errorf("%q is not %s", text, forms)
	}
	return time.UnixMilli(ms), err
}

func parseTimeOrDurationAgo(text []byte, forms string) (time.Time, error) {
	if ago, err := timetext.ParseDuration(string(text)); err == nil && ago > 0 {
		return time.Now().Add(-ago), nil
	}
	return parseTimeFlag(text, forms)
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
