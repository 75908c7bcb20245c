package workload

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	workQueue   = "work"
	queuePath   = "/v1/topics/" + Topic + "/queues/" + workQueue
	maxAttempts = 5
)

// queueCall is one request to a route of the queue.
type queueCall struct {
	method, route  string
	idempotencyKey string
	body, reply    any // the request's JSON document and the target for decoding the reply; either may be nil
}

// callQueue makes a single attempt at a call through one broker. It does not use the
// Go client, because the workers must choose which receives share an idempotency key,
// and which have none. An error reply is returned as a *client.Error.
func (w *Workload) callQueue(ctx context.Context, broker int, c queueCall) error {
	var body bytes.Buffer
	if c.body != nil {
		if err := json.NewEncoder(&body).Encode(c.body); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, c.method, w.urls[broker-1]+queuePath+c.route, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.idempotencyKey != "" {
		req.Header.Set("Idempotency-Key", c.idempotencyKey)
		req.GetBody = nil // Otherwise net/http may repeat the request by itself.
	}
	resp, err := w.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close() //nolint:errcheck // a failed close cannot lose data that was only read
	text, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return err
	case resp.StatusCode >= http.StatusMultipleChoices:
		var reply struct{ Error client.Error }
		if err := json.Unmarshal(text, &reply); err != nil {
			return fmt.Errorf("%s: %w", resp.Status, err)
		}
		return &reply.Error
	case c.reply == nil:
		return nil
	}
	return json.Unmarshal(text, c.reply)
}

// callQueueOnRandomBroker is callQueue through a random broker. It also returns the call's times.
func (a *simulatedClient) callQueueOnRandomBroker(ctx context.Context, c queueCall) (history.Call, error) {
	broker, sent := 1+a.rng.IntN(len(a.urls)), a.Elapsed()
	err := a.callQueue(ctx, broker, c)
	return history.Call{Client: a.name, Broker: broker, Sent: sent, Done: a.Elapsed()}, err
}

func (w *Workload) createQueue(ctx context.Context) error {
	settings := openapi.QueueSettings{MaxAttempts: new(maxAttempts), BackoffMin: new("50ms"), BackoffMax: new("200ms")}
	return w.callQueue(ctx, 1, queueCall{method: http.MethodPut, body: settings})
}

// ElectQueueOwner asks a broker to make itself the queue's owner.
func (w *Workload) ElectQueueOwner(ctx context.Context, broker int) error {
	return w.callQueue(ctx, broker, queueCall{method: http.MethodPost, route: "/elect", body: openapi.ElectRequest{Broker: broker}})
}

// keepRecordingQueueOwners notes every change of the queue's owner that it sees, until ctx ends.
func (a *simulatedClient) keepRecordingQueueOwners(ctx context.Context) {
	for last := 0; a.sleepRandomly(ctx, 3*a.interval); {
		var q openapi.Queue
		if _, err := a.callQueueOnRandomBroker(ctx, queueCall{method: http.MethodGet, reply: &q}); err == nil && q.State == openapi.QueueRunning && q.Owner != nil && *q.Owner != last {
			last = *q.Owner
			a.updateHistory(func(h *history.History) { h.Queue.Owners = append(h.Queue.Owners, last) })
		}
	}
}

// keepRedrivingDeadRecords keeps listing the dead records and redriving them, until ctx ends.
func (a *simulatedClient) keepRedrivingDeadRecords(ctx context.Context) {
	for a.sleepRandomly(ctx, 3*a.interval) {
		var dead openapi.QueueRecordList
		if _, err := a.callQueueOnRandomBroker(ctx, queueCall{method: http.MethodGet, route: "/records?state=dead&limit=1000", reply: &dead}); err != nil || len(dead.Records) == 0 {
			continue
		}
		var selection openapi.DeadSelection
		for _, r := range dead.Records {
			selection.Records = append(selection.Records, openapi.RecordPosition{Partition: r.Partition, Offset: r.Offset})
			death := history.DeadRecord{Value: valueOf(r.Record), At: a.toTimeSinceStart(r.FailedAt)}
			a.updateHistory(func(h *history.History) { h.Queue.Deaths = append(h.Queue.Deaths, death) })
		}
		_, _ = a.callQueueOnRandomBroker(ctx, queueCall{method: http.MethodPost, route: "/redrive", body: selection}) // After a failure, the records are listed again.
	}
}

// toTimeSinceStart converts a broker's time in epoch milliseconds to a duration since the run
// began. It returns 0 for nil.
func (w *Workload) toTimeSinceStart(epochMillis *int64) time.Duration {
	if epochMillis == nil {
		return 0
	}
	return time.UnixMilli(*epochMillis).Sub(w.history.Began)
}

// CommitNoOpToQueueLog makes the queue's owner commit a write that changes nothing, by
// repeating an ack. Whatever the log held before is then committed too.
func (w *Workload) CommitNoOpToQueueLog(ctx context.Context) error {
	var receipts []string
	w.updateHistory(func(h *history.History) {
		for _, r := range h.Queue.Reports {
			if r.Action == history.Ack && r.Error == "" && len(r.Stale) == 0 {
				receipts = r.Receipts
				return
			}
		}
	})
	if receipts == nil {
		return errors.New("no ack has succeeded")
	}
	return w.callQueue(ctx, 1, queueCall{method: http.MethodPost, route: "/ack", body: openapi.Receipts{Receipts: receipts}})
}
