package peer

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Method is a call between brokers that takes a query of type Q and returns a result of type
// T. Both travel as JSON. The string is the last part of the call's path. Declare a method
// once, and use the same value on both sides:
//
//	const size peer.Method[meta.PartitionKey, int64] = "size"
//
//	handler := peer.NewHandler(id, secret, node, feeder, meter, size.Handle(sizeOf))
//	bytes, err := size.Call(ctx, remote, key)
type Method[Q, T any] string

// Route is the serving side of one Method. Pass it to NewHandler.
type Route struct {
	name  string
	serve http.HandlerFunc
}

// callReply is the JSON head of a call's reply.
type callReply[T any] struct {
	Result T             `json:"result"`
	Err    *apierr.Error `json:"error,omitzero"`
}

// Call runs the method on another broker. It sets no timeout and does not retry.
//
// An error from the method's handler comes back as an *apierr.Error, without the rest of its
// chain. A call that fails in transit, that ctx ends, or that the other broker does not know
// returns apierr.LeaderUnavailable. The handler may have run in that case, unless the error's
// chain holds ErrNotDelivered.
func (m Method[Q, T]) Call(ctx context.Context, r Remote, query Q) (T, error) {
	result, _, err := m.CallWithPayload(ctx, r, query, nil)
	return result, err
}

// CallWithPayload is like Call, but it also carries raw bytes in both directions. It sends the
// parts of payload joined together, and returns dst with the reply's payload appended.
func (m Method[Q, T]) CallWithPayload(ctx context.Context, r Remote, query Q, dst []byte, payload ...[]byte) (result T, _ []byte, err error) {
	size := 0
	for _, part := range payload {
		size += len(part)
	}
	head, err := appendFrameHead(nil, query, size)
	if err != nil {
		return result, nil, err
	}
	// The body is a copy, because the transport may still read it after a failed call has
	// returned and the caller has reused the payload's memory.
	request := bytes.Join(append([][]byte{head}, payload...), nil)
	body, err := r.send(ctx, string(m), bytes.NewReader(request), http.Header{}, http.StatusOK)
	if err != nil {
		return result, nil, err
	}
	defer func() { _ = body.Close() }() // The body was only read, so a failed Close loses nothing.
	var reply callReply[T]
	if dst, err = readFrame(body, &reply, dst); err != nil {
		return result, nil, r.errUnreachable(err)
	}
	_, _ = io.Copy(io.Discard, body) // The connection is reused only if the body is read to its end.
	if reply.Err != nil {
		return result, nil, reply.Err
	}
	return reply.Result, dst, nil
}

// Handle returns a Route that serves the method with f. The context that f receives ends when
// the caller disconnects.
func (m Method[Q, T]) Handle(f func(context.Context, Q) (T, error)) Route {
	return m.HandleWithPayload(func(ctx context.Context, query Q, payload *Buffer) (T, error) {
		payload.Bytes = payload.Bytes[:0]
		return f(ctx, query)
	})
}

// HandleWithPayload is like Handle, but f also receives the request's payload in a buffer.
// Whatever the buffer holds when f returns is sent as the reply's payload. The buffer is reused
// after the reply, so f must not keep its bytes.
func (m Method[Q, T]) HandleWithPayload(f func(context.Context, Q, *Buffer) (T, error)) Route {
	return Route{name: string(m), serve: func(w http.ResponseWriter, r *http.Request) {
		buffer := NewBuffer()
		defer buffer.Release()
		var query Q
		var err error
		if buffer.Bytes, err = readFrame(r.Body, &query, buffer.Bytes); err != nil {
			writeError(w, apierr.New(apierr.InvalidRequest, "unreadable call: %v", err))
			return
		}
		// net/http notices that the caller has disconnected only after the body is read to its end.
		_, _ = io.Copy(io.Discard, r.Body)
		result, err := f(r.Context(), query, buffer)
		// If this write fails, the caller has disconnected or will see an incomplete reply.
		_ = writeFrame(w, callReply[T]{Result: result, Err: apierr.From(err)}, buffer.Bytes)
	}}
}
