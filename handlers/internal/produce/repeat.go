package produce

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// Under idempotency_header, a repeat of a request may hold other records than the first attempt. A
// partition recognises a repeat by its idempotency key alone, but only if the repeat reaches it. This
// file handles those that would not: a repeat whose body gives other record keys, and one that has
// no record to store. Records still go where their keys say, so that order by key holds.

// appendUnlessRepeat appends the records, unless their idempotency key is known to a partition that
// they would not reach. In that case it returns the reply to the first attempt.
func (a *API) appendUnlessRepeat(ctx context.Context, t cluster.Topic, p *request, records *ingest.Request) (openapi.ProduceReply, error) {
	batches := records.Batches()
	mayHaveMoved := p.keysFromBody && p.partition == ingest.AnyPartition && t.Partitions > 1
	if !p.matchKeyOnly || len(batches) > 0 && !mayHaveMoved {
		return a.appendRecords(ctx, t, p, records)
	}
	first, err := a.lookUpFirstAttempt(ctx, t, p)
	isElsewhere := func(stored openapi.AppendedRange) bool {
		return !slices.ContainsFunc(batches, func(b *ingest.PartitionBatch) bool { return b.Partition == stored.Partition })
	}
	if err != nil || slices.ContainsFunc(first.Partitions, isElsewhere) {
		return first, err
	}
	// This also completes a first attempt that reached only some of its partitions.
	return a.appendRecords(ctx, t, p, records)
}

// replyIfRepeatOrFail handles a request whose body was refused. If the request is a repeat, it sends
// the reply to the first attempt. Otherwise it returns refusal.
func (a *API) replyIfRepeatOrFail(w http.ResponseWriter, r *http.Request, t cluster.Topic, p *request, refusal error) error {
	if !p.matchKeyOnly || apierr.From(refusal).Code.Retryable() {
		return refusal
	}
	ctx, cancel := context.WithTimeout(r.Context(), p.timeout)
	defer cancel()
	first, err := a.lookUpFirstAttempt(ctx, t, p)
	if err != nil || first.Count == 0 {
		return refusal
	}
	writeReply(w, r, &first)
	return nil
}

// lookUpFirstAttempt asks every partition what it has committed under the request's idempotency key.
// It writes nothing: it appends with an expected offset that can never hold, and a partition looks
// the key up before it compares the offset.
func (a *API) lookUpFirstAttempt(ctx context.Context, t cluster.Topic, p *request) (first openapi.ProduceReply, err error) {
	var builder store.Builder
	builder.Add(&store.Record{Binary: true})
	probe := builder.Finish(p.idempotencyKey)
	probes := make([]cluster.Share, t.Partitions)
	for partition := range probes {
		probes[partition] = cluster.Share{Partition: partition, Batch: probe, ExpectedOffset: math.MaxInt64, IgnoreKeyMismatch: true}
	}
	outcomes := a.Broker.Produce(ctx, t, probes)
	for _, outcome := range outcomes {
		if !apierr.Is(outcome.Err, apierr.OffsetConflict) {
			err = cmp.Or(err, outcome.Err)
		}
	}
	if first = replyFor(probes, outcomes); p.detail {
		first.Records = positionsIn(first.Partitions)
	}
	return first, err
}
