package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

const pushQueue = "push"

// StartPush serves an endpoint on the listener for as long as the process runs, and creates a queue
// that pushes the main topic's records with keys to it. The queue has no limit on attempts.
func (w *Workload) StartPush(ctx context.Context, listener net.Listener) error {
	go http.Serve(listener, http.HandlerFunc(w.answerPush)) //nolint:errcheck // If it fails, the queue does not drain.
	settings := openapi.QueueSettings{
		Filter: new("key != null"), MaxAttempts: new(0), BackoffMin: new("50ms"), BackoffMax: new("200ms"),
		Push: &openapi.PushSettings{URL: fmt.Sprintf("http://%s/", listener.Addr()), Timeout: new("1s")},
	}
	return testbed.PollUntilOK(ctx, func() error {
		_, err := w.keyed[0].PutQueue(ctx, Topic, pushQueue, settings)
		return err
	})
}

// answerPush adds a request to the history, and accepts it nine times in ten.
func (w *Workload) answerPush(reply http.ResponseWriter, req *http.Request) {
	var r openapi.Record
	if json.NewDecoder(req.Body).Decode(&r) != nil { // The broker stopped in the middle of the request.
		reply.WriteHeader(http.StatusBadRequest)
		return
	}
	status := http.StatusOK
	if rand.IntN(10) == 0 {
		status = []int{http.StatusInternalServerError, http.StatusServiceUnavailable}[rand.IntN(2)]
	}
	w.updateHistory(func(h *history.History) {
		h.Push.Requests = append(h.Push.Requests, history.PushRequest{
			At: w.Elapsed(), ID: req.Header.Get("Webhook-Id"), Accepted: status == http.StatusOK,
			Partition: r.Partition, Record: history.Record{Offset: r.Offset, Value: valueOf(r)},
		})
	})
	reply.WriteHeader(status)
}

// CheckQueuesDrained returns nil if both queues report that they have no unfinished record.
func (w *Workload) CheckQueuesDrained(ctx context.Context) error {
	err := errors.Join(w.checkDrained(ctx, workQueue), w.checkDrained(ctx, pushQueue))
	w.updateHistory(func(h *history.History) { h.Push.Finished = err == nil })
	return err
}

func (w *Workload) checkDrained(ctx context.Context, name string) error {
	switch q, err := w.keyed[0].Queue(ctx, Topic, name); {
	case err != nil:
		return err
	case q.Backlog == nil || len(q.Errors) > 0:
		return fmt.Errorf("the queue %s is %s: %s %v", name, q.State, q.Reason, q.Errors)
	case *q.Backlog+*q.Leased+*q.Waiting+*q.Dead > 0:
		return fmt.Errorf("the queue %s has a backlog of %d, and %d leased, %d waiting and %d dead records", name, *q.Backlog, *q.Leased, *q.Waiting, *q.Dead)
	}
	return nil
}
