package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	maxRequestRecords = 4
	// maxProduceTimeout is the longest timeout that a produce request asks the
	// broker for. It is below callTimeout, so that most failures arrive as an error
	// reply that states the outcome, rather than as a client-side timeout.
	maxProduceTimeout = time.Second

	recordKeys = 12
	maxDelay   = 3 * time.Second
)

// A queue writes a snapshot and deletes its older segments after 4 MiB of log entries. To reach
// that size, the bulk producer occasionally sends bulkRecords records, and the workers fail
// failuresPerBulk attempts at them with a long error. That is just enough for one snapshot, so
// the log is small most of the time, and a throttled move can copy it.
const (
	bulkProducer                 = "bulk"
	bulkRecords, failuresPerBulk = 300, 4000
)

// producerKind says how a producer makes its requests safe to repeat, if at all.
type producerKind string

const (
	withKey     producerKind = "keyed"
	withSource  producerKind = "sourced"
	withNeither producerKind = "keyless"
)

var producerKinds = []producerKind{withKey, withSource, withNeither}

// produceRequest is one produce request. batches holds its values for each partition.
type produceRequest struct {
	number  int
	key     string // the idempotency key, or "" for none
	batches [Partitions][]string
	records []openapi.NewRecord
}

// addRecord adds a record with the given value, and returns it.
func (r *produceRequest) addRecord(partition int, value string) *openapi.NewRecord {
	r.batches[partition] = append(r.batches[partition], value)
	r.records = append(r.records, openapi.NewRecord{Partition: &partition, Value: strconv.AppendQuote(nil, value)})
	return &r.records[len(r.records)-1]
}

// produceUntilStopped sends requests one at a time until the workload stops producing. A request with an
// idempotency key or a source is retried until it is acknowledged, and any other is sent once. A request
// with a source is for one partition, so that the reply says for which partition it was a duplicate.
func (a *simulatedClient) produceUntilStopped(ctx context.Context, kind producerKind) {
	for number := 0; a.sleepRandomly(a.producing, a.interval); number++ {
		r, partition := produceRequest{number: number}, a.rng.IntN(Partitions)
		for i := range 1 + a.rng.IntN(maxRequestRecords) {
			if kind != withSource && a.chanceOneIn(4) {
				partition = a.rng.IntN(Partitions)
			}
			value := fmt.Sprintf("%s-%d-%d", a.name, number, i)
			record := r.addRecord(partition, value)
			if a.addRandomKeyAndDelay(record, value); kind == withSource {
				record.Source, record.Sequence = a.name, new(int64(number))
			}
		}
		if kind == withKey {
			r.key = fmt.Sprintf("%s-%d", a.name, number)
		}
		a.sendAndRetryIfIdempotent(ctx, r)
	}
}

// addRandomKeyAndDelay gives one record in three a record key, and one in eight a delay or a
// delivery time. It adds these to the history.
func (a *simulatedClient) addRandomKeyAndDelay(r *openapi.NewRecord, value string) {
	job := history.DeliveryConstraints{NotBefore: a.Elapsed(), Delayed: a.chanceOneIn(8)}
	if a.chanceOneIn(3) {
		job.Key = fmt.Sprint("k", a.rng.IntN(recordKeys))
		r.Key = &job.Key
	}
	if delay := time.Millisecond + a.randomMillis(maxDelay); job.Delayed && a.chanceOneIn(2) {
		r.Delay = delay.String()
		job.NotBefore += delay
	} else if job.Delayed {
		r.DeliverAt = new(time.Now().Add(delay).UnixMilli())
		job.NotBefore = a.toTimeSinceStart(r.DeliverAt)
	}
	if job.Delayed || job.Key != "" {
		a.updateHistory(func(h *history.History) { h.Queue.Jobs[value] = job })
	}
}

// produceBulkUntilStopped occasionally sends a produce request with bulkRecords records, until the
// workload stops producing.
func (a *simulatedClient) produceBulkUntilStopped(ctx context.Context) {
	for number, pause := 0, a.bulkPause/4; sleepUnlessCancelled(a.producing, pause/2) && a.sleepRandomly(a.producing, pause/2); number, pause = number+1, a.bulkPause {
		r := produceRequest{number: number, key: fmt.Sprintf("%s-%d", a.name, number)}
		for i := range bulkRecords {
			r.addRecord(i%Partitions, fmt.Sprintf("%s-%d", r.key, i))
		}
		a.bulkFailures.Store(failuresPerBulk)
		a.sendAndRetryIfIdempotent(ctx, r)
	}
}

// sendAndRetryIfIdempotent makes one attempt at a request. If the request has an idempotency key or a
// source, sendAndRetryIfIdempotent repeats it until it is acknowledged or ctx ends.
func (a *simulatedClient) sendAndRetryIfIdempotent(ctx context.Context, r produceRequest) {
	idempotent := r.key != "" || r.records[0].Source != ""
	for a.attemptProduce(ctx, r) != nil && idempotent && a.sleepRandomly(ctx, a.interval) {
		continue
	}
}

func (a *simulatedClient) attemptProduce(ctx context.Context, r produceRequest) (err error) {
	clients := a.keyed
	if r.key == "" {
		clients = a.keyless
	}
	options := client.ProduceOptions{IdempotencyKey: r.key, Timeout: maxProduceTimeout >> a.rng.IntN(4)}
	var reply openapi.ProduceReply
	call := a.callRandomBroker(clients, func(api *client.Client) { reply, err = api.Produce(ctx, Topic, r.records, options) })
	for partition, values := range r.batches {
		if len(values) == 0 {
			continue
		}
		w := history.ProduceAttempt{Call: call, Request: r.number, Key: r.key, Partition: partition, Values: values}
		switch {
		case err == nil && reply.Duplicates > 0:
			w.Outcome = history.Deduplicated
		case err == nil:
			w.Outcome, w.Offset = history.Written, firstOffset(reply, partition)
		default:
			w.Outcome, w.Offset = outcomeOfError(err, partition)
			w.Error = err.Error()
		}
		a.updateHistory(func(h *history.History) { h.Writes = append(h.Writes, w) })
	}
	return err
}

// firstOffset returns the first offset that the reply reports for the partition.
// If the reply omits the partition, it returns the invalid offset -1, which the
// checker will report.
func firstOffset(reply openapi.ProduceReply, partition int) int64 {
	if i := slices.IndexFunc(reply.Partitions, func(p openapi.AppendedRange) bool { return p.Partition == partition }); i >= 0 {
		return reply.Partitions[i].FirstOffset
	}
	return -1
}

// outcomeOfError returns the outcome that a produce error implies for one
// partition's batch. offset is the batch's first offset if the outcome is Written.
func outcomeOfError(err error, partition int) (_ history.Outcome, offset int64) {
	if apiErr, ok := errors.AsType[*client.Error](err); ok {
		for _, p := range apiErr.Partitions {
			if p.Partition == partition && p.Outcome == openapi.OutcomeWritten {
				return history.Written, *p.FirstOffset
			} else if p.Partition == partition {
				return history.Outcome(p.Outcome), 0
			}
		}
	}
	if errors.Is(err, client.ErrUncertain) {
		return history.Unknown, 0
	}
	return history.Rejected, 0
}
