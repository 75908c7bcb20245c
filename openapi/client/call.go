package client

import (
	"bytes"
	"cmp"
	"context"
	jsonv1 "encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// replyTimeoutMargin is added to the time for which a request allows the broker to wait.
// An attempt times out if the reply takes longer than the sum.
const replyTimeoutMargin = 30 * time.Second

var (
	errTruncatedReply = errors.New("the reply was cut short")

	// decodeOptions accept duplicate names and invalid Unicode, which stored values may
	// contain.
	decodeOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
)

// request describes one API call, which may take several attempts.
type request struct {
	method, path   string
	query          queryParams
	contentType    string
	body           []byte
	header         http.Header // further headers, which cannot replace the Client's own
	idempotencyKey string
	ifMatch        string
	ifNoneMatch    string
	endMarker      bool          // asks the broker to mark the end of an NDJSON stream
	idempotent     bool          // safe to repeat even without an idempotency key
	brokerWait     time.Duration // how long the broker may wait before it answers
	replyTimeout   time.Duration // the time allowed for a reply beyond brokerWait; 0 means replyTimeoutMargin
}

func newGetRequest(path string, query queryParams) request {
	return request{method: http.MethodGet, path: path, query: query}
}

func (r request) safeToRetry() bool {
	return r.method == http.MethodGet || r.idempotent || r.idempotencyKey != ""
}

// isProduce reports whether the request stores records. Only such a request depends on its
// idempotency key to be safe to repeat.
func (r request) isProduce() bool { return r.idempotencyKey != "" && !r.idempotent }

// encodeJSON returns the JSON of document. It uses encoding/json without HTML escaping, which
// leaves the escapes in raw values unchanged and does not omit the values null, "" and {}.
func encodeJSON(document any) ([]byte, error) {
	var body bytes.Buffer
	encoder := jsonv1.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(document)
	return body.Bytes(), err
}

// sendJSON sends a JSON document and decodes the reply.
func sendJSON[Reply any](ctx context.Context, c *Client, method, path string, document any) (Reply, error) {
	return callJSON[Reply](ctx, c, request{method: method, path: path}, document)
}

// callJSON is like call, with document as the request's body.
func callJSON[Reply any](ctx context.Context, c *Client, r request, document any) (reply Reply, err error) {
	r.contentType = "application/json"
	if r.body, err = encodeJSON(document); err != nil {
		return reply, err
	}
	return call[Reply](ctx, c, r)
}

// call makes the request and decodes the reply, if it has a body.
func call[Reply any](ctx context.Context, c *Client, r request) (Reply, error) {
	reply, _, err := callWithHeader[Reply](ctx, c, r)
	return reply, err
}

// callWithHeader is like call, and also returns the reply's header, which is nil after an error.
func callWithHeader[Reply any](ctx context.Context, c *Client, r request) (reply Reply, header http.Header, err error) {
	err = c.retry(ctx, r, func(base string) error {
		ctx, cancel := context.WithTimeout(ctx, r.brokerWait+cmp.Or(r.replyTimeout, replyTimeoutMargin))
		defer cancel()
		resp, err := c.sendOnce(ctx, base, r)
		if err != nil {
			return err
		}
		defer resp.Body.Close() //nolint:errcheck // a failed close cannot lose data that was only read
		body, err := io.ReadAll(resp.Body)
		if err != nil {
			return fmt.Errorf("%w: %w", errTruncatedReply, err)
		}
		if _, none := any(reply).(struct{}); none && len(body) == 0 {
			header = resp.Header
			return nil
		}
		var decoded Reply
		switch err := json.Unmarshal(body, &decoded, decodeOptions); {
		case errors.Is(err, io.ErrUnexpectedEOF): // a proxy passed on a broken reply as if it were complete
			return fmt.Errorf("%w: %w", errTruncatedReply, err)
		case err != nil:
			return fmt.Errorf("the reply to %s %s is no broker's: %w", r.method, r.path, err)
		}
		reply, header = decoded, resp.Header
		return nil
	})
	return reply, header, err
}

// sendOnce makes one attempt at one broker, and returns the response if its status
// is a success. The caller must close the response's body.
func (c *Client) sendOnce(ctx context.Context, baseURL string, r request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, baseURL+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = url.Values(r.query).Encode()
	maps.Copy(req.Header, r.header)
	setHeaderIfGiven(req, "Content-Type", r.contentType)
	setHeaderIfGiven(req, "If-Match", r.ifMatch)
	setHeaderIfGiven(req, "If-None-Match", r.ifNoneMatch)
	if r.idempotencyKey != "" {
		req.Header.Set("Idempotency-Key", r.idempotencyKey)
		// If a request with an idempotency key has GetBody or no body, net/http may resend it without
		// telling the caller. The Client would then not know that an earlier attempt may have
		// stored records.
		req.GetBody, req.Body = nil, io.NopCloser(bytes.NewReader(r.body))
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
		defer resp.Body.Close() //nolint:errcheck // a failed close cannot lose data that was only read
		return nil, errorFromResponse(resp)
	}
	return resp, nil
}

func setHeaderIfGiven(req *http.Request, name, value string) {
	if value != "" {
		req.Header.Set(name, value)
	}
}
