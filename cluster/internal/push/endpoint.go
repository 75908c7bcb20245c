package push

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
)

const (
	// At most this much of a reply's headers and of its body is read.
	maxReplyHeaderBytes, maxReplyBodyBytes = 32 << 10, 64 << 10
	// idleConnectionTime is how long an unused connection stays open.
	idleConnectionTime = 30 * time.Second
)

// DialFunc opens a connection to host:port, or returns why that is not allowed.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// endpoint sends requests under one revision of a queue's settings. It is safe for concurrent use.
type endpoint struct {
	topic   string
	now     func() time.Time
	queue   meta.Queue
	timeout time.Duration
	// url has no user and no password.
	url      *url.URL
	header   http.Header
	signer   webhook.Signer
	redactor webhook.Redactor
	// transport is used without an http.Client, so no redirect is followed and no error quotes the URL.
	transport *http.Transport
}

func newEndpoint(c Config, q meta.Queue) *endpoint {
	p := q.Push
	e := &endpoint{
		topic: c.Topic, now: c.Now, queue: q, timeout: time.Duration(p.TimeoutMS) * time.Millisecond,
		url: p.ParsedURL(), header: webhook.FixedHeaders(p), signer: webhook.NewSigner(p), redactor: webhook.NewRedactor(p),
	}
	e.url.User = nil
	// With its own dialer and no Proxy, a transport speaks HTTP/1.1 and ignores the proxy variables.
	e.transport = &http.Transport{
		DialContext: c.Dial, TLSHandshakeTimeout: e.timeout, IdleConnTimeout: idleConnectionTime,
		MaxConnsPerHost: p.Concurrency, MaxIdleConnsPerHost: p.Concurrency,
		MaxResponseHeaderBytes: maxReplyHeaderBytes, DisableCompression: true,
	}
	return e
}

// result is what came of one request.
type result struct {
	message
	started, ended time.Time
	kind           OutcomeKind
	// status is 0 if no reply came.
	status     int
	retryAfter time.Duration
	errorText  string
}

// send posts a message, and returns within the endpoint's timeout.
func (e *endpoint) send(ctx context.Context, m message) result {
	r := result{message: m, started: e.now()}
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) }, // The transport may try a second connection.
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	reply, err := e.transport.RoundTrip(e.newRequest(ctx, m, r.started))
	switch {
	case err == nil:
		e.readReply(reply, &r)
		_ = reply.Body.Close() // Only the status decides the outcome.
	case ctx.Err() == nil:
		r.kind, r.errorText = Unavailable, e.redactor.ErrorText("no reply: "+err.Error())
	case connected.Load():
		r.kind, r.errorText = Failure, fmt.Sprintf("no reply within %s", e.timeout)
	default:
		r.kind, r.errorText = Unavailable, fmt.Sprintf("no connection within %s", e.timeout)
	}
	r.ended = e.now()
	return r
}

var jsonType, binaryType = []string{"application/json"}, []string{"application/octet-stream"}

func (e *endpoint) newRequest(ctx context.Context, m message, now time.Time) *http.Request {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	header := http.Header{
		"Content-Type": jsonType, webhook.HeaderID: {m.id}, webhook.HeaderTimestamp: {timestamp},
		webhook.HeaderSignature: {e.signer.Sign(m.id, timestamp, m.body, now)},
	}
	if m.binary {
		header["Content-Type"] = binaryType
	}
	maps.Copy(header, e.header)
	request := http.Request{Method: http.MethodPost, URL: e.url, Header: header, ContentLength: int64(len(m.body))}
	if len(m.body) > 0 {
		// GetBody lets the transport use another connection if an idle one turns out to be closed.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(m.body)), nil }
		request.Body, _ = request.GetBody()
	}
	return request.WithContext(ctx)
}

// readReply fills in a result from the endpoint's reply.
func (e *endpoint) readReply(reply *http.Response, r *result) {
	r.status, r.kind = reply.StatusCode, kindOfStatus(reply.StatusCode)
	// After a switch of protocols the body is the connection itself, on which no timeout applies.
	if reply.StatusCode == http.StatusSwitchingProtocols {
		r.errorText = "101 Switching Protocols"
		return
	}
	body := io.LimitReader(reply.Body, maxReplyBodyBytes)
	if r.kind != Success {
		start, _ := io.ReadAll(io.LimitReader(body, webhook.ErrorInputBytes)) // What arrived before an error is used.
		r.errorText = strings.TrimSpace(fmt.Sprint(r.status, " ", http.StatusText(r.status)))
		if text := e.redactor.ErrorText(string(start)); text != "" {
			r.errorText += ": " + text
		}
		r.retryAfter = parseRetryAfter(reply.Header.Get("Retry-After"), e.now())
	}
	_, _ = io.Copy(io.Discard, body) // A connection is used again only if its reply was read to the end.
}

func kindOfStatus(status int) OutcomeKind {
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return Unavailable
	case http.StatusGone:
		return Gone
	}
	if status/100 == 2 {
		return Success
	}
	return Failure
}

// parseRetryAfter returns the wait that a Retry-After header asks for, or 0 if it asks for none.
func parseRetryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(at.Sub(now), 0)
	}
	return 0
}
