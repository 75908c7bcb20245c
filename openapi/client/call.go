package client

import (
	"bytes"
	"context"
	jsonv1 "encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// replyGrace is how long a broker may take beyond the time for which the
	// request lets it wait. After that it counts as hung.
	replyGrace = 30 * time.Second

	minBackoff = 25 * time.Millisecond
	maxBackoff = time.Second
)

var (
	errCutShort = errors.New("the reply was cut short")

	// decoding takes whatever a stored value may hold.
	decoding = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
)

// request is one call, which may take several attempts.
type request struct {
	method, path   string
	query          params
	contentType    string
	body           []byte
	idempotencyKey string
	endMarker      bool          // asks the broker to mark the end of an NDJSON stream
	idempotent     bool          // by its nature
	hold           time.Duration // how long the broker may wait before it answers
}

func get(path string, query params) request {
	return request{method: http.MethodGet, path: path, query: query}
}

func (r request) repeatable() bool {
	return r.method == http.MethodGet || r.idempotent || r.idempotencyKey != ""
}

// encode leaves the escapes in values as they are, and keeps null, "" and {}.
func encode(document any) ([]byte, error) {
	var body bytes.Buffer
	encoder := jsonv1.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(document)
	return body.Bytes(), err
}

// submit sends a JSON document and decodes the reply.
func submit[Reply any](ctx context.Context, c *Client, method, path string, document any) (Reply, error) {
	body, err := encode(document)
	if err != nil {
		return *new(Reply), err
	}
	return call[Reply](ctx, c, request{method: method, path: path, contentType: "application/json", body: body})
}

// call makes the request and decodes the reply, if it has a body.
func call[Reply any](ctx context.Context, c *Client, r request) (reply Reply, err error) {
	err = c.retry(ctx, r, func(base string) error {
		ctx, cancel := context.WithTimeout(ctx, r.hold+replyGrace)
		defer cancel()
		resp, err := c.open(ctx, base, r)
		if err != nil {
			return err
		}
		defer resp.Body.Close() //nolint:errcheck // only read from
		body, err := io.ReadAll(resp.Body)
		if err != nil {
			return fmt.Errorf("%w: %w", errCutShort, err)
		}
		if _, none := any(reply).(struct{}); none && len(body) == 0 {
			return nil
		}
		var decoded Reply
		switch err := json.Unmarshal(body, &decoded, decoding); {
		case errors.Is(err, io.ErrUnexpectedEOF): // a proxy passed on a broken reply as if it were complete
			return fmt.Errorf("%w: %w", errCutShort, err)
		case err != nil:
			return fmt.Errorf("the reply to %s %s is no broker's: %w", r.method, r.path, err)
		}
		reply = decoded
		return nil
	})
	return reply, err
}

// open makes one attempt at one broker, and returns the response if its status
// is a success. The caller must close the response's body.
func (c *Client) open(ctx context.Context, base string, r request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, base+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = url.Values(r.query).Encode()
	if r.contentType != "" {
		req.Header.Set("Content-Type", r.contentType)
	}
	if r.idempotencyKey != "" {
		req.Header.Set("Idempotency-Key", r.idempotencyKey)
		// The transport would repeat a keyed request unseen, and hide that an
		// attempt may have been written.
		req.GetBody = nil
	}
	if r.endMarker {
		req.Header.Set(endMarkerHeader, "true")
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close() //nolint:errcheck // only read from
		return nil, readError(resp)
	}
	return resp, nil
}

// retry runs attempt until it succeeds or there is no sense in going on.
func (c *Client) retry(ctx context.Context, r request, attempt func(base string) error) error {
	var uncertain bool
	err := c.rotate(ctx, func(base string) (again bool, err error) {
		if err = attempt(base); !unsent(err) {
			c.reached.Store(true)
		}
		if err == nil {
			return false, nil
		}
		uncertain = uncertain || (r.idempotencyKey != "" && mayHaveWritten(err))
		return unsent(err) || (r.repeatable() && passing(err)), err
	})
	if err != nil && uncertain {
		return uncertainError{err}
	}
	return err
}

// rotate tries each URL in turn, with a growing pause after each round. Every
// URL gets one try, however long that takes.
func (c *Client) rotate(ctx context.Context, try func(base string) (again bool, err error)) error {
	var giveUp time.Time
	index, backoff := int(c.current.Load()), minBackoff
	for tries := 1; ; tries++ {
		again, err := try(c.urls[index])
		if !again || ctx.Err() != nil {
			return err
		}
		index = (index + 1) % len(c.urls)
		c.current.Store(int64(index))
		if tries == 1 {
			giveUp = time.Now().Add(c.retryFor)
		}
		switch {
		case tries < len(c.urls):
		case !c.reached.Load():
			return fmt.Errorf("cannot reach a broker: %w", err)
		case time.Now().After(giveUp):
			return err
		case tries%len(c.urls) == 0:
			if !pause(ctx, backoff/2+rand.N(backoff/2)) {
				return err
			}
			backoff = min(2*backoff, maxBackoff)
		}
	}
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
