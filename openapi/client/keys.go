package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

// AnyETag matches every value of a key. As IfMatch it requires that the key exists, and as
// IfNoneMatch that it does not.
const AnyETag = "*"

// ErrNotModified is the error of WaitKey if the key did not change in time.
var ErrNotModified = errors.New("the key has not changed")

// KeyRecord is the latest record of a key.
type KeyRecord struct {
	openapi.Record
	// ETag names this version of the key, and is never used for another. It includes its quotes.
	ETag string `json:"etag,omitempty"`
}

// KeyPosition says where PutKey stored a value.
type KeyPosition struct {
	openapi.RecordPosition
	// ETag names the version of the key that the call wrote.
	ETag string `json:"etag"`
}

// KeyOptions apply to PutKey and DeleteKey. The zero value writes unconditionally.
type KeyOptions struct {
	// IfMatch makes the call fail with apierr.PreconditionFailed unless the key has this ETag.
	IfMatch string
	// IfNoneMatch makes the call fail with apierr.PreconditionFailed if the key has this ETag.
	// Set it to AnyETag to create a key only if it does not exist.
	IfNoneMatch string
	// Binary makes PutKey store the value as bytes. Otherwise the value must be JSON.
	Binary bool
	// IdempotencyKey lets the caller repeat the call without writing twice. A repeat of a call
	// that succeeded succeeds too, although its condition no longer holds. If it is empty, the
	// Client uses a random key, which protects only its own retries.
	IdempotencyKey string
	// Timeout is how long the broker may work on each attempt. The default is 10 s.
	Timeout time.Duration
}

// GetKey returns the latest record of a key in a compacted topic. It sees every write that was
// acknowledged before the call. If the key has no value, the error has the code apierr.KeyNotFound.
// A key may hold any bytes.
func (c *Client) GetKey(ctx context.Context, topic, key string) (KeyRecord, error) {
	return c.WaitKey(ctx, topic, key, "", 0)
}

// WaitKey is like GetKey, but first waits up to wait while the key has the given ETag, and returns
// ErrNotModified if it still has. With an empty etag, it waits while the key has no value.
func (c *Client) WaitKey(ctx context.Context, topic, key, etag string, wait time.Duration) (KeyRecord, error) {
	r := newKeyRequest(http.MethodGet, topic, key)
	r.ifNoneMatch, r.brokerWait = etag, wait
	setNonZero(r.query, "wait", wait)
	record, header, err := callWithHeader[openapi.Record](ctx, c, r)
	return KeyRecord{record, header.Get("ETag")}, err
}

// PutKey stores the value of a key in a compacted topic, and returns once it is fsynced on every
// in-sync replica.
//
// If the error matches ErrUncertain, the value may have been stored, or may still be. Test for that
// first: the error also has the code of the last attempt, which may be apierr.PreconditionFailed.
// After any other error, nothing was stored.
func (c *Client) PutKey(ctx context.Context, topic, key string, value []byte, o KeyOptions) (KeyPosition, error) {
	r := o.writeRequest(http.MethodPut, topic, key)
	if r.body, r.contentType = value, string(FormatJSON); o.Binary {
		r.contentType = string(FormatBinary)
	}
	position, header, err := callWithHeader[openapi.RecordPosition](ctx, c, r)
	return KeyPosition{position, header.Get("ETag")}, err
}

// DeleteKey stores a tombstone for a key in a compacted topic. Without a condition, it also
// succeeds if the key has no value. Its errors are those of PutKey.
func (c *Client) DeleteKey(ctx context.Context, topic, key string, o KeyOptions) error {
	_, err := call[struct{}](ctx, c, o.writeRequest(http.MethodDelete, topic, key))
	return err
}

// CompactTopic asks the brokers to compact and compress a topic now, and returns without waiting
// for them to finish. A partition's CompactedOffset shows how far they are.
func (c *Client) CompactTopic(ctx context.Context, topic string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodPost, path: topicPath(topic) + "/compact", idempotent: true})
	return err
}

func (o KeyOptions) writeRequest(method, topic, key string) request {
	r := newKeyRequest(method, topic, key)
	r.ifMatch, r.ifNoneMatch = o.IfMatch, o.IfNoneMatch
	r.brokerWait, r.idempotencyKey = o.Timeout, cmp.Or(o.IdempotencyKey, rand.Text())
	setNonZero(r.query, "timeout", o.Timeout)
	return r
}

func newKeyRequest(method, topic, key string) request {
	r := request{method: method, path: topicPath(topic) + "/keys/", query: queryParams{}}
	// A proxy may remove dot segments from a path or refuse them, and likewise a zero byte, even if they are escaped.
	if strings.Contains("/"+key+"/", "/./") || strings.Contains("/"+key+"/", "/../") || strings.Contains(key, "\x00") {
		setNonZero(r.query, "key", key)
	} else {
		r.path += url.PathEscape(key)
	}
	return r
}
