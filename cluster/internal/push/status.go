package push

import "time"

// LatencyBuckets are the upper bounds of the histogram in a Status, in seconds.
var LatencyBuckets = [...]float64{.005, .025, .1, .25, 1, 2.5, 10, 60}

// Status says how an endpoint has done since its Pusher started. Times are in epoch milliseconds,
// and 0 if there is none.
type Status struct {
	InFlight   int  `json:"in_flight"`
	BackingOff bool `json:"backing_off"`

	LastError     string `json:"last_error"`
	LastErrorAt   int64  `json:"last_error_at"`
	LastSuccessAt int64  `json:"last_success_at"`

	// Requests counts the requests that have ended, by their OutcomeKind.
	Requests [Unsent]int64 `json:"requests"`
	// Replies counts the requests that got a reply. The fields below cover only those.
	Replies int64 `json:"replies"`
	// LatencyMS is a moving average, in which the latest reply has the weight latencyWeight.
	LatencyMS    float64 `json:"latency_ms"`
	TotalSeconds float64 `json:"total_seconds"`
	// RepliesWithin counts the replies that took no longer than each of the LatencyBuckets.
	RepliesWithin [len(LatencyBuckets)]uint64 `json:"replies_within"`
}

const latencyWeight = 0.1

func (s *Status) add(r *result) {
	if s.Requests[r.kind]++; r.kind == Success {
		s.LastSuccessAt = r.ended.UnixMilli()
	} else {
		s.LastError, s.LastErrorAt = r.errorText, r.ended.UnixMilli()
	}
	if r.status == 0 {
		return
	}
	took := r.ended.Sub(r.started)
	s.Replies++
	s.TotalSeconds += took.Seconds()
	// The first replies get a plain average, so that the starting value of 0 has no effect.
	s.LatencyMS += (float64(took)/float64(time.Millisecond) - s.LatencyMS) * max(latencyWeight, 1/float64(s.Replies))
	for i, bound := range LatencyBuckets {
		if took.Seconds() <= bound {
			s.RepliesWithin[i]++
		}
	}
}
