package workload

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	maxReceiveRecords = 100
	maxRetryDelay     = 800 * time.Millisecond
	// receiveAttempts is how often a worker tries a receive that has an idempotency key.
	receiveAttempts = 4
)

// longError is the longest error that a queue keeps.
var longError = strings.Repeat("x", 1024)

// worker is a simulated client that takes records from the queue.
type worker struct {
	*simulatedClient
	receives int
	// acks holds the receipts that the next receive acknowledges.
	acks []string
	// late holds the leases that the worker lets run out, and reports on afterwards.
	late []history.Lease
}

// receiveAndReportLoop receives records and reports on them until ctx ends. Once the producers have
// stopped, it acknowledges every record, so that the queue drains.
func (w *worker) receiveAndReportLoop(ctx context.Context) {
	for ctx.Err() == nil {
		w.sendActionsForEndedLeases(ctx, w.takeSomeExpiredLeases())
		limit, length := 1+w.rng.IntN(maxReceiveRecords), time.Duration(1+w.rng.IntN(3))*time.Second
		leases := w.receive(ctx, limit, length)
		if w.producing.Err() != nil && len(leases) > 0 {
			w.acks = receiptsOf(leases)
			continue
		}
		w.sendActionsForEndedLeases(ctx, w.someLeasesReplacedBy(leases))
		// The worker pauses only if the queue seems to have no backlog. A full reply suggests
		// a backlog. So does a single redelivered record, because an outage lets many leases
		// expire, and their records can return one at a time.
		if len(leases) < limit && (len(leases) != 1 || leases[0].Attempt == 1) {
			if w.sleepRandomly(ctx, w.interval); len(leases) > 0 && w.chanceOneIn(20) {
				w.extendAndWaitPastOriginalExpiry(ctx, leases, length)
			}
		}
		w.sendRandomActions(ctx, w.failBulkRecords(ctx, leases))
	}
}

// receive returns the leases of one receive. Half of the receives have an idempotency
// key. Those are repeated after a failure, and sometimes after a success too.
func (w *worker) receive(ctx context.Context, limit int, leaseDuration time.Duration) (leases []history.Lease) {
	request := openapi.ReceiveRequest{Limit: &limit, Wait: w.longPoll().String(), Lease: leaseDuration.String(), Ack: w.acks}
	var key string
	if w.acks, w.receives = nil, w.receives+1; w.chanceOneIn(2) {
		key = fmt.Sprintf("%s-%d", w.name, w.receives)
	}
	for range receiveAttempts {
		var reply openapi.ReceiveReply
		call, err := w.callQueueOnRandomBroker(ctx, queueCall{method: http.MethodPost, route: "/receive", idempotencyKey: key, body: request, reply: &reply})
		w.recordReport(history.LeaseReport{Call: call, Action: history.Ack, Receipts: request.Ack, Stale: reply.Stale}, err)
		if err == nil {
			for _, l := range w.recordReceive(call, key, reply) {
				if !slices.ContainsFunc(leases, func(held history.Lease) bool { return held.Receipt == l.Receipt }) {
					leases = append(leases, l)
				}
			}
		}
		if key == "" || (err == nil && !w.chanceOneIn(5)) || !w.sleepRandomly(ctx, w.interval) {
			break
		}
	}
	return leases
}

func (w *worker) recordReceive(call history.Call, idempotencyKey string, reply openapi.ReceiveReply) (leases []history.Lease) {
	for _, r := range reply.Records {
		leases = append(leases, history.Lease{
			Partition: r.Partition, Record: history.Record{Offset: r.Offset, Value: valueOf(r.Record)},
			Receipt: r.Receipt, Attempt: r.Attempt, Expires: w.toTimeSinceStart(&r.LeaseExpires), Due: w.toTimeSinceStart(r.DeliverAt),
		})
	}
	if len(leases) > 0 {
		w.updateHistory(func(h *history.History) {
			h.Queue.Receives = append(h.Queue.Receives, history.Receive{Call: call, Key: idempotencyKey, Leases: leases})
		})
	}
	return leases
}

// extendAndWaitPastOriginalExpiry extends leases when half of their time has passed, and then waits
// until their original expiry time is over.
func (w *worker) extendAndWaitPastOriginalExpiry(ctx context.Context, leases []history.Lease, leaseDuration time.Duration) {
	if sleepUnlessCancelled(ctx, leaseDuration/2) {
		_ = w.sendAndRecordAction(ctx, history.Extend, leases, leaseDuration, "")
		sleepUnlessCancelled(ctx, leaseDuration*3/4)
	}
}

