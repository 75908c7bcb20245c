package queue

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/replica"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// The wait before the state is loaded again doubles from firstReloadDelay to maxReloadDelay.
	firstReloadDelay, maxReloadDelay = 10 * time.Millisecond, time.Second
	// retentionCheckInterval is how often a queue looks for records that retention has removed.
	retentionCheckInterval = 30 * time.Second
	// queuedCalls is how many calls can wait for the next round without blocking their senders.
	queuedCalls = 256
)

var errNotOwner = apierr.New(apierr.LeaderUnavailable, "the queue is changing owners")

// owner runs one queue for the length of one leadership of its log.
type owner struct {
	*Owners
	topicName, queueName string
	log                  queueLog
	logger               *slog.Logger
	calls                chan loopCall
	// stopped is closed when the leadership ends.
	stopped <-chan struct{}
	unread  unreadDueTimes
	// loggedFailure is the cause that run has logged last since it loaded the state. Only run uses it.
	loggedFailure string
}

// loopCall is work for the owner's loop.
type loopCall struct {
	run func(*ownerLoop)
	// refused, unless it is nil, is sent the cause if the call cannot be run. It must have room for it.
	refused chan<- error
}

func newOwner(ctx context.Context, owners *Owners, leader *replica.Leader, topicName, queueName string) *owner {
	logger := owners.Logger.With("topic", topicName, "queue", queueName)
	return &owner{
		Owners: owners, topicName: topicName, queueName: queueName, logger: logger,
		log: queueLog{leader: leader, logger: logger}, calls: make(chan loopCall, queuedCalls), stopped: ctx.Done(),
	}
}

// run serves the queue until ctx ends. After any failure it loads the state from the log again.
func (o *owner) run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() {
		for pause.For(ctx, retentionCheckInterval) {
			_ = o.fetchBoundsAndExpire(ctx, nil) // It fails only if the queue cannot run, which is logged below.
		}
	})
	for delay := firstReloadDelay; ; delay = min(2*delay, maxReloadDelay) {
		l, err := newLoop(ctx, o)
		if err == nil {
			delay, o.loggedFailure = firstReloadDelay, ""
			err = l.run(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		o.logFailureIfNew(err)
		o.refuseCalls(err, delay)
	}
}

// logFailureIfNew logs why the queue cannot run, unless it has just logged the same cause. A change
// of owners is routine, and is not logged.
func (o *owner) logFailureIfNew(cause error) {
	if text := cause.Error(); text != o.loggedFailure && !apierr.Is(cause, apierr.LeaderUnavailable) {
		o.loggedFailure = text
		o.logger.Warn("the queue cannot serve calls", "error", cause)
	}
}

// refuseCalls fails the calls that arrive, for the given time or until the metadata changes.
func (o *owner) refuseCalls(cause error, delay time.Duration) {
	_, viewReplaced := o.Cache.Watch()
	for over := time.After(delay); ; {
		select {
		case c := <-o.calls:
			if c.refused != nil {
				c.refused <- cause
			}
			continue
		case <-over:
		case <-viewReplaced:
		case <-o.stopped:
		}
		return
	}
}

// lookUp returns the view's records of the queue and its topic.
func (o *owner) lookUp(view *meta.View) (meta.Topic, meta.Queue, error) {
	topic, _ := view.Topic(o.topicName)
	q, ok := view.Queue(topic.ID, o.queueName)
	if !ok || q.LogKey(topic.ID) != o.log.leader.Key() {
		return topic, q, errNotOwner
	}
	return topic, q, nil
}

func (o *owner) submitToLoop(ctx context.Context, c loopCall) error {
	select {
	case o.calls <- c:
		return nil
	case <-o.stopped:
		return errNotOwner
	case <-ctx.Done():
		return errTimeout
	}
}

var errTimeout = apierr.New(apierr.Timeout, "the queue's owner did not answer in time")

// runInLoop runs f in the loop, and returns once whatever f has changed or seen is committed.
// After an error, f may still run, so the caller must not touch what f writes.
func (o *owner) runInLoop(ctx context.Context, f func(*ownerLoop)) error {
	done := make(chan error, 1)
	err := o.submitToLoop(ctx, loopCall{refused: done, run: func(l *ownerLoop) {
		f(l)
		l.replies = append(l.replies, done)
	}})
	if err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-o.stopped:
		return errNotOwner
	case <-ctx.Done():
		return errTimeout
	}
}

// runInLoopAndWrite is like runInLoop, but it writes to the log even if f changes nothing. The write
// proves that this broker is still the owner. An owner that has been replaced could otherwise
// confirm an ack that it has not recorded, such as one for a lease that its successor made.
func runInLoopAndWrite[T any](ctx context.Context, o *owner, f func(*ownerLoop) T) (result T, _ error) {
	var fromLoop T
	err := o.runInLoop(ctx, func(l *ownerLoop) { fromLoop, l.mustWrite = f(l), true })
	if err != nil {
		return result, err
	}
	return fromLoop, nil
}
