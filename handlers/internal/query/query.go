// Package query reads a request's query parameters and rejects unknown ones. A handler first
// calls a getter for each parameter that its route accepts, and then calls Err. Err reports
// any parameter that no getter read, or else the first malformed one.
package query

import (
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Query holds the parameters that no getter has read yet. A getter returns its fallback
// argument if the parameter is absent or malformed.
type Query struct {
	unread     url.Values
	knownNames []string
	err        error
}

// Parse reads a URL's raw query.
func Parse(raw string) Query {
	var q Query
	if raw == "" {
		return q
	}
	var err error
	if q.unread, err = url.ParseQuery(raw); err != nil {
		q.Failf("the query string is malformed: %v", err)
	}
	return q
}

// Failf records an error for Err to return. Only the first error is kept.
func (q *Query) Failf(format string, args ...any) {
	if q.err == nil {
		q.err = apierr.New(apierr.InvalidRequest, format, args...)
	}
}

// Err returns an error if a parameter is unknown or malformed. Call it after all the getters.
func (q *Query) Err() error {
	if len(q.unread) == 0 {
		return q.err
	}
	known := "none"
	if len(q.knownNames) > 0 {
		known = strings.Join(q.knownNames, ", ")
	}
	return apierr.New(apierr.InvalidRequest, "unknown query parameter %.60q; this route takes %s",
		slices.Min(slices.Collect(maps.Keys(q.unread))), known)
}

// Lookup returns a parameter's text, and whether it was given.
func (q *Query) Lookup(name string) (string, bool) {
	if len(q.unread) == 0 {
		return "", false
	}
	q.knownNames = append(q.knownNames, name)
	values, given := q.unread[name]
	if !given {
		return "", false
	}
	delete(q.unread, name)
	if len(values) > 1 {
		q.Failf("query parameter %s is given %d times", name, len(values))
	}
	return values[0], true
}

// String returns a parameter's text, or "" if it is absent.
func (q *Query) String(name string) string {
	text, _ := q.Lookup(name)
	return text
}

// OneOf returns a parameter that must be one of choices. It returns "" if the parameter is
// absent or invalid.
func (q *Query) OneOf(name string, choices ...string) string {
	text, given := q.Lookup(name)
	if given && !slices.Contains(choices, text) {
		q.Failf("%s must be one of %s, not %.40q", name, strings.Join(choices, ", "), text)
		return ""
	}
	return text
}

// Bool returns a parameter that is true or false.
func (q *Query) Bool(name string, fallback bool) bool {
	text, given := q.Lookup(name)
	if !given {
		return fallback
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		q.Failf("%s must be true or false, not %.40q", name, text)
		return fallback
	}
	return value
}

// Int returns a parameter that must be a whole number from lowest to highest, inclusive.
func (q *Query) Int(name string, fallback, lowest, highest int64) int64 {
	text, given := q.Lookup(name)
	if !given {
		return fallback
	}
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil && lowest <= n && n <= highest:
		return n
	case highest == math.MaxInt64:
		q.Failf("%s must be a whole number of at least %d, not %.40q", name, lowest, text)
	default:
		q.Failf("%s must be a whole number from %d to %d, not %.40q", name, lowest, highest, text)
	}
	return fallback
}

// Duration returns a parameter that must be a duration from lowest to highest, inclusive.
func (q *Query) Duration(name string, fallback, lowest, highest time.Duration) time.Duration {
	text, given := q.Lookup(name)
	if !given {
		return fallback
	}
	d, err := timetext.ParseDuration(text)
	switch {
	case err != nil:
		q.Failf("%s %v, not %.40q", name, err, text)
	case d < lowest || d > highest:
		q.Failf("%s must be from %s to %gs, not %.40q", name, lowest, highest.Seconds(), text)
	default:
		return d
	}
	return fallback
}

// Time returns a parameter that must be a time, in epoch milliseconds.
func (q *Query) Time(name string, fallback int64) int64 {
	text, given := q.Lookup(name)
	if !given {
		return fallback
	}
	ms, err := timetext.ParseTime([]byte(text))
	if err != nil {
		q.Failf("%s %v", name, err)
		return fallback
	}
	return ms
}
