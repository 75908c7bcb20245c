package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

// startQueue returns the API of a real broker on which the topic "t" has the values and the queue "q".
func startQueue(t *testing.T, s openapi.QueueSettings, values string) (http.Handler, *client.Client) {
	t.Parallel()
	broker := startBroker(t, 1)
	api := connect(t, client.Config{}, broker.ServeHTTP)
	_, err := api.CreateQueue(t.Context(), "t", "q", s)
	must(t, err)
	_, err = api.ProduceValues(t.Context(), "t", []byte(values), client.ValuesOptions{})
	must(t, err)
	return broker, api
}

// startWork runs Work on the queue "q". wait returns its result.
func startWork(t *testing.T, api *client.Client, o client.WorkOptions, handle func(context.Context, openapi.LeasedRecord) error) (cancel func(), wait func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	wait = sync.OnceValue(func() error { return api.Work(ctx, "t", "q", o, handle) })
	go wait() //nolint:errcheck // later calls return the same error
	t.Cleanup(func() { _ = wait() })
	return cancel, wait
}

// awaitCounts polls the queue "q" until it has the given counts.
func awaitCounts(t *testing.T, api *client.Client, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		q, err := api.Queue(t.Context(), "t", "q")
		must(t, err)
		got := fmt.Sprintf("backlog %d, leased %d, waiting %d, dead %d, done %d", *q.Backlog, *q.Leased, *q.Waiting, *q.Dead, *q.Done)
		if strings.Contains(got, want) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func isRoute(r *http.Request, name string) bool { return strings.HasSuffix(r.URL.Path, "/"+name) }

func TestWorkReportsEachKindOfResult(t *testing.T) {
	_, api := startQueue(t, openapi.QueueSettings{MaxAttempts: new(2), BackoffMin: new("0s")}, "0 1 2 3 4 5 6")
	cancel, wait := startWork(t, api, client.WorkOptions{Concurrency: 3}, func(_ context.Context, r openapi.LeasedRecord) error {
		switch r.Offset {
		case 0:
			return errors.New("failed \xff" + strings.Repeat("x", 2<<20))
		case 1:
			return fmt.Errorf("outer: %w", client.Reject(errors.New("inner")))
		case 2:
			panic("boom")
		case 3:
			runtime.Goexit()
		case 4:
			return client.RetryAfter(errors.New("later"), 1000*time.Hour)
		case 5:
			return client.RetryAfter(nil, time.Hour)
		}
		return client.Reject(nil)
	})
	awaitCounts(t, api, "backlog 0, leased 0, waiting 1, dead 4, done 2")
	cancel()
	must(t, wait())
	dead, err := api.QueueRecords(t.Context(), "t", "q", client.QueueRecordsQuery{})
	must(t, err)
	for i, want := range []string{"2 failed \ufffdxx", "1 outer: inner", "2 panic: boom", "2 the function called runtime.Goexit"} {
		if got := fmt.Sprint(dead.Records[i].Attempt, " ", *dead.Records[i].Error); !strings.HasPrefix(got, want) {
			t.Errorf("offset %d: got %.60q, want %q", i, got, want)
		}
	}
}

func TestWorkLeasesOnlyWhatItCanStartAndFinishesItBeforeStopping(t *testing.T) {
	_, api := startQueue(t, openapi.QueueSettings{}, "0 1 2 3 4 5 6 7")
	started, finish := make(chan struct{}, 8), make(chan struct{})
	cancel, wait := startWork(t, api, client.WorkOptions{Concurrency: 2}, func(ctx context.Context, r openapi.LeasedRecord) error {
		if r.Offset == 0 || r.Offset >= 5 {
			started <- struct{}{}
			<-finish
		}
		return ctx.Err()
	})
	<-started
	<-started
	awaitCounts(t, api, "backlog 2, leased 2, waiting 0, dead 0, done 4")
	cancel()
	close(finish)
	must(t, wait())
	awaitCounts(t, api, "backlog 2, leased 0, waiting 0, dead 0, done 6")
}

func TestWorkBatchesTheAcksThatArriveDuringARequest(t *testing.T) {
	const records = 200
	broker, direct := startQueue(t, openapi.QueueSettings{}, strings.Repeat("0 ", records))
	var handled sync.WaitGroup
	handled.Add(records)
	var acks atomic.Int64
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if isRoute(r, "ack") {
			acks.Add(1)
			handled.Wait()
		}
		broker.ServeHTTP(w, r)
	})
	startWork(t, api, client.WorkOptions{Concurrency: records}, func(context.Context, openapi.LeasedRecord) error {
		handled.Done()
		return nil
	})
	awaitCounts(t, direct, "done 200")
	if acks.Load() > records/10 {
		t.Errorf("%d records took %d ack requests", records, acks.Load())
	}
}

