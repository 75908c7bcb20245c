package openapi

// These are the values of the "body" setting of push.
const (
	PushBodyRecord = "record"
	PushBodyValue  = "value"
)

// Redacted stands for a URL's password and for each header's value in the description of a queue.
// Sending it back keeps the stored text, as long as the URL's scheme, host and port stay the same.
const Redacted = "REDACTED"

// PushSettings makes a queue send its records to a URL. A PUT gives the fields that are left out
// their defaults, and a PATCH leaves them as they are. Both keep the secret if it is left out. The
// zero value, which is {} in JSON, turns push off.
type PushSettings struct {
	// The http or https URL to which each record is posted. The broker's --push-allow must cover it.
	// A user and password in it are sent as basic authentication. The password REDACTED keeps the stored one.
	URL string `json:"url,omitempty" example:"https://example.com/hooks/orders"`
	// The key that signs the requests: whsec_ and 24 to 64 bytes in base64. After a change, the
	// previous secret signs too for 24h. Default: the broker makes one, and shows it once.
	Secret string `json:"secret,omitempty"`
	// Headers to send with each request, at most 32. They replace all stored ones. The value REDACTED keeps a header's stored value.
	Headers map[string]string `json:"headers,omitzero" binding:"optional"`
	// With "record", the body is the record as a fetch gives it, with "topic" and "attempt".
	// With "value", it is the value alone, as JSON or as its bytes. Default: "record".
	Body string `json:"body,omitempty" validate:"omitempty,oneof=record value" example:"record"`
	// How long the endpoint has for each request, from 1s to 15m. It takes the place of the queue's lease. Default: 15s.
	Timeout *string `json:"timeout,omitzero" binding:"optional" example:"15s"`
	// The largest number of requests at once, up to 1,024. Default: 16.
	Concurrency *int `json:"concurrency,omitzero" binding:"optional" example:"16"`
	// The largest number of requests a second, which may be a fraction. 0 means no limit. Default: 0.
	Rate *float64 `json:"rate,omitzero" binding:"optional" example:"0"`
}

// Push holds the push settings of a queue, without its secrets.
type Push struct {
	// The endpoint. If it has a password, REDACTED stands in its place.
	URL string `json:"url" example:"https://example.com/hooks/orders"`
	// Present only in the reply to the request for which the broker made the secret.
	Secret string `json:"secret,omitempty"`
	// The names of the headers that are sent with each request. Every value is REDACTED.
	Headers     map[string]string `json:"headers,omitempty"`
	Body        string            `json:"body" example:"record"`
	Timeout     string            `json:"timeout" example:"15s"`
	Concurrency int               `json:"concurrency"`
	Rate        float64           `json:"rate"`
}

// PushStatus says how a queue's endpoint is doing. Except for previous_secret_expires, it covers
// the time since the queue's present owner took over.
type PushStatus struct {
	// The number of requests that await their replies.
	InFlight int `json:"in_flight"`
	// Why the latest failed request failed; null if none has. It stays after later successes.
	LastError *string `json:"last_error" extensions:"x-nullable"`
	// When that request ended, in epoch milliseconds.
	LastErrorAt *int64 `json:"last_error_at" format:"int64" extensions:"x-nullable"`
	// When the endpoint last answered with a 2xx, in epoch milliseconds; null if it has not.
	LastSuccessAt *int64 `json:"last_success_at" format:"int64" extensions:"x-nullable"`
	// A moving average of the time that the endpoint took for its latest replies, in milliseconds; null before the first.
	LatencyMS *float64 `json:"latency_ms" extensions:"x-nullable"`
	// Until when the previous secret signs too, in epoch milliseconds; null if only the present one signs.
	PreviousSecretExpires *int64 `json:"previous_secret_expires" format:"int64" extensions:"x-nullable"`
}

// PushSecret is a secret that the broker has just made. It is not shown again.
type PushSecret struct {
	Secret string `json:"secret"`
	// Until when the previous secret signs too, in epoch milliseconds; null if there was none.
	PreviousSecretExpires *int64 `json:"previous_secret_expires" format:"int64" extensions:"x-nullable"`
}
