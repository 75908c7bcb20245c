package client

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"net/http"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// requestBytes is the size of body that a Producer and Pipe aim for. It is also the largest body
// that nginx accepts by default.
const requestBytes = 1 << 20

// partResult is the result of the request that held some consecutive chunks.
type partResult struct {
	chunks int
	reply  openapi.ProduceReply
	err    error
}

// produceChunks sends chunks of NDJSON records in one request. If the request is refused because
// of its size or one of its records, it sends the two halves in the same way, one after the other,
// so that only the chunks at fault fail. It never splits a chunk. It yields the results in the
// order of the chunks, and sends nothing more once the caller stops.
func (c *Client) produceChunks(ctx context.Context, topic string, chunks [][]byte, o ProduceOptions) iter.Seq[partResult] {
	return func(yield func(partResult) bool) {
		var send func(chunks [][]byte) bool
		send = func(chunks [][]byte) bool {
			result := partResult{chunks: len(chunks), err: ctx.Err()}
			if result.err == nil {
				result.reply, result.err = c.ProduceNDJSON(ctx, topic, bytes.Join(chunks, nil), o)
			}
			if half := len(chunks) / 2; half > 0 && isRefusedForItsRecords(result.err) {
				return send(chunks[:half]) && send(chunks[half:])
			}
			return yield(result)
		}
		send(chunks)
	}
}

// isRefusedForItsRecords reports whether a produce stored nothing, and might succeed with only
// some of its records.
func isRefusedForItsRecords(err error) bool {
	if err == nil || errors.Is(err, ErrUncertain) {
		return false
	}
	if nonBroker, ok := errors.AsType[*nonBrokerError](err); ok {
		return nonBroker.status == http.StatusRequestEntityTooLarge
	}
	switch apierr.From(err).Code {
	case apierr.InvalidRequest, apierr.RecordInvalid, apierr.RecordTooLarge, apierr.RequestTooLarge, apierr.PartitionNotFound, apierr.UpgradeNeeded:
		return true
	default:
		return false
	}
}