func TestWorkExtendsALeaseUntilItIsLost(t *testing.T) {
	broker, direct := startQueue(t, openapi.QueueSettings{Lease: new("2s")}, "0")
	var extensions atomic.Int64
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		// The fourth extension comes after the first lease would have ended.
		if broker.ServeHTTP(w, r); isRoute(r, "extend") && extensions.Add(1) == 4 {
			if _, err := direct.ResetQueue(t.Context(), "t", "q", openapi.ResetRequest{To: openapi.Latest}); err != nil {
				t.Error(err)
			}
		}
	})
	problems := make(chan error, 10)
	cancel, wait := startWork(t, api, client.WorkOptions{OnError: func(err error) { problems <- err }}, func(ctx context.Context, _ openapi.LeasedRecord) error {
		<-ctx.Done()
		if cause := context.Cause(ctx); !apierr.Is(cause, apierr.StaleReceipt) || extensions.Load() < 4 {
			t.Errorf("cancelled after %d extensions by %v", extensions.Load(), cause)
		}
		return ctx.Err()
	})
	if err := <-problems; !strings.Contains(err.Error(), "offset 0: the lease was lost") {
		t.Errorf("got %v", err)
	}
	cancel()
	must(t, wait())
}

func TestWorkRunsEachRecordOnceThroughLostRepliesAndBadGateways(t *testing.T) {
	broker, direct := startQueue(t, openapi.QueueSettings{}, "0 1 2 3 4 5")
	var mu sync.Mutex
	requests := map[string]int{}
	// The client gives up after each failure, so Work's own retries must keep the receive's key.
	api := connect(t, client.Config{RetryFor: -1}, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		requests[r.URL.Path]++
		count := requests[r.URL.Path]
		mu.Unlock()
		switch {
		case r.Method == http.MethodGet || count > 2:
			broker.ServeHTTP(w, r)
		case count == 1:
			dropReplies(broker)(w, r)
		default:
			http.Error(w, "<html>", http.StatusBadGateway)
		}
	})
	var calls atomic.Int64
	cancel, wait := startWork(t, api, client.WorkOptions{Concurrency: 3}, func(_ context.Context, r openapi.LeasedRecord) error {
		calls.Add(int64(r.Attempt))
		return nil
	})
	awaitCounts(t, direct, "done 6")
	cancel()
	if must(t, wait()); calls.Load() != 6 {
		t.Errorf("the attempts add up to %d", calls.Load())
	}
}

func TestWorkReleasesRecordsWhoseReplyWasOnItsWayWhenItStopped(t *testing.T) {
	broker, direct := startQueue(t, openapi.QueueSettings{Lease: new("1h")}, "0 1 2")
	var receives atomic.Int64
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if isRoute(r, "receive") && receives.Add(1) == 1 {
			broker.ServeHTTP(httptest.NewRecorder(), r)
			<-r.Context().Done()
			return
		}
		broker.ServeHTTP(w, r)
	})
	cancel, wait := startWork(t, api, client.WorkOptions{Concurrency: 3}, func(context.Context, openapi.LeasedRecord) error {
		t.Error("a record was started")
		return nil
	})
	awaitCounts(t, direct, "leased 3")
	cancel()
	must(t, wait())
	reply, err := direct.Receive(t.Context(), "t", "q", openapi.ReceiveRequest{Limit: new(3)})
	if err != nil || len(reply.Records) != 3 || reply.Records[0].Attempt != 1 {
		t.Errorf("got %+v, %v", reply, err)
	}
}