// failBulkRecords fails the bulk producer's records with a long error text, which makes the queue's
// log grow, until bulkFailures reaches zero. Those records become dead and are redriven several
// times. It returns the other leases.
func (w *worker) failBulkRecords(ctx context.Context, leases []history.Lease) (others []history.Lease) {
	var failed []history.Lease
	for _, l := range leases {
		if isBulkRecord(l) && w.bulkFailures.Load() > int64(len(failed)) {
			failed = append(failed, l)
		} else {
			others = append(others, l)
		}
	}
	w.bulkFailures.Add(-int64(len(failed)))
	if w.sendAndRecordAction(ctx, history.Retry, failed, 0, longError) != nil {
		w.bulkFailures.Add(int64(len(failed)))
	}
	return others
}

// sendRandomActions picks an action, such as ack or retry, for each lease at random, and sends the
// actions to the queue.
func (w *worker) sendRandomActions(ctx context.Context, leases []history.Lease) {
	byAction := map[history.LeaseAction][]history.Lease{}
	for _, l := range leases {
		action := history.Ack
		switch percent := w.rng.IntN(100); {
		case percent < 2:
			w.late = append(w.late, l)
			continue
		case percent < 4:
			action = history.Reject
		case percent < 8:
			action = history.Release
		case percent < 16:
			action = history.Retry
		}
		byAction[action] = append(byAction[action], l)
	}
	_ = w.sendAndRecordAction(ctx, history.Reject, byAction[history.Reject], 0, "rejected")
	_ = w.sendAndRecordAction(ctx, history.Release, byAction[history.Release], 0, "")
	_ = w.sendAndRecordAction(ctx, history.Retry, byAction[history.Retry], w.randomMillis(maxRetryDelay), "failed")
	if w.chanceOneIn(2) {
		w.acks = receiptsOf(byAction[history.Ack])
	} else if w.sendAndRecordAction(ctx, history.Ack, byAction[history.Ack], 0, "") != nil {
		w.acks = receiptsOf(byAction[history.Ack])
	}
}

// takeSomeExpiredLeases removes some of the expired leases from w.late, and returns them.
func (w *worker) takeSomeExpiredLeases() (expired []history.Lease) {
	w.late = slices.DeleteFunc(w.late, func(l history.Lease) bool {
		if w.Elapsed() < l.Expires || w.chanceOneIn(2) {
			return false
		}
		expired = append(expired, l)
		return true
	})
	return expired
}

// someLeasesReplacedBy returns some of the earlier leases, of any worker, on the records that are
// now leased again. Reporting on one of them tests how the queue treats a receipt that a
// newer lease has replaced.
func (w *worker) someLeasesReplacedBy(leases []history.Lease) (earlier []history.Lease) {
	for _, l := range leases {
		if previous, ok := w.latestLeases.Swap(l.Value, l); ok && !isBulkRecord(l) && w.chanceOneIn(2) {
			earlier = append(earlier, previous.(history.Lease))
		}
	}
	return earlier
}

// sendActionsForEndedLeases reports on leases that have ended, mostly with an ack.
func (w *worker) sendActionsForEndedLeases(ctx context.Context, leases []history.Lease) {
	actions := []history.LeaseAction{history.Ack, history.Ack, history.Ack, history.Retry, history.Release, history.Reject}
	_ = w.sendAndRecordAction(ctx, actions[w.rng.IntN(len(actions))], leases, 0, "late")
}

// sendAndRecordAction makes one attempt at an action, unless there are no leases, and adds it to
// the history. delayOrExtension is the delay of a retry or the lease of an extension.
func (w *worker) sendAndRecordAction(ctx context.Context, action history.LeaseAction, leases []history.Lease, delayOrExtension time.Duration, errorText string) error {
	if len(leases) == 0 {
		return nil
	}
	r := history.LeaseReport{Action: action, Receipts: receiptsOf(leases), Length: delayOrExtension}
	var body any = openapi.Receipts{Receipts: r.Receipts}
	switch action {
	case history.Retry:
		body = openapi.RetryRequest{Receipts: r.Receipts, Delay: delayOrExtension.String(), Error: errorText}
	case history.Extend:
		body = openapi.ExtendRequest{Receipts: r.Receipts, Lease: delayOrExtension.String()}
	case history.Reject:
		body = openapi.RejectRequest{Receipts: r.Receipts, Error: errorText}
	}
	var err error
	r.Call, err = w.callQueueOnRandomBroker(ctx, queueCall{method: http.MethodPost, route: "/" + string(action), body: body})
	if apiErr, ok := errors.AsType[*client.Error](err); ok && apiErr.Code == apierr.StaleReceipt {
		r.Stale, err = apiErr.Stale, nil
	}
	w.recordReport(r, err)
	return err
}

func (w *worker) recordReport(r history.LeaseReport, err error) {
	if err != nil {
		r.Error = err.Error()
	}
	if len(r.Receipts) > 0 {
		w.updateHistory(func(h *history.History) { h.Queue.Reports = append(h.Queue.Reports, r) })
	}
}

func receiptsOf(leases []history.Lease) (receipts []string) {
	for _, l := range leases {
		receipts = append(receipts, l.Receipt)
	}
	return receipts
}

func isBulkRecord(l history.Lease) bool { return strings.HasPrefix(l.Value, bulkProducer) }
