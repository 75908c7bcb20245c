// Package client is the Go client of Millrace's HTTP API.
//
// Any broker answers any call, so a Client stays with one URL until it fails
// and then goes on to the next. Calls that are safe to repeat, which are reads,
// every produce and a group member's calls, are retried through restarts and
// leader changes. Other calls move on only from a broker that could not be
// connected to. Values pass through as JSON text, so numbers keep their digits.
//
// A refusal by a broker is an *Error, and apierr.Is tests its code.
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

// MaxRetryFor keeps a produce's retries well inside the ten minutes for which
// a partition remembers its idempotency key.
const MaxRetryFor = 5 * time.Minute

// Config describes a Client. Only URLs is required.
type Config struct {
	// URLs are brokers of one cluster, such as "http://localhost:8470".
	URLs []string
	// Token is sent as a bearer token.
	Token string
	// RootCAs vouch for brokers at https URLs. Default: the system's. With an
	// HTTPClient of your own, set them in its transport instead.
	RootCAs *x509.CertPool
	// RetryFor is how long a call goes on trying after its first failure, at
	// most MaxRetryFor. Default 30 s; negative tries each URL once. Until the
	// Client has connected once, a call ends as soon as every URL has
	// refused the connection, since the URLs are then most likely wrong.
	RetryFor time.Duration
	// HTTPClient defaults to http.DefaultClient. Its Timeout, if it has one,
	// cuts streams short too.
	HTTPClient *http.Client
}

// Client calls one cluster. It is safe for concurrent use.
type Client struct {
	urls     []string
	token    string
	retryFor time.Duration
	http     *http.Client

	current atomic.Int64 // index into urls
	reached atomic.Bool  // some URL has taken a connection
}

// New checks the configuration. It opens no connection.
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
		if urls[i], err = baseURL(raw); err != nil {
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

// baseURL checks a broker's URL. Its errors quote none that may hold a secret.
func baseURL(raw string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err == nil && u.Host != "" && u.RawQuery == "" && (u.Scheme == "http" || u.Scheme == "https") {
		// net/http keeps a password out of its errors, but not a user name.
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

// params are query parameters.
type params url.Values

// setNonZero adds a parameter, unless the zero value leaves it to the broker.
func setNonZero[T comparable](p params, name string, value T) {
	var zero T
	if value != zero {
		p[name] = []string{fmt.Sprint(value)}
	}
}

// setOptional adds a parameter whose zero value has a meaning of its own.
func setOptional[T any](p params, name string, value *T) {
	if value != nil {
		p[name] = []string{fmt.Sprint(*value)}
	}
}
