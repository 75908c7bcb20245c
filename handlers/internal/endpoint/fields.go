package endpoint

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// These describe the values that a field accepts, for use in error messages.
const (
	durationForm  = timetext.DurationForm
	retentionForm = `"forever" or a duration above zero with a unit of ms, s, m, h or d, such as "168h" or "7d"`
	originForm    = `"earliest", "latest", epoch milliseconds, or RFC 3339 such as "2026-01-02T15:04:05Z"`
	offsetsForm   = `an object from partition numbers to offsets, such as {"0":5}`
)

// LimitField returns the value of an optional field whose maximum depends on the server's
// configuration. If the field is absent it returns fallback, capped at highest. The field's
// minimum is left to its validate tag.
func LimitField[N int | int64](name string, given *N, fallback, highest N) (N, error) {
	switch {
	case given == nil:
		return min(fallback, highest), nil
	case *given > highest:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be a whole number from 1 to %d, not %d", name, highest, *given)
	}
	return *given, nil
}

// DurationField parses a field that holds a duration from lowest to highest. It returns 0 if
// the field is absent.
func DurationField(name, text string, lowest, highest time.Duration) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	return parseDuration(name, text, lowest, highest)
}

// OptionalDuration is like DurationField, for a field in which 0 differs from an absent value.
// It returns nil if text is nil.
func OptionalDuration(name string, text *string, lowest, highest time.Duration) (*time.Duration, error) {
	if text == nil {
		return nil, nil
	}
	d, err := parseDuration(name, *text, lowest, highest)
	return &d, err
}

func parseDuration(name, text string, lowest, highest time.Duration) (time.Duration, error) {
	d, err := timetext.ParseDuration(text)
	switch {
	case err != nil:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be %s, not %.40q", name, durationForm, text)
	case d < lowest || d > highest:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be from %s to %s, not %.40q", name, lowest, formatDurationLimit(highest), text)
	}
	return d, nil
}

// formatDurationLimit formats a duration for an error message. It writes up to an hour in seconds,
// as the broker's flags do.
func formatDurationLimit(d time.Duration) string {
	if d > time.Hour {
		return timetext.FormatDuration(d)
	}
	return fmt.Sprintf("%gs", d.Seconds())
}

const maxIdempotencyKeyBytes = 256

// IdempotencyKey returns the request's Idempotency-Key, or "" if it has none. A malformed
// header is reported through q.
func IdempotencyKey(r *http.Request, q *query.Query) string {
	return IdempotencyKeyIn(r, q, "Idempotency-Key")
}

// IdempotencyKeyIn is like IdempotencyKey for another header, whose name must be in canonical form.
func IdempotencyKeyIn(r *http.Request, q *query.Query, header string) string {
	keys := r.Header[header]
	if keys == nil {
		return ""
	}
	if len(keys) > 1 || keys[0] == "" || len(keys[0]) > maxIdempotencyKeyBytes {
		q.Failf("give one %.60s of 1 to %d bytes", header, maxIdempotencyKeyBytes)
	}
	return keys[0]
}

// OriginField parses a field that says where in a topic to start: "earliest", "latest" or a
// time.
func OriginField(name string, origin openapi.Origin) (cluster.Origin, error) {
	switch origin {
	case openapi.Earliest:
		return cluster.OriginEarliest, nil
	case openapi.Latest:
		return cluster.OriginLatest, nil
	}
	ms, err := timetext.ParseTime([]byte(origin))
	if errors.Is(err, timetext.ErrNotATime) {
		return 0, apierr.New(apierr.InvalidRequest, "%s must be %s, not %.40q", name, originForm, origin)
	} else if err != nil {
		return 0, apierr.New(apierr.InvalidRequest, "%s %v", name, err)
	}
	return cluster.Origin(ms), nil
}

// CheckOffsets returns an error if offsets names a partition that the topic does not have.
// Negative numbers are left to the field's validate tag.
func CheckOffsets(t cluster.Topic, offsets map[int]int64) error {
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		if err := CheckPartition(t, int64(p)); err != nil {
			return err
		}
	}
	return nil
}

// RetentionField parses a retention, and returns 0 for "forever".
func RetentionField(text string) (time.Duration, error) {
	retention, _ := timetext.ParseDuration(text) // Text that is not a duration gives 0.
	if retention == 0 && text != openapi.RetainForever {
		return 0, apierr.New(apierr.InvalidRequest, "retention must be %s, not %.40q", retentionForm, text)
	}
	return retention, nil
}
