package ingest

import (
	"bytes"
	"time"

	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/internal/timetext"
)

// maxDelay is the longest delay on any topic, even one that keeps records forever.
const maxDelay = 10 * 365 * 24 * time.Hour

// Delivery says when queues may first deliver a record. At most one field is set, and the
// zero value means at once.
//
// A Delivery is stored as the client gave it and never depends on the broker's clock. A
// repeated request therefore encodes to the same bytes, which its Idempotency-Key requires.
type Delivery struct {
	delay     time.Duration // counted from the time of append
	deliverAt int64         // epoch milliseconds
}

// DeliveryFromQuery reads the query parameters delay and deliver_at. If they are
// malformed, q.Err reports it. The caller must also call Check on the result.
func DeliveryFromQuery(q *query.Query) Delivery {
	delay, hasDelay := q.Lookup("delay")
	deliverAt, hasDeliverAt := q.Lookup("deliver_at")
	var d Delivery
	var err error
	switch {
	case hasDelay && hasDeliverAt:
		err = errDelayAndDeliverAt
	case hasDelay:
		d, err = parseDelay([]byte(delay))
	case hasDeliverAt:
		d, err = parseDeliverAt([]byte(deliverAt))
	}
	if err != nil {
		q.Failf("%v", err)
	}
	return d
}

// Check returns an error if d is too far in the future for a topic with the given
// retention, where 0 means forever. The limit is half the retention, which leaves workers
// the other half to process the record before it is removed.
func (d Delivery) Check(retention time.Duration) error {
	subject, wait := "delay is", d.delay
	if d.deliverAt != 0 {
		subject, wait = "deliver_at is in", time.Until(time.UnixMilli(d.deliverAt))
	}
	switch {
	case wait > maxDelay:
		return errInvalid("the delivery time is more than 10 years away, which is the limit for delay and deliver_at")
	case retention > 0 && wait > retention/2:
		// Rounding up keeps the suggested retention long enough.
		wait = (wait + time.Millisecond - 1).Truncate(time.Millisecond)
		return errInvalid("%s %v, which is more than half of the topic's retention of %v; raise the topic's retention to at least %v",
			subject, wait, retention, 2*wait)
	}
	return nil
}

// delayMS returns the delay in milliseconds. It rounds up, so that no record is early.
func (d Delivery) delayMS() int64 { return (d.delay + time.Millisecond - 1).Milliseconds() }

var errDelayAndDeliverAt = errInvalid("give delay or deliver_at, not both")

func parseDelay(text []byte) (Delivery, error) {
	delay, err := timetext.ParseDuration(string(text))
	switch {
	case err != nil && bytes.HasPrefix(text, []byte("-")):
		return Delivery{}, errInvalid("delay must not be negative, as %.40q is", text)
	case err != nil:
		return Delivery{}, errInvalid("delay %v, not %.40q", err, text)
	}
	return Delivery{delay: delay}, nil
}

func parseDeliverAt(text []byte) (Delivery, error) {
	ms, err := timetext.ParseTime(text)
	switch {
	case err != nil:
		return Delivery{}, errInvalid("deliver_at %v", err)
	case ms < 0:
		return Delivery{}, errInvalid("deliver_at must not be negative or before 1970, as %.40q is", text)
	case timetext.LooksLikeSeconds(ms): // An export would hold it as a number, and could not be produced again.
		return Delivery{}, errInvalid("deliver_at %.40q is in 1970, so it looks like epoch seconds that were read as milliseconds", text)
	}
	return Delivery{deliverAt: ms}, nil
}

// useRequestDelivery gives r.record the delivery time of the request's query parameters.
func (r *Request) useRequestDelivery() {
	r.record.DelayMS, r.record.DeliverAt = r.delayMS, r.target.Delivery.deliverAt
}

// setDeliveryFromFields replaces the request's delivery time in r.record with the record's
// own. At least one of the fields delay and deliver_at must be set.
func (r *Request) setDeliveryFromFields(f *recordFields) (err error) {
	var d Delivery
	switch {
	case isPresentAndNotNull(f.delay) && isPresentAndNotNull(f.deliverAt):
		return errDelayAndDeliverAt
	case isPresentAndNotNull(f.delay):
		d, err = parseDelay(r.unquoteIfString(f.delay))
	default:
		d, err = parseDeliverAt(r.unquoteIfString(f.deliverAt))
	}
	if err != nil {
		return err
	}
	r.record.DelayMS, r.record.DeliverAt = d.delayMS(), d.deliverAt
	return d.Check(r.target.Retention)
}
