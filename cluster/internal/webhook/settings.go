// Package webhook has the parts of push that need no network: its settings and their checks, the
// ids and signatures of Standard Webhooks, and the hiding of secrets in errors.
package webhook

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/allowlist"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// MinTimeout and MaxTimeout are the limits of a request's timeout.
const (
	MinTimeout = time.Second
	MaxTimeout = 15 * time.Minute
)

const (
	maxURLBytes      = 2048
	maxConcurrency   = 1024
	minRate, maxRate = 0.001, 1_000_000
)

// Settings are the fields to set on a queue's push. A field that is nil or empty is left as it is,
// and the zero Settings turn push off.
type Settings struct {
	URL, Secret string
	// Headers replaces all the headers, unless it is nil.
	Headers     map[string]string
	Body        string
	Timeout     *time.Duration
	Concurrency *int
	Rate        *float64
	// FirstSecret is the secret that a queue gets if it does not push yet and Secret is empty. A
	// caller makes it with NewSecret, so that it knows the secret and can show it once. If it is
	// empty too, the queue gets a secret that nobody knows.
	FirstSecret string
}

func (s Settings) turnsPushOff() bool {
	return s.URL+s.Secret+s.Body == "" && s.Headers == nil && s.Timeout == nil && s.Concurrency == nil && s.Rate == nil
}

// WithDefaults returns s with defaults for the fields that it leaves out, other than the secret.
func (s Settings) WithDefaults() Settings {
	if s.turnsPushOff() {
		return s
	}
	if s.Headers == nil {
		s.Headers = map[string]string{}
	}
	s.Body, s.Timeout = cmp.Or(s.Body, openapi.PushBodyRecord), cmp.Or(s.Timeout, new(15*time.Second))
	s.Concurrency, s.Rate = cmp.Or(s.Concurrency, new(16)), cmp.Or(s.Rate, new(0.0))
	return s
}

// Apply returns the result of applying the settings to stored, which is nil if the queue does not
// push yet. The result is nil if push is turned off. No error quotes a secret.
func (s Settings) Apply(stored *meta.Push, now time.Time) (*meta.Push, error) {
	if s.turnsPushOff() {
		return nil, nil
	}
	if stored == nil {
		s, stored = s.WithDefaults(), &meta.Push{Secret: cmp.Or(s.Secret, s.FirstSecret, NewSecret())}
	}
	p, shown := *stored, stored.WithoutSecrets()
	p.URL, p.Body = cmp.Or(s.URL, shown.URL), cmp.Or(s.Body, p.Body)
	p.Concurrency, p.Rate = *cmp.Or(s.Concurrency, &p.Concurrency), *cmp.Or(s.Rate, &p.Rate)
	if s.Timeout != nil {
		p.TimeoutMS = s.Timeout.Milliseconds()
	}
	if s.Headers == nil {
		s.Headers = shown.Headers
	}
	var err error
	if p.Headers, err = canonicalHeaders(s.Headers); err != nil {
		return nil, err
	}
	if err := checkURL(p.URL); err != nil {
		return nil, err
	}
	if err := keepRedacted(&p, stored); err != nil {
		return nil, err
	}
	replaceSecret(&p, cmp.Or(s.Secret, p.Secret), now)
	return &p, Check(p)
}

// keepRedacted puts the stored password and header values where p has openapi.Redacted. It refuses
// to do so for another server. Otherwise a change of the URL would send them to whoever runs that
// server, although they can never be read.
func keepRedacted(p, stored *meta.Push) error {
	u, before := p.ParsedURL(), stored.ParsedURL()
	sameServer := sameOrigin(u, before)
	check := func(what string, exists bool) error {
		switch {
		case !exists:
			return errInvalid("%s is %s, but the queue has no such value to keep; give the value itself", what, openapi.Redacted)
		case !sameServer:
			return errInvalid("push.url has another scheme, host or port, so %s is not kept; give it again, or remove it", what)
		}
		return nil
	}
	if password, _ := u.User.Password(); password == openapi.Redacted {
		kept, exists := before.User.Password()
		if err := check("the password in push.url", exists); err != nil {
			return err
		}
		u.User = url.UserPassword(u.User.Username(), kept)
	}
	p.URL = u.String()
	for name, value := range p.Headers {
		if kept, exists := stored.Headers[name]; value == openapi.Redacted {
			if err := check("the header "+name+" in push.headers", exists); err != nil {
				return err
			}
			p.Headers[name] = kept
		}
	}
	return nil
}

func sameOrigin(a, b *url.URL) bool {
	targetA, errA := allowlist.TargetOf(a)
	targetB, errB := allowlist.TargetOf(b)
	return errA == nil && errB == nil && a.Scheme == b.Scheme && targetA == targetB
}

// Check returns an error unless p is valid. It allows the secrets to be missing, as they are in an export.
func Check(p meta.Push) error {
	timeout := time.Duration(p.TimeoutMS) * time.Millisecond
	switch {
	case !slices.Contains([]string{openapi.PushBodyRecord, openapi.PushBodyValue}, p.Body):
		return errInvalid(`push.body must be "record" or "value", not %.40q`, p.Body)
	case p.TimeoutMS < MinTimeout.Milliseconds() || p.TimeoutMS > MaxTimeout.Milliseconds():
		return errInvalid("push.timeout must be from 1s to 15m, not %s", timeout)
	case p.Concurrency < 1 || p.Concurrency > maxConcurrency:
		return errInvalid("push.concurrency must be from 1 to %d, not %d", maxConcurrency, p.Concurrency)
	case p.Rate != 0 && (p.Rate < minRate || p.Rate > maxRate):
		return errInvalid("push.rate must be from %v to %d, or 0 for no limit, not %v", minRate, maxRate, p.Rate)
	}
	return cmp.Or(checkURL(p.URL), checkHeaders(p), checkSecrets(p))
}

// checkURL never quotes the URL. In one that is malformed, any part may be the password.
func checkURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case text == "":
		return errInvalid(`push.url is required; to turn push off, send "push":{}`)
	case len(text) > maxURLBytes:
		return errInvalid("push.url must be at most %d bytes long, not %d", maxURLBytes, len(text))
	case err != nil || strings.ContainsAny(text, " #"):
		return errInvalid("push.url must be a URL such as https://example.com/hook, with no space and no #; percent-encode special characters in a password")
	}
	if _, err := allowlist.TargetOf(u); err != nil {
		return errInvalid("push.url is not valid: %v", err)
	}
	return nil
}

func errInvalid(format string, args ...any) error {
	return apierr.New(apierr.InvalidRequest, format, args...)
}