func TestWorkCreatesOnlyAMissingQueueAndEndsWhenItIsDeleted(t *testing.T) {
	broker, direct := startQueue(t, openapi.QueueSettings{}, "0")
	succeed := func(context.Context, openapi.LeasedRecord) error { return nil }
	if err := direct.Work(t.Context(), "t", "typo", client.WorkOptions{}, succeed); !apierr.Is(err, apierr.QueueNotFound) {
		t.Errorf("without Create: got %v", err)
	}
	must(t, direct.DeleteQueue(t.Context(), "t", "q"))
	// Someone else creates the queue just after Work has found it missing.
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			if _, err := direct.PutQueue(t.Context(), "t", "q", openapi.QueueSettings{MaxAttempts: new(3)}); err != nil {
				t.Error(err)
			}
		}
		broker.ServeHTTP(w, r)
	})
	handled := make(chan struct{})
	_, wait := startWork(t, api, client.WorkOptions{Create: true}, func(context.Context, openapi.LeasedRecord) error {
		close(handled)
		return nil
	})
	<-handled
	awaitCounts(t, direct, "done 1")
	if q, err := direct.Queue(t.Context(), "t", "q"); err != nil || q.MaxAttempts != 3 {
		t.Errorf("got %+v, %v", q, err)
	}
	must(t, direct.DeleteQueue(t.Context(), "t", "q"))
	if err := wait(); !apierr.Is(err, apierr.QueueNotFound) {
		t.Errorf("after the deletion: got %v", err)
	}
}

func TestQueueCallsSurviveLostRepliesAndListStaleReceipts(t *testing.T) {
	broker, direct := startQueue(t, openapi.QueueSettings{}, "0 1 2 3")
	ctx := t.Context()
	lossy := func() *client.Client { return connect(t, client.Config{}, dropReplies(broker), broker.ServeHTTP) }
	reply, err := lossy().Receive(ctx, "t", "q", openapi.ReceiveRequest{Limit: new(4)})
	if err != nil || len(reply.Records) != 4 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	receipt := func(i int) []string { return []string{reply.Records[i].Receipt} }
	must(t, lossy().AckReceipts(ctx, "t", "q"))
	must(t, lossy().AckReceipts(ctx, "t", "q", receipt(0)...))
	must(t, lossy().RetryReceipts(ctx, "t", "q", openapi.RetryRequest{Receipts: receipt(1), Delay: "1h"}))
	must(t, lossy().RejectReceipts(ctx, "t", "q", openapi.RejectRequest{Receipts: receipt(2)}))
	err = lossy().ExtendReceipts(ctx, "t", "q", openapi.ExtendRequest{Receipts: append(receipt(3), receipt(2)...)})
	if brokerErr, ok := errors.AsType[*client.Error](err); !ok || fmt.Sprint(brokerErr.Stale) != fmt.Sprint(receipt(2)) {
		t.Errorf("extending a rejected record: got %v", err)
	}
	must(t, lossy().ReleaseReceipts(ctx, "t", "q", receipt(3)...))
	awaitCounts(t, direct, "backlog 1, leased 0, waiting 1, dead 1, done 1")
	if q, err := direct.ElectQueueOwner(ctx, "t", "q", openapi.ElectRequest{Broker: 1}); err != nil || *q.Owner != 1 {
		t.Errorf("elect: got %+v, %v", q, err)
	}
}
