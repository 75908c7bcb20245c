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
	// maxHold is below callTimeout, so that most failures come with their outcomes.
	maxHold = time.Second
)

// request is values by partition.
type request struct {
	number int
	key    string // "" for none
	shares [Partitions][]string
}

// produce sends one request after another. Under a key it repeats each until
// it is acknowledged, and without one it never does.
func (a *actor) produce(ctx context.Context, keyed bool) {
	for number := 0; a.rest(a.producing, a.interval); number++ {
		r, partition := request{number: number}, a.dice.IntN(Partitions)
		for i := range 1 + a.dice.IntN(maxRequestRecords) {
			if a.oneIn(4) {
				partition = a.dice.IntN(Partitions)
			}
			r.shares[partition] = append(r.shares[partition], fmt.Sprintf("%s-%d-%d", a.name, number, i))
		}
		if keyed {
			r.key = fmt.Sprintf("%s-%d", a.name, number)
		}
		for a.attempt(ctx, r) != nil && keyed {
			if !a.rest(ctx, a.interval) {
				return
			}
		}
	}
}

func (a *actor) attempt(ctx context.Context, r request) (err error) {
	var records []openapi.NewRecord
	for partition, values := range r.shares {
		for _, value := range values {
			records = append(records, openapi.NewRecord{Partition: &partition, Value: strconv.AppendQuote(nil, value)})
		}
	}
	clients := a.keyed
	if r.key == "" {
		clients = a.keyless
	}
	options := client.ProduceOptions{IdempotencyKey: r.key, Timeout: maxHold >> a.dice.IntN(4)}
	var reply openapi.ProduceReply
	call := a.call(clients, func(api *client.Client) { reply, err = api.Produce(ctx, Topic, records, options) })
	for partition, values := range r.shares {
		if len(values) == 0 {
			continue
		}
		w := history.Write{Call: call, Request: r.number, Key: r.key, Partition: partition, Values: values}
		if err == nil {
			w.Outcome, w.Offset = history.Written, firstOffset(reply, partition)
		} else {
			w.Outcome, w.Offset = failure(err, partition)
			w.Error = err.Error()
		}
		a.record(func(h *history.History) { h.Writes = append(h.Writes, w) })
	}
	return err
}

// firstOffset returns -1, where no record can be, if the reply leaves the partition out.
func firstOffset(reply openapi.ProduceReply, partition int) int64 {
	if i := slices.IndexFunc(reply.Partitions, func(p openapi.AppendedRange) bool { return p.Partition == partition }); i >= 0 {
		return reply.Partitions[i].FirstOffset
	}
	return -1
}

// failure returns what an error promises about one partition's share.
func failure(err error, partition int) (_ history.Outcome, offset int64) {
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		for _, p := range refusal.Partitions {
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
