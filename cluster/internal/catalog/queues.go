package catalog

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// The limits of a queue's settings.
const (
	MinLease = time.Second
	MaxLease = 12 * time.Hour
	// MaxBackoff is the longest that a record waits between two attempts.
	MaxBackoff = 168 * time.Hour

	maxAttempts = 1_000_000
	maxInFlight = 1_000_000
)

// QueueSettings are the fields to set on a queue. A nil field is left as it is.
type QueueSettings struct {
	Lease                  *time.Duration
	MaxAttempts            *int
	BackoffMin, BackoffMax *time.Duration
	Ordered                *bool
	Filter                 *string
	MaxInFlight            *int
	Paused                 *bool
	Push                   *webhook.Settings
}

// WithDefaultSettings returns q with the default of every setting that can be changed, other than push.
func WithDefaultSettings(q meta.Queue) meta.Queue {
	q.LeaseMS, q.MaxAttempts, q.BackoffMinMS, q.BackoffMaxMS = 30_000, 20, 1000, 300_000
	q.Filter, q.MaxInFlight, q.Paused = "", 10_000, false
	return q
}

// Apply applies the settings to q and checks the result. It neither compiles the filter nor
// applies the push settings.
func (s QueueSettings) Apply(q meta.Queue) (meta.Queue, error) {
	setMillisIfGiven(&q.LeaseMS, s.Lease)
	setMillisIfGiven(&q.BackoffMinMS, s.BackoffMin)
	setMillisIfGiven(&q.BackoffMaxMS, s.BackoffMax)
	setIfGiven(&q.MaxAttempts, s.MaxAttempts)
	setIfGiven(&q.Ordered, s.Ordered)
	setIfGiven(&q.Filter, s.Filter)
	setIfGiven(&q.MaxInFlight, s.MaxInFlight)
	setIfGiven(&q.Paused, s.Paused)
	if !q.Paused {
		q.PausedReason = ""
	}

	// If only the minimum or only the maximum backoff is given, the other is adjusted so that the
	// minimum does not exceed the maximum.
	if s.BackoffMin != nil && s.BackoffMax == nil {
		q.BackoffMaxMS = max(q.BackoffMaxMS, q.BackoffMinMS)
	} else if s.BackoffMax != nil && s.BackoffMin == nil {
		q.BackoffMinMS = min(q.BackoffMinMS, q.BackoffMaxMS)
	}
	duration := func(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
	switch {
	case q.LeaseMS < MinLease.Milliseconds() || q.LeaseMS > MaxLease.Milliseconds():
		return q, errInvalidSetting("lease must be from 1s to 12h, not %s", duration(q.LeaseMS))
	case q.MaxAttempts < 0 || q.MaxAttempts > maxAttempts:
		return q, errInvalidSetting("max_attempts must be from 1 to %d, or 0 for no limit, not %d", maxAttempts, q.MaxAttempts)
	case q.BackoffMinMS < 0 || q.BackoffMinMS > q.BackoffMaxMS:
		return q, errInvalidSetting("backoff_min must be from 0s to backoff_max, which is %s, not %s", duration(q.BackoffMaxMS), duration(q.BackoffMinMS))
	case q.BackoffMaxMS > MaxBackoff.Milliseconds():
		return q, errInvalidSetting("backoff_min and backoff_max must be at most 168h, not %s", duration(q.BackoffMaxMS))
	case q.MaxInFlight < 1 || q.MaxInFlight > maxInFlight:
		return q, errInvalidSetting("max_in_flight must be from 1 to %d, not %d", maxInFlight, q.MaxInFlight)
	}
	return q, nil
}

func setMillisIfGiven(field *int64, given *time.Duration) {
	if given != nil {
		*field = given.Milliseconds()
	}
}

// LookUpQueue returns the view's records of a topic and of one of its queues.
func (c *Catalog) LookUpQueue(view *meta.View, t Topic, name string) (meta.Topic, meta.Queue, error) {
	topic, err := c.LookUpSameTopic(view, t)
	if err != nil {
		return topic, meta.Queue{}, err
	}
	q, ok := view.Queue(topic.ID, name)
	if ok {
		return topic, q, nil
	}
	if err := CheckName("queue", name); err != nil {
		return topic, q, err
	}
	// A broker that is cut off from etcd may have missed the queue's creation.
	if err := c.CheckConnected(); err != nil {
		return topic, q, err
	}
	return topic, q, apierr.New(apierr.QueueNotFound, "topic %q has no queue %q; create it with PUT /v1/topics/%[1]s/queues/%[2]s", t.Name, name)
}
