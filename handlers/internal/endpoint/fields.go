package endpoint

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// These describe the values that a field accepts, for use in error messages.
const (
	durationForm  = `a duration with a unit of ms, s, m or h, such as "30s"`
	retentionForm = `"forever" or a duration above zero with a unit of ms, s, m or h, such as "168h"`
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
	d, err := timetext.Duration(text)
	switch {
	case err != nil:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be %s, not %.40q", name, durationForm, text)
	case d < lowest || d > highest:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be from %s to %gs, not %.40q", name, lowest, highest.Seconds(), text)
	}
	return d, nil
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
	ms, err := timetext.Millis([]byte(origin))
	if err != nil {
		return 0, apierr.New(apierr.InvalidRequest, "%s must be %s, not %.40q", name, originForm, origin)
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
	retention, _ := timetext.Duration(text) // Text that is not a duration gives 0.
	if retention == 0 && text != openapi.RetainForever {
		return 0, apierr.New(apierr.InvalidRequest, "retention must be %s, not %.40q", retentionForm, text)
	}
	return retention, nil
}

// ResetOf checks a request to move a consumer's offsets in the topic. The
// request must give either a place for all partitions or offsets by partition.
func ResetOf(t cluster.Topic, request openapi.ResetRequest) (reset cluster.Reset, err error) {
	reset.DryRun = request.DryRun
	switch {
	case (request.To == "") == (len(request.Offsets) == 0):
		err = apierr.New(apierr.InvalidRequest, `give either to, as in {"to":"earliest"}, or offsets, as in {"offsets":{"0":5}}`)
	case request.To == "":
		reset.Offsets, err = request.Offsets, CheckOffsets(t, request.Offsets)
	default:
		reset.To, err = OriginField("to", request.To)
	}
	return reset, err
}
