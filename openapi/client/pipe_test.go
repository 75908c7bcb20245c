package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

type transformFunc = func(context.Context, openapi.Record) ([]openapi.NewRecord, error)

// pipeline is a real broker with the input topic "t" and the output topic "out".
type pipeline struct {
	t      *testing.T
	broker http.Handler
	api    *client.Client
}

func startPipeline(t *testing.T, outputPartitions int, inputs string) pipeline {
	t.Parallel()
	p := pipeline{t: t, broker: startBroker(t, 1)}
	p.api = connect(t, client.Config{}, p.broker.ServeHTTP)
	_, err := p.api.CreateTopic(t.Context(), "out", openapi.TopicSettings{Partitions: &outputPartitions, MaxRecordBytes: new(1024)})
	must(t, err)
	p.put(inputs)
	return p
}

func (p pipeline) put(inputs string) {
	_, err := p.api.ProduceValues(p.t.Context(), "t", []byte(inputs), client.ValuesOptions{})
	must(p.t, err)
}

// drain runs a worker until it has read all inputs.
func (p pipeline) drain(api *client.Client, group string, batchRecords int, transform transformFunc) error {
	options := client.PipeOptions{ConsumeOptions: client.ConsumeOptions{UntilIdle: true, BatchRecords: batchRecords}}
	return api.Pipe(p.t.Context(), "t", group, "out", options, transform)
}

// expect checks the outputs, partition after partition, and the committed offset of the group "g".
func (p pipeline) expect(outputs string, committed int64) {
	p.t.Helper()
	records := readAll(p.t, p.api, "out")
	slices.SortStableFunc(records, func(a, b openapi.Record) int { return a.Partition - b.Partition })
	group, err := p.api.Group(p.t.Context(), "t", "g")
	must(p.t, err)
	if got, at := values(records), group.Partitions[0].CommittedOffset; got != outputs || at != committed {
		p.t.Fatalf("got %q and the committed offset %d, want %q and %d", got, at, outputs, committed)
	}
}

func copyValue(_ context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
	return []openapi.NewRecord{{Value: r.Value}}, nil
}

func TestPipeKeepsAnInputsOutputsInOneRequest(t *testing.T) {
	p := startPipeline(t, 1, "0 1 2 3 4 5 6")
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if isRoute(r, "records") && r.ContentLength > 250 { // room for three outputs
			http.Error(w, "a proxy's limit", http.StatusRequestEntityTooLarge)
			return
		}
		p.broker.ServeHTTP(w, r)
	})
	must(t, p.drain(api, "g", 0, func(_ context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		return slices.Repeat([]openapi.NewRecord{{Value: r.Value}}, int(r.Offset%4)), nil
	}))
	p.expect("1 2 2 3 3 3 5 6 6", 7)
}

func TestPipeCompletesARequestThatReachedOnlySomePartitions(t *testing.T) {
	p := startPipeline(t, 2, "0 1 2 3 4 5 6")
	evenAndOdd := func(_ context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		return []openapi.NewRecord{{Value: r.Value, Partition: new(int(r.Offset % 2))}}, nil
	}
	onlyPartition0 := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		kept := regexp.MustCompile(`(?m)^\{"partition":1,.*\n`).ReplaceAll(body, nil)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(kept)), int64(len(kept))
		if len(kept) == len(body) {
			p.broker.ServeHTTP(w, r)
			return
		}
		p.broker.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = fmt.Fprint(w, `{"error":{"code":"internal","retryable":false,"partitions":[{"partition":0,"outcome":"written"},{"partition":1,"outcome":"rejected"}]}}`)
	})
	if err := p.drain(onlyPartition0, "g", 5, evenAndOdd); !apierr.Is(err, apierr.Internal) {
		t.Fatalf("got %v", err)
	}
	p.expect("0 2 4", 0)
	must(t, p.drain(p.api, "g", 2, evenAndOdd))
	p.expect("0 2 4 6 1 3 5", 7)
}

func TestAPipeThatWakesAfterItsSuccessorAddsNothing(t *testing.T) {
	p := startPipeline(t, 1, "0 1 2")
	options := client.PipeOptions{ConsumeOptions: client.ConsumeOptions{Member: "paused", UntilIdle: true}}
	must(t, p.api.Pipe(t.Context(), "t", "g", "out", options, func(ctx context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		if r.Offset == 0 {
			must(t, p.api.LeaveGroup(ctx, "t", "g", "paused")) // as if its session had expired
			p.put("3")
			must(t, p.drain(p.api, "g", 2, copyValue))
		}
		return []openapi.NewRecord{{Value: []byte(`"late"`)}}, nil
	}))
	p.expect("0 1 2 3", 4)
}

