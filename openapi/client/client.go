// Package client is the Go client of Millrace's HTTP API.
//
// Any broker can answer any call, so a Client uses one URL until it fails and then switches to
// the next. Reads, writes of records and the calls of group members and queue workers are safe to
// repeat, so they are retried through restarts and leader changes. Other calls are retried only if
// no connection could be made. Values are passed as JSON text, so numbers keep all their digits.
//
// An error reply from a broker is returned as an *Error. Use apierr.Is to test its code.
package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

// MaxRetryFor is the largest value of Config.RetryFor. It is well below the ten minutes for
// which a partition remembers an idempotency key by default, so a retry cannot store records
// twice. For a topic with a shorter idempotency_window, keep RetryFor well below that.
const MaxRetryFor = 5 * time.Minute

// Config describes a Client. Only URLs is required.
type Config struct {
	// URLs are brokers of one cluster, such as "http://localhost:8470".
	URLs []string
	// Token is sent as a bearer token.
	Token string
	// RootCAs are the certificate authorities that are trusted for https URLs. The default is
	// the system's. If you set HTTPClient, set them in its transport instead.
	RootCAs *x509.CertPool
	// RetryFor is how long a call is retried after its first failure, at most MaxRetryFor. The
	// default is 30 s, and a negative value tries each URL once. If the Client has never
	// connected, a call fails as soon as every URL has refused the connection, because the
	// URLs are then probably wrong.
	RetryFor time.Duration
	// HTTPClient defaults to http.DefaultClient. If it has a Timeout, that also ends streams.
	HTTPClient *http.Client
}

// Client calls one cluster. It is safe for concurrent use.
type Client struct {
	urls     []string
	token    string
	retryFor time.Duration
	http     *http.Client

	current      atomic.Int64 // the index in urls of the broker that calls try first
	hasConnected atomic.Bool  // whether any URL has ever accepted a connection
}

// New validates the configuration and returns a Client. It does not connect to a broker.
func New(c Config) (*Client, error) {
	if len(c.URLs) == 0 {
		return nil, errors.New("no broker URL given")
	}
	if c.RetryFor > MaxRetryFor {
		return nil, fmt.Errorf("retrying for %v could store records twice; the limit is %v", c.RetryFor, MaxRetryFor)
	}
	if c.Token = strings.TrimSpace(c.Token); strings.ContainsFunc(c.Token, unicode.IsControl) {
		return nil, errors.New("the token has a line break or another control character inside it")
	}
	if c.RootCAs != nil {
		if c.HTTPClient != nil {
			return nil, errors.New("RootCAs has no effect on an HTTPClient; set them in its transport")
		}
		transport := http.DefaultTransport.(*http.Transport).Clone()
		transport.TLSClientConfig = &tls.Config{RootCAs: c.RootCAs}
		c.HTTPClient = &http.Client{Transport: transport}
	}
	urls := make([]string, len(c.URLs))
	for i, raw := range c.URLs {
		var err error
		if urls[i], err = parseBrokerURL(raw); err != nil {
			return nil, err
		}
	}
	return &Client{
		urls:     urls,
		token:    c.Token,
		retryFor: cmp.Or(c.RetryFor, 30*time.Second),
		http:     cmp.Or(c.HTTPClient, http.DefaultClient),
	}, nil
}

// parseBrokerURL validates a broker's URL and removes any trailing slash. Its errors do not quote a
// URL that may contain a secret.
func parseBrokerURL(raw string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err == nil && u.Host != "" && u.RawQuery == "" && (u.Scheme == "http" || u.Scheme == "https") {
		// A user name without a password is refused. It may be a token, and net/http hides
		// only passwords in its errors.
		if _, hasPassword := u.User.Password(); hasPassword || u.User == nil {
			return strings.TrimRight(u.String(), "/"), nil
		}
	}
	if strings.ContainsAny(raw, "@?") {
		return "", errors.New("a URL with a query, or with credentials other than USER:PASSWORD@, is not a broker URL such as http://localhost:8470")
	}
	return "", fmt.Errorf("%q is not a broker URL such as http://localhost:8470", raw)
}

func topicPath(topic string) string {
	return "/v1/topics/" + url.PathEscape(topic)
}

func partitionPath(topic string, partition int) string {
	return fmt.Sprintf("%s/partitions/%d", topicPath(topic), partition)
}

// queryParams holds the query parameters of a request's URL.
type queryParams url.Values

// setNonZero sets a parameter unless value is zero, in which case the broker uses its default.
func setNonZero[T comparable](p queryParams, name string, value T) {
	var zero T
	if value != zero {
		p[name] = []string{fmt.Sprint(value)}
	}
}

// setOptional sets a parameter unless value is nil. Use it when zero is a meaningful value.
func setOptional[T any](p queryParams, name string, value *T) {
	if value != nil {
		p[name] = []string{fmt.Sprint(*value)}
	}
}
