// Package route takes a call to the broker that leads a partition. It finds the
// leader in the metadata, has the caller reach it locally or over the network,
// and retries through a change of leader.
package route

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// The wait between two attempts starts at firstRetryDelay and doubles up to
// MaxRetryDelay. A new view of the metadata cuts the wait short, and a new leader
// makes it start again.
const (
	firstRetryDelay = 5 * time.Millisecond
	MaxRetryDelay   = 200 * time.Millisecond
)

// Router routes the calls of one broker.
type Router struct {
	// Self is this broker's id.
	Self  int
	Cache *metastore.Cache
}

// Request is the part of a Call that concerns one partition.
type Request struct {
	// Index is the request's position in the slice that Run was given.
	Index int
	Key   meta.PartitionKey
	// Err is the outcome of the latest attempt, and nil once one has succeeded.
	Err error
}

// Call holds the functions with which Router.Run calls the partitions' leaders and decides whether
// to retry.
type Call struct {
	// Check returns an error once the topic or queue that the partitions belong
	// to is gone. All unfinished requests then fail with that error.
	Check func(*meta.View) error
	// Name describes a partition in the error that says that it has no leader.
	Name func(meta.PartitionKey) string
	// Attempt makes one call to a leader and sets each request's Err. Attempts
	// at different leaders run concurrently.
	Attempt func(ctx context.Context, leader int, requests []*Request)
	// Retry reports whether a failed request gets another attempt.
	Retry func(*meta.View, *Request) bool
}

// Run returns when each request has succeeded or failed and will not be retried, or when ctx
// ends. Requests that have the same leader share an attempt, and one leader
// never delays another's requests. A request whose Err is already set is skipped.
func (r Router) Run(ctx context.Context, call Call, requests []Request) {
	pending := make([]*Request, 0, len(requests))
	for i := range requests {
		if requests[i].Index = i; requests[i].Err == nil {
			pending = append(pending, &requests[i])
		}
	}
	r.retryUntilDone(ctx, call, pending)
}

func (r Router) retryUntilDone(ctx context.Context, call Call, requests []*Request) {
	for delay, previousLeader := firstRetryDelay, 0; len(requests) > 0; delay = min(2*delay, MaxRetryDelay) {
		view, replaced := r.Cache.Watch()
		if err := call.Check(view); err != nil {
			SetErr(requests, err)
			return
		}
		leader := requests[0].Leader(view)
		if !allLedBy(view, leader, requests) {
			r.runPerLeader(ctx, call, view, requests)
			return
		}
		if leader != previousLeader {
			// A new leader may refuse the first attempt because it has not seen its election yet.
			delay, previousLeader = firstRetryDelay, leader
		}
		r.attempt(ctx, call, leader, requests)
		requests = r.requestsToRetry(call, requests)
		if len(requests) == 0 || !pause.ForOrUntil(ctx, delay, replaced) {
			return
		}
	}
}

// requestsToRetry returns the requests that get another attempt. If their topic or
// queue was deleted during the attempt, the deletion becomes their error.
func (r Router) requestsToRetry(call Call, requests []*Request) []*Request {
	requests = slices.DeleteFunc(requests, func(q *Request) bool { return q.Err == nil })
	view := r.Cache.View()
	if err := call.Check(view); err != nil {
		SetErr(requests, err)
		return nil
	}
	return slices.DeleteFunc(requests, func(q *Request) bool { return !call.Retry(view, q) })
}

// runPerLeader runs each leader's requests on a goroutine of their own.
func (r Router) runPerLeader(ctx context.Context, call Call, view *meta.View, requests []*Request) {
	byLeader := map[int][]*Request{}
	for _, q := range requests {
		leader := q.Leader(view)
		byLeader[leader] = append(byLeader[leader], q)
	}
	var running sync.WaitGroup
	for _, group := range byLeader {
		running.Go(func() { r.retryUntilDone(ctx, call, group) })
	}
	running.Wait()
}

func (r Router) attempt(ctx context.Context, call Call, leader int, requests []*Request) {
	switch leader {
	case 0:
		for _, q := range requests {
			q.Err = apierr.New(apierr.LeaderUnavailable, "%s has no leader; see GET /v1/cluster for the brokers that are down", call.Name(q.Key))
		}
	case r.Self:
		call.Attempt(ctx, leader, requests)
	default:
		// A leader that has vanished never answers, so the attempt is cancelled when its leadership ends.
		ctx, stop := r.Cache.ContextUntil(ctx, func(view *meta.View) bool { return !allLedBy(view, leader, requests) })
		defer stop()
		call.Attempt(ctx, leader, requests)
	}
}

// Leader returns the broker that leads the request's partition in the view, or 0.
func (q *Request) Leader(view *meta.View) int { return view.Leader(view.Partition(q.Key)) }

func allLedBy(view *meta.View, leader int, requests []*Request) bool {
	return !slices.ContainsFunc(requests, func(q *Request) bool { return q.Leader(view) != leader })
}

// SetErr gives all the requests the same outcome.
func SetErr(requests []*Request, err error) {
	for _, q := range requests {
		q.Err = err
	}
}

// RetryIfLeaderUnavailable is the Call.Retry that retries only when the leader was missing or did
// not answer.
func RetryIfLeaderUnavailable(_ *meta.View, q *Request) bool {
	return apierr.Is(q.Err, apierr.LeaderUnavailable)
}