func TestPipeStopsAtTheInputThatFails(t *testing.T) {
	p := startPipeline(t, 1, "0 1 2 3 4 5 6 7")
	errBad := errors.New("bad")
	transform := func(ctx context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		switch r.Offset {
		case 2:
			return []openapi.NewRecord{number(-1)}, errBad
		case 5:
			return []openapi.NewRecord{number(-1), {ValueBase64: make([]byte, 2000)}}, nil
		}
		return copyValue(ctx, r)
	}
	skipTo := func(offset int64) {
		_, err := p.api.ResetGroup(t.Context(), "t", "g", openapi.ResetRequest{Offsets: openapi.Offsets{0: offset}})
		must(t, err)
	}
	if err := p.drain(p.api, "g", 0, transform); !errors.Is(err, errBad) || err.Error() != "t, partition 0, offset 2: bad" {
		t.Fatalf("got %v", err)
	}
	p.expect("0 1", 2)
	skipTo(3)
	if err := p.drain(p.api, "g", 0, transform); !apierr.Is(err, apierr.RecordTooLarge) || !strings.Contains(err.Error(), "offset 5: ") {
		t.Fatalf("got %v", err)
	}
	p.expect("0 1 3 4", 5)
	skipTo(6)
	must(t, p.drain(p.api, "g", 0, transform))
	p.expect("0 1 3 4 6 7", 8)
}

func TestAStoppedPipeKeepsItsFinishedWork(t *testing.T) {
	p := startPipeline(t, 1, "0 1 2 3")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	must(t, p.api.Pipe(ctx, "t", "g", "out", client.PipeOptions{}, func(ctx context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		if r.Offset == 1 {
			cancel()
		}
		return copyValue(ctx, r)
	}))
	p.expect("0 1", 2)
	if group, err := p.api.Group(t.Context(), "t", "g"); err != nil || len(group.Members) != 0 {
		t.Errorf("got %+v and %v, want no members", group, err)
	}
}

func TestPipeOutlastsItsClientsRetries(t *testing.T) {
	p := startPipeline(t, 1, "0 1")
	var polls, produces, reported atomic.Int64
	api := connect(t, client.Config{RetryFor: -1}, func(w http.ResponseWriter, r *http.Request) {
		if isRoute(r, "poll") && polls.Add(1) == 1 || isRoute(r, "records") && produces.Add(1) == 2 {
			dropReplies(p.broker)(w, r)
		}
		p.broker.ServeHTTP(w, r)
	})
	options := client.PipeOptions{ConsumeOptions: client.ConsumeOptions{UntilIdle: true}, OnError: func(error) { reported.Add(1) }}
	must(t, api.Pipe(t.Context(), "t", "g", "out", options, copyValue))
	if p.expect("0 1", 2); reported.Load() != 2 {
		t.Errorf("%d failures were reported, want 2", reported.Load())
	}
	if err := api.Pipe(t.Context(), "t", "g", "absent", client.PipeOptions{}, copyValue); !apierr.Is(err, apierr.TopicNotFound) {
		t.Errorf("without an output topic: got %v", err)
	}
}

func TestASlowPipeSendsHeartbeatsAndStoresAsItGoes(t *testing.T) {
	p := startPipeline(t, 1, "0 1")
	heartbeats := make(chan struct{}, 100)
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if p.broker.ServeHTTP(w, r); isRoute(r, "heartbeat") {
			heartbeats <- struct{}{}
		}
	})
	options := client.PipeOptions{ConsumeOptions: client.ConsumeOptions{UntilIdle: true, SessionTimeout: 3 * time.Second}}
	must(t, api.Pipe(t.Context(), "t", "g", "out", options, func(ctx context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		if r.Offset == 1 {
			p.expect("0", 0)
			return copyValue(ctx, r)
		}
		for started := time.Now(); time.Since(started) < time.Second; {
			select {
			case <-heartbeats:
			case <-time.After(time.Minute):
				return nil, errors.New("no heartbeat")
			}
		}
		return copyValue(ctx, r)
	}))
	p.expect("0 1", 2)
}

func TestOnlyANewGroupTopicOrGenerationStoresTheSameOffsetsAgain(t *testing.T) {
	p := startPipeline(t, 1, "0 1")
	resetAndDrain := func(api *client.Client) {
		_, err := p.api.ResetGroup(t.Context(), "t", "g", openapi.ResetRequest{To: openapi.Earliest})
		must(t, err)
		must(t, p.drain(api, "g", 0, copyValue))
	}
	resetAndDrain(p.api)
	resetAndDrain(p.api)
	p.expect("0 1", 2)
	topic, err := p.api.Topic(t.Context(), "t")
	must(t, err)
	if marks, err := p.api.Sources(t.Context(), "out"); err != nil || len(marks) != 1 || marks[0].Source != "g."+topic.ID+".0.0" || marks[0].Sequence != 1 {
		t.Errorf("the marks are %+v, %v", marks, err)
	}

	for _, end := range []string{"a", "b"} { // the longest names, which differ only at their ends
		must(t, p.drain(p.api, strings.Repeat("g", 199)+end, 0, copyValue))
	}
	p.expect("0 1 0 1 0 1", 2)

	resetAndDrain(connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		reply := httptest.NewRecorder()
		p.broker.ServeHTTP(reply, r)
		w.WriteHeader(reply.Code)
		_, _ = w.Write(bytes.Replace(reply.Body.Bytes(), []byte(`"generations":{"0":0}`), []byte(`"generations":{"0":1}`), 1))
	}))
	p.expect("0 1 0 1 0 1 0 1", 2)

	must(t, p.api.DeleteTopic(t.Context(), "t"))
	_, err = p.api.CreateTopic(t.Context(), "t", openapi.TopicSettings{})
	must(t, err)
	p.put("9")
	resetAndDrain(p.api)
	p.expect("0 1 0 1 0 1 0 1 9", 1)
}
