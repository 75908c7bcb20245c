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
)

// request is one produce request. batches holds its values for each partition.
type request struct {
	number  int
	key     string // "" for none
	batches [Partitions][]string
}

// produce sends requests one at a time until the workload stops producing. If
// keyed is true, each request has an idempotency key and is retried until it is
// acknowledged. Otherwise requests have no key and are never retried.
func (a *actor) produce(ctx context.Context, keyed bool) {
	for number := 0; a.sleep(a.producing, a.interval); number++ {
		r, partition := request{number: number}, a.rng.IntN(Partitions)
		for i := range 1 + a.rng.IntN(maxRequestRecords) {
			if a.oneIn(4) {
				partition = a.rng.IntN(Partitions)
			}
			r.batches[partition] = append(r.batches[partition], fmt.Sprintf("%s-%d-%d", a.name, number, i))
		}
		if keyed {
			r.key = fmt.Sprintf("%s-%d", a.name, number)
		}
		for a.attempt(ctx, r) != nil && keyed {
			if !a.sleep(ctx, a.interval) {
				return
			}
		}
	}
}

func (a *actor) attempt(ctx context.Context, r request) (err error) {
	var records []openapi.NewRecord
	for partition, values := range r.batches {
		for _, value := range values {
			records = append(records, openapi.NewRecord{Partition: &partition, Value: strconv.AppendQuote(nil, value)})
		}
	}
	clients := a.keyed
	if r.key == "" {
		clients = a.keyless
	}
	options := client.ProduceOptions{IdempotencyKey: r.key, Timeout: maxProduceTimeout >> a.rng.IntN(4)}
	var reply openapi.ProduceReply
	call := a.call(clients, func(api *client.Client) { reply, err = api.Produce(ctx, Topic, records, options) })
	for partition, values := range r.batches {
		if len(values) == 0 {
			continue
		}
		w := history.Write{Call: call, Request: r.number, Key: r.key, Partition: partition, Values: values}
		if err == nil {
			w.Outcome, w.Offset = history.Written, firstOffset(reply, partition)
		} else {
			w.Outcome, w.Offset = outcomeOfError(err, partition)
			w.Error = err.Error()
		}
		a.record(func(h *history.History) { h.Writes = append(h.Writes, w) })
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
