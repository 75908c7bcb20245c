package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/push"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// A pusher's receive waits up to pushWait for records. If it asks only for records ahead of need, it
// waits up to aheadWait, because the pusher cannot ask for records that it does need until then.
const pushWait, aheadWait = time.Minute, 50 * time.Millisecond

var errPushing = apierr.New(apierr.Conflict, `the queue pushes its records to a URL, so workers cannot receive them; "push":{} turns that off`)

// applyPushSettings passes the queue's settings to its pusher, which it starts when the queue first
// needs one. It fails the waiting receives that the settings no longer allow.
func (l *ownerLoop) applyPushSettings(ctx context.Context) {
	if l.pusher == nil && l.queue.Push != nil {
		pusher := push.New(push.Config{Queue: &pushedQueue{owner: l.owner}, Topic: l.topicName, Dial: l.DialPush, Now: l.Now, Logger: l.logger})
		l.pusher = pusher
		l.background.Go(func() { pusher.Run(ctx) })
	}
	if l.pusher == nil {
		return
	}
	l.pusher.SetSettings(l.queue)
	for place := l.receivers.Front(); place != nil; {
		r := place.Value.(*waitingReceive)
		if place = place.Next(); !l.allowsReceive(r.query) {
			l.removeReceiver(r)
			r.done <- errPushing
		}
	}
}

// allowsReceive reports whether a receive may get records. While a queue pushes, only its pusher
// may, and otherwise only workers.
func (l *ownerLoop) allowsReceive(q receiveQuery) bool { return q.byPusher == (l.queue.Push != nil) }

// pushStatus returns the status of the queue's endpoint, or nil if the queue does not push.
func (l *ownerLoop) pushStatus() *push.Status {
	if l.queue.Push == nil {
		return nil
	}
	status, counts := l.pusher.Status(), l.scheduler.Counts()
	// With nothing to send, the pusher cannot learn that the endpoint is back.
	status.BackingOff = status.BackingOff && counts.Available+counts.Leased+counts.Waiting > 0
	return &status
}

// pushedQueue implements push.Queue.
type pushedQueue struct {
	owner *owner

	mu sync.Mutex
	// outcomes holds the reports that the loop has not taken yet.
	outcomes []push.Outcome
}

func (q *pushedQueue) Lease(ctx context.Context, r push.LeaseRequest) ([]scheduler.Lease, []*store.Record, error) {
	key, wait := rand.Text(), pushWait
	if r.Ahead == r.Limit {
		wait = aheadWait
	}
	request := scheduler.Request{Key: key, Caller: key, Limit: r.Limit, MaxBytes: r.MaxBytes, LeaseMS: r.Length.Milliseconds()}
	reply, err := q.owner.receive(ctx, receiveQuery{Request: request, WaitMS: wait.Milliseconds(), byPusher: true, ahead: r.Ahead})
	return reply.Leases, reply.Records, err
}

// Report makes one call to the loop for all the outcomes that arrive until the loop runs that call.
// Nobody waits for their entries, so those usually share the write of the next leases.
func (q *pushedQueue) Report(ctx context.Context, o push.Outcome) {
	q.mu.Lock()
	q.outcomes = append(q.outcomes, o)
	first := len(q.outcomes) == 1
	q.mu.Unlock()
	if first {
		_ = q.owner.submitToLoop(ctx, loopCall{run: q.applyOutcomes}) // It fails only if the pusher is stopping.
	}
}

func (q *pushedQueue) applyOutcomes(l *ownerLoop) {
	q.mu.Lock()
	outcomes := q.outcomes
	q.outcomes = nil
	q.mu.Unlock()
	for i := range outcomes {
		outcomes[i].ApplyTo(l.scheduler, l.now)
	}
}

func (q *pushedQueue) Pause(ctx context.Context, settings meta.Queue, reason string) error {
	settings.Paused, settings.PausedReason = true, reason
	_, err := q.owner.Client.UpdateQueue(ctx, meta.UserTopicID(q.owner.log.leader.Key().TopicID), settings)
	if errors.Is(err, metastore.ErrConflict) {
		return nil
	}
	return err
}

func (q *pushedQueue) MemoryShareBytes() int { return q.owner.memoryShareBytes() }
