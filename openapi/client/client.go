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
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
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
	urls := make([]string, len(c.URLs))
	for i, raw := range c.URLs {
		u, err := url.Parse(strings.TrimSpace(raw))
		if err != nil || u.Host == "" || u.RawQuery != "" || (u.Scheme != "http" && u.Scheme != "https") {
			return nil, fmt.Errorf("%q is not a broker URL such as http://localhost:8470", raw)
		}
		urls[i] = strings.TrimRight(u.String(), "/")
	}
	return &Client{
		urls:     urls,
		token:    c.Token,
		retryFor: cmp.Or(c.RetryFor, 30*time.Second),
		http:     cmp.Or(c.HTTPClient, http.DefaultClient),
	}, nil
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
