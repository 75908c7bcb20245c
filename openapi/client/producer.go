package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/openapi"
)

const (
	defaultBufferBytes = 32 << 20
	producerBatchLimit = 10_000 // records
	// recordOverheadBytes is about the memory that a waiting record takes besides its JSON.
	recordOverheadBytes = 64
)

// ProducerOptions describe a Producer. The zero value is usable.
type ProducerOptions struct {
	// BufferBytes bounds the memory of the records that have no result yet. While they take this
	// much, Send and Produce wait. The default is 32 MiB.
	BufferBytes int
}

// Producer takes records one at a time and sends them to one topic in batches. It is safe for
// concurrent use.
//
// It has one request in flight, and the next request carries the records that arrived meanwhile, so
// no record waits for a batch to fill. Each partition stores its records in the order in which the
// Producer took them. Each request is retried for Config.RetryFor under an idempotency key, so no
// record is stored twice unless the topic's idempotency_window is shorter than that, or its
// partitions are raised between two attempts.
//
// A record that is refused, for example because it is too large, fails alone: the records before
// and after it are stored, even those with the same key. If the retries run out, all of that
// request's records fail, and their error matches ErrUncertain if any may have been stored.
type Producer struct {
	client  *Client
	topic   string
	batches *batcher[[]byte, recordResult]

	// These are written by sendBatch, and read once the last batch is done.
	failures     int
	firstFailure error
}

type recordResult struct {
	position openapi.RecordPosition
	err      error
}

// PendingRecord is a record that a Producer has taken.
type PendingRecord struct {
	item pendingItem[[]byte, recordResult]
}

// NewProducer returns a Producer for a topic. It does not connect to a broker.
func (c *Client) NewProducer(topic string, o ProducerOptions) *Producer {
	p := &Producer{client: c, topic: topic}
	limits := batchLimits{items: producerBatchLimit, bytes: requestBytes, bufferedBytes: max(1, cmp.Or(o.BufferBytes, defaultBufferBytes))}
	p.batches = newBatcher(context.Background(), limits, p.sendBatch)
	return p
}

// Produce sends a record in the next batch, and returns its position once it is fsynced on every
// in-sync replica. It is Send followed by Wait.
func (p *Producer) Produce(ctx context.Context, record openapi.NewRecord) (openapi.RecordPosition, error) {
	pending, err := p.Send(ctx, record)
	if err != nil {
		return openapi.RecordPosition{}, err
	}
	return pending.Wait(ctx)
}

// Send copies a record into the next batch, and returns without waiting for the broker. It waits
// only while the buffer is full, and ctx limits only that wait. If Send returns an error, the
// record is not sent.
//
// A record may not have a Source, because the records after a failed one would move the source's
// mark past it. Use Pipe or Client.Produce for such records.
func (p *Producer) Send(ctx context.Context, record openapi.NewRecord) (PendingRecord, error) {
	if record.Source != "" || record.Sequence != nil {
		return PendingRecord{}, errors.New("a Producer does not take records with a source or a sequence; use Pipe or Client.Produce")
	}
	line, err := appendRecordLine(nil, record)
	if err != nil {
		return PendingRecord{}, err
	}
	item, err := p.batches.add(ctx, line, cap(line)+recordOverheadBytes)
	return PendingRecord{item}, err
}

// Wait returns the record's position once it is fsynced on every in-sync replica, or the record's
// own error. If ctx ends first, the record is still sent, and the error matches ErrUncertain.
// Records get their results in the order in which the Producer took them.
func (r PendingRecord) Wait(ctx context.Context) (openapi.RecordPosition, error) {
	result, err := r.item.wait(ctx)
	if err != nil {
		return openapi.RecordPosition{}, uncertainError{err}
	}
	return result.position, result.err
}

// Close refuses further records, and waits until all others have their results. If ctx ends first,
// the remaining records fail. Close returns nil only if every record that the Producer ever took
// is stored, so a caller that needs no positions can leave out Wait.
func (p *Producer) Close(ctx context.Context) error {
	p.batches.close(ctx)
	if p.failures > 0 {
		return fmt.Errorf("%d of the producer's records failed; the first: %w", p.failures, p.firstFailure)
	}
	return nil
}

func (p *Producer) sendBatch(ctx context.Context, lines [][]byte) []recordResult {
	results := make([]recordResult, 0, len(lines))
	for part := range p.client.produceChunks(ctx, p.topic, lines, ProduceOptions{Detail: true}) {
		if part.err == nil && len(part.reply.Records) != part.chunks {
			part.err = uncertainError{fmt.Errorf("the reply lists %d positions for %d records", len(part.reply.Records), part.chunks)}
		}
		if part.err == nil {
			for _, position := range part.reply.Records {
				results = append(results, recordResult{position: position})
			}
			continue
		}
		for range part.chunks {
			results = append(results, recordResult{err: part.err})
		}
		p.noteFailure(part)
	}
	return results
}

// noteFailure counts failed records for Close, whose error matches ErrUncertain if any of theirs does.
func (p *Producer) noteFailure(part partResult) {
	if p.failures += part.chunks; p.firstFailure == nil {
		p.firstFailure = part.err
	}
	if errors.Is(part.err, ErrUncertain) && !errors.Is(p.firstFailure, ErrUncertain) {
		p.firstFailure = uncertainError{p.firstFailure}
	}
}
