package meta

import (
	"maps"
	"net/url"
	"slices"

	"github.com/millrace-mq/millrace/openapi"
)

// Push holds the settings of a queue that sends its records to a URL. Views share it, so it must
// be copied before it is changed.
//
// The signing secrets, the headers' values and the URL's password are secret. Anything that leaves
// the broker, other than a request to the endpoint, must come from WithoutSecrets.
type Push struct {
	URL string `json:"url"`
	// Secret is empty after a restore, until an operator sets it.
	Secret string `json:"secret,omitzero"`
	// PreviousSecrets lists the secrets that Secret has replaced, newest first.
	PreviousSecrets []PreviousSecret `json:"previous_secrets,omitempty"`
	// Headers is keyed by canonical names.
	Headers map[string]string `json:"headers,omitempty"`
	// Body is openapi.PushBodyRecord or openapi.PushBodyValue.
	Body        string  `json:"body"`
	TimeoutMS   int64   `json:"timeout_ms"`
	Concurrency int     `json:"concurrency"`
	Rate        float64 `json:"rate,omitzero"`
}

// PreviousSecret is a secret that has been replaced, and that signs requests until Expires, which
// is in epoch milliseconds.
type PreviousSecret struct {
	Secret  string `json:"secret"`
	Expires int64  `json:"expires"`
}

// PreviousSecretExpires returns until when the secret that was replaced last signs too. It returns
// nil if that time is over.
func (p Push) PreviousSecretExpires(now int64) *int64 {
	if len(p.PreviousSecrets) == 0 || p.PreviousSecrets[0].Expires <= now {
		return nil
	}
	return new(p.PreviousSecrets[0].Expires)
}

// ParsedURL returns a copy of the URL that the caller may change. It is empty if the URL is not valid.
func (p Push) ParsedURL() *url.URL {
	u, err := url.Parse(p.URL)
	if err != nil {
		return &url.URL{}
	}
	return u
}

// WithoutSecrets returns p without its signing secrets, and with openapi.Redacted in place of the
// URL's password and the headers' values.
func (p Push) WithoutSecrets() Push {
	u, headers := p.ParsedURL(), map[string]string{}
	if _, has := u.User.Password(); has {
		u.User = url.UserPassword(u.User.Username(), openapi.Redacted)
	}
	for name := range p.Headers {
		headers[name] = openapi.Redacted
	}
	p.URL, p.Secret, p.PreviousSecrets, p.Headers = u.String(), "", nil, headers
	return p
}

// MissingSecrets names the settings that an export has left out, and that have not been set since.
func (p Push) MissingSecrets() (names []string) {
	if p.Secret == "" {
		names = append(names, "push.secret")
	}
	if password, _ := p.ParsedURL().User.Password(); password == openapi.Redacted {
		names = append(names, "the password in push.url")
	}
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		if p.Headers[name] == openapi.Redacted {
			names = append(names, "the header "+name)
		}
	}
	return names
}

// forExport returns the queue as an export stores it. A queue that pushes loses its secrets, and
// is paused because it cannot send without them.
func (q Queue) forExport() Queue {
	if q.Push != nil {
		q.Push, q.Paused = new(q.Push.WithoutSecrets()), true
		q.PausedReason = "the queue was restored from an export or a copy of the metadata, which holds no secrets; set them again, and then resume the queue"
	}
	return q
}
