package workload

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	tableTopic   = "table"
	tableClients = 3
	tableKeys    = 10
)

// tableSettings make the table's one partition compact, compress and drop its tombstones many times in a run.
var tableSettings = openapi.TopicSettings{
	Partitions: new(1), Replicas: new(Replicas), SegmentBytes: new(int64(segmentBytes)),
	Compact: new(true), CompactWithin: new("3s"), TombstoneRetention: new("1s"), Compression: new("zstd"),
}

// tableClient is a simulated client of the compacted topic.
type tableClient struct {
	*simulatedClient
	// seen holds the version of each key that the client last read or wrote.
	seen map[string]keyVersion
}

type keyVersion struct{ value, etag string }

// keepUsingKeys reads, writes and deletes keys until the workload stops producing. Some keys are used
// much more than others, so that calls meet on the first and tombstones grow old on the last.
func (c *tableClient) keepUsingKeys(ctx context.Context) {
	for number := 0; c.sleepRandomly(c.producing, c.interval); number++ {
		op := history.KeyOperation{Key: fmt.Sprint("k", c.rng.IntN(1+c.rng.IntN(tableKeys)))}
		switch c.rng.IntN(5) {
		case 0, 1:
			c.get(ctx, op)
			continue
		case 2, 3:
			op.Value = fmt.Sprintf("%s-%d", c.name, number)
		}
		var options client.KeyOptions
		if version, known := c.seen[op.Key]; known && c.chanceOneIn(2) {
			op.If, options.IfMatch = &version.value, version.etag
		} else if op.Value != "" && c.chanceOneIn(3) {
			op.If, options.IfNoneMatch = new(""), client.AnyETag
		}
		if !c.chanceOneIn(4) {
			options.IdempotencyKey = fmt.Sprintf("%s-%d", c.name, number)
		}
		c.write(ctx, op, options)
	}
}

func (c *tableClient) get(ctx context.Context, op history.KeyOperation) {
	var record client.KeyRecord
	var err error
	op.Call = c.callRandomBroker(c.keyed, func(api *client.Client) { record, err = api.GetKey(ctx, tableTopic, op.Key) })
	if err == nil {
		op.Value = valueOf(record.Record)
		c.seen[op.Key] = keyVersion{op.Value, record.ETag}
	} else if !apierr.Is(err, apierr.KeyNotFound) {
		return
	}
	op.Result = history.KeyRead
	c.recordKeyOperation(op)
}

// write puts or deletes a key. With an idempotency key, it repeats the call for as long as the outcome is
// unknown, and all of its attempts count as one operation.
func (c *tableClient) write(ctx context.Context, op history.KeyOperation, options client.KeyOptions) {
	clients, sent, uncertain := c.keyed, c.Elapsed(), false
	if options.Timeout = maxProduceTimeout; options.IdempotencyKey == "" {
		clients = c.keyless
	}
	for {
		var err error
		op.Call = c.callRandomBroker(clients, func(api *client.Client) { err = c.attemptWrite(ctx, api, op, options) })
		op.Sent, uncertain = sent, uncertain || errors.Is(err, client.ErrUncertain)
		failedCondition := apierr.Is(err, apierr.PreconditionFailed)
		switch {
		case err == nil:
			op.Result = history.KeyWritten
		case !uncertain && failedCondition:
			op.Result = history.KeyRefused
		case !uncertain:
			return
		case failedCondition || options.IdempotencyKey == "" || !c.sleepRandomly(ctx, c.interval):
			op.Result = history.KeyUnknown // An earlier attempt may still arrive, and find its condition true.
		default:
			continue
		}
		c.recordKeyOperation(op)
		return
	}
}

func (c *tableClient) attemptWrite(ctx context.Context, api *client.Client, op history.KeyOperation, options client.KeyOptions) error {
	if op.Value == "" {
		return api.DeleteKey(ctx, tableTopic, op.Key, options)
	}
	position, err := api.PutKey(ctx, tableTopic, op.Key, strconv.AppendQuote(nil, op.Value), options)
	if err == nil {
		c.seen[op.Key] = keyVersion{op.Value, position.ETag}
	}
	return err
}

func (w *Workload) recordKeyOperation(op history.KeyOperation) {
	w.updateHistory(func(h *history.History) { h.Keys = append(h.Keys, op) })
}

// ReadTableFromEveryReplica makes each replica of the compacted topic its leader in turn, and reads the topic
// from its start. What that leaves of each key is added to the history as a read of the key.
func (w *Workload) ReadTableFromEveryReplica(ctx context.Context) error {
	p, err := w.keyed[0].Partition(ctx, tableTopic, 0)
	if err != nil {
		return err
	}
	for _, broker := range p.Replicas {
		if _, err := w.BrokerClient(broker).ElectLeader(ctx, tableTopic, 0, openapi.ElectRequest{Broker: broker}); err != nil {
			return err
		}
		call := history.Call{Client: "scan", Broker: broker, Sent: w.Elapsed()}
		table, err := readTable(ctx, w.BrokerClient(broker))
		if err != nil {
			return err
		}
		call.Done = w.Elapsed()
		for i := range tableKeys {
			key := fmt.Sprint("k", i)
			w.recordKeyOperation(history.KeyOperation{Call: call, Key: key, Value: table[key], Result: history.KeyRead})
		}
	}
	return nil
}

// readTable returns the latest value of each key in the compacted topic.
func readTable(ctx context.Context, api *client.Client) (map[string]string, error) {
	table := map[string]string{}
	for query := (client.Query{}); ; {
		reply, err := api.FetchPartition(ctx, tableTopic, 0, query)
		if err != nil {
			return nil, err
		}
		for _, r := range reply.Records {
			if table[*r.Key] = valueOf(r); r.Deleted {
				delete(table, *r.Key)
			}
		}
		// A new leader does not know the end at first.
		if reply.EndOffset != nil && reply.NextOffset >= *reply.EndOffset {
			return table, nil
		}
		query = client.Query{Start: client.At(reply.NextOffset), Wait: maxProduceTimeout / 10}
	}
}
