package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	pathPrefix   = "/internal/v1/"
	secretHeader = "Millrace-Peer-Secret"
	// brokerHeader names the broker that a call is meant for, which may not be
	// the one that has its address by now.
	brokerHeader = "Millrace-Broker"

	dialTimeout, handshakeTimeout = time.Second, 5 * time.Second
)

// The calls, as the last part of their paths.
const (
	callAppend    = "append"
	callRead      = "read"
	callBounds    = "bounds"
	callSegments  = "segments"
	callReport    = "report"
	callCopy      = "copy"
	callApplied   = "applied"
	callTraffic   = "traffic"
	callReplicate = "replicate"
)

// ErrNotDelivered is in the chain of an error from a call that the other
// broker certainly did not act on.
var ErrNotDelivered = errors.New("the call was not delivered")

// callReply is the head of a call's reply.
type callReply[T any] struct {
	Result T             `json:"result"`
	Err    *apierr.Error `json:"error,omitzero"`
}

// Client calls the other brokers of one cluster.
type Client struct {
	secret    string
	transport *http.Transport
}

// NewClient returns a Client that shows the peer secret. tlsConfig may be nil.
func NewClient(secret string, tlsConfig *tls.Config) *Client {
	// Replication upgrades its connection, which HTTP/2 cannot.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	if tlsConfig = tlsConfig.Clone(); tlsConfig != nil {
		tlsConfig.NextProtos = nil
	}
	return &Client{secret: secret, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		Protocols:           &protocols,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: handshakeTimeout,
		MaxIdleConnsPerHost: 128,
		IdleConnTimeout:     20 * time.Second,
		DisableCompression:  true,
	}}
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Remote returns the broker with this id at this base URL.
func (c *Client) Remote(id int, url string) Remote { return Remote{c, id, url} }

// Remote is a Node in another process. A call that fails on the way gives
// apierr.LeaderUnavailable.
type Remote struct {
	client *Client
	id     int
	url    string
}

// Append implements Node.
func (r Remote) Append(ctx context.Context, shares []PartitionBatch) ([]AppendResult, error) {
	batches := make([][]byte, len(shares))
	for i, share := range shares {
		batches[i] = share.Batch
	}
	results, _, err := call[[]AppendResult](ctx, r, callAppend, shares, nil, batches...)
	return results, err
}

// Read implements Node.
func (r Remote) Read(ctx context.Context, q ReadQuery, dst []byte) (Chunk, error) {
	chunk, batches, err := call[Chunk](ctx, r, callRead, q, dst)
	if err != nil {
		return Chunk{}, err
	}
	if _, err := splitBatches(batches[len(dst):]); err != nil {
		return Chunk{}, r.errUnreachable(err)
	}
	chunk.Batches = batches
	return chunk, nil
}

// Bounds implements Node.
func (r Remote) Bounds(ctx context.Context, q BoundsQuery) ([]BoundsResult, error) {
	results, _, err := call[[]BoundsResult](ctx, r, callBounds, q, nil)
	return results, err
}

// Segments implements Node.
func (r Remote) Segments(ctx context.Context, key meta.PartitionKey) ([]store.Segment, error) {
	segments, _, err := call[[]store.Segment](ctx, r, callSegments, key, nil)
	return segments, err
}

// Report implements Node.
func (r Remote) Report(ctx context.Context, keys []meta.PartitionKey) (Reports, error) {
	reports, _, err := call[Reports](ctx, r, callReport, keys, nil)
	return reports, err
}

// ReadForRepair implements Node.
func (r Remote) ReadForRepair(ctx context.Context, q RepairQuery) ([]byte, error) {
	_, batches, err := call[struct{}](ctx, r, callCopy, q, nil)
	return batches, err
}

// Applied implements Node.
func (r Remote) Applied(ctx context.Context, revision int64) error {
	_, _, err := call[struct{}](ctx, r, callApplied, revision, nil)
	return err
}

// Traffic returns what the broker's own clients have sent and received.
func (r Remote) Traffic(ctx context.Context, q traffic.Query) (traffic.Report, error) {
	report, _, err := call[traffic.Report](ctx, r, callTraffic, q, nil)
	return report, err
}

// call sends one frame and reads one back, appending its payload to dst.
func call[T any](ctx context.Context, r Remote, name string, query any, dst []byte, payload ...[]byte) (result T, _ []byte, err error) {
	size := 0
	for _, part := range payload {
		size += len(part)
	}
	head, err := appendHead(nil, query, size)
	if err != nil {
		return result, nil, err
	}
	// The body is a copy, since a transport may read it after a failed call has returned.
	body := bytes.Join(append([][]byte{head}, payload...), nil)
	reply, err := r.send(ctx, name, bytes.NewReader(body), http.Header{}, http.StatusOK)
	if err != nil {
		return result, nil, err
	}
	defer func() { _ = reply.Close() }() // it was only read
	var a callReply[T]
	if dst, err = readFrame(reply, &a, dst); err != nil {
		return result, nil, r.errUnreachable(err)
	}
	_, _ = io.Copy(io.Discard, reply) // reaching the end frees the connection for the next call
	if a.Err != nil {
		return result, nil, a.Err
	}
	return a.Result, dst, nil
}

func (r Remote) send(ctx context.Context, name string, body io.Reader, header http.Header, wantStatus int) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+pathPrefix+name, body)
	if err != nil {
		return nil, r.errUndelivered(err)
	}
	request.Header = header
	header.Set(secretHeader, r.client.secret)
	header.Set(brokerHeader, strconv.Itoa(r.id))
	reply, err := r.client.transport.RoundTrip(request)
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if netErr, ok := errors.AsType[*net.OpError](err); distrusted || ok && netErr.Op == "dial" {
		return nil, r.errUndelivered(err)
	} else if err != nil {
		return nil, r.errUnreachable(err)
	}
	if reply.StatusCode != wantStatus {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, 256))
		return nil, r.errUnreachable(errors.Join(fmt.Errorf("%s %s", reply.Status, bytes.TrimSpace(text)), reply.Body.Close()))
	}
	return reply.Body, nil
}

func (r Remote) errUnreachable(cause error) error {
	return apierr.New(apierr.LeaderUnavailable, "broker %d is not answering: %v", r.id, cause)
}

func (r Remote) errUndelivered(cause error) error {
	return errors.Join(r.errUnreachable(cause), ErrNotDelivered)
}

// splitBatches verifies bytes that have crossed the network.
func splitBatches(data []byte) ([]store.Batch, error) {
	var batches []store.Batch
	for len(data) > 0 {
		batch, rest, err := store.ParseBatch(data)
		if err != nil {
			return nil, err
		}
		batches, data = append(batches, batch), rest
	}
	return batches, nil
}
