package suite

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

func (s *Suite) benchPush(ctx context.Context) error {
	var endpoint pushEndpoint
	server := httptest.NewServer(&endpoint)
	defer server.Close()
	shape := unorderedQueue
	shape.Push = side.PushTarget{Addr: server.Listener.Addr().String(), Concurrency: 64}

	// As in queueTrial, a short first pass warms the system up and sizes the measured one.
	measure := func(name side.SystemName, running side.System) (float64, int64, error) {
		pusher := running.(side.PushSystem)
		filled, err := fillTopicCyclingRecords(pusher, keyedRecords, s.applyScale(5))
		if err != nil {
			return 0, 0, err
		}
		warmUp, err := endpoint.measurePush(ctx, pusher, filled.records)
		if err != nil {
			return 0, 0, err
		}
		if filled, err = fillTopicCyclingRecords(pusher, keyedRecords, 1+int(warmUp.recordsPerSecond()*s.Window.Seconds())/side.BatchRecords); err != nil {
			return 0, 0, err
		}
		var measured throughput
		err = s.runWithCPUProfile(name, running, func() (err error) {
			measured, err = endpoint.measurePush(ctx, pusher, filled.records)
			return err
		})
		return measured.recordsPerSecond(), warmUp.records + filled.records, err
	}
	return s.compare(ctx, s.newComparison(report.Comparison{Title: "Push to a local endpoint, 64 requests at once", Sides: []side.SystemName{side.Floor}}, shape, measure))
}

// pushEndpoint is an HTTP handler that reads each request and answers 204 at once.
type pushEndpoint struct{ pass atomic.Pointer[pushPass] }

// pushPass counts the requests of one call of measurePush.
type pushPass struct {
	expected    int64
	arrived     atomic.Int64
	first, last chan time.Time // each receives the time at which that request arrived
}

func (e *pushEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return // The sender has gone, so the request does not count.
	}
	switch pass := e.pass.Load(); pass.arrived.Add(1) {
	case 1:
		pass.first <- time.Now()
	case pass.expected:
		pass.last <- time.Now()
	}
	w.WriteHeader(http.StatusNoContent)
}

// measurePush has a system push the records that it holds, of which there must be at least two. The
// time runs from the first request to the last. It fails unless there is one request for each record.
func (e *pushEndpoint) measurePush(ctx context.Context, pusher side.PushSystem, records int64) (throughput, error) {
	pass := &pushPass{expected: records, first: make(chan time.Time, 1), last: make(chan time.Time, 1)}
	e.pass.Store(pass)
	if err := pusher.StartPush(); err != nil {
		return throughput{}, err
	}
	var elapsed time.Duration
	select {
	case <-ctx.Done():
		return throughput{}, context.Cause(ctx)
	case last := <-pass.last:
		elapsed = last.Sub(<-pass.first)
	}
	if err := pusher.FinishPush(); err != nil {
		return throughput{}, err
	}
	if arrived := pass.arrived.Load(); arrived != records {
		return throughput{}, fmt.Errorf("%d records were pushed in %d requests", records, arrived)
	}
	return throughput{records, elapsed}, nil
}
