package workload

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	outputTopic, pipeGroup = "piped", "pipe"
	pipeWorkers            = 2
	// A worker of the pipeline is paused for longer than its session, so that it wakes after
	// another worker has taken over its partitions.
	pipeSession, pipePause = 2 * time.Second, 4 * time.Second
)

var errWorkerCrashed = errors.New("the worker has crashed")

// pipeProcess is one process of a pipeline's worker. It is the worker's http.RoundTripper, and
// decides at each request whether the process is paused or crashes.
type pipeProcess struct {
	*simulatedClient
	crash context.CancelFunc

	mu          sync.Mutex // mu also guards rng, because heartbeats are sent by another goroutine.
	pausedUntil time.Time
	crashed     bool
}

// keepRunningPipeWorker copies the main topic into the output topic with client.Pipe, in one process
// after another, until ctx ends.
func (a *simulatedClient) keepRunningPipeWorker(ctx context.Context) {
	for number := 0; a.sleepRandomly(ctx, a.interval); number++ {
		running, crash := context.WithCancel(ctx)
		p := &pipeProcess{simulatedClient: a.newSimulatedClient(fmt.Sprintf("%s-%d", a.name, number)), crash: crash}
		first := a.rng.IntN(len(a.urls))
		api, err := client.New(client.Config{URLs: slices.Concat(a.urls[first:], a.urls[:first]), HTTPClient: &http.Client{Transport: p}})
		if err == nil {
			options := client.PipeOptions{ConsumeOptions: client.ConsumeOptions{Member: p.name, SessionTimeout: pipeSession}}
			err = api.Pipe(running, Topic, pipeGroup, outputTopic, options, transformForPipeline)
		}
		if err != nil && running.Err() == nil {
			a.updateHistory(func(h *history.History) { h.Pipeline.Errors = append(h.Pipeline.Errors, err.Error()) })
		}
		crash()
	}
}

func transformForPipeline(_ context.Context, input openapi.Record) (outputs []openapi.NewRecord, _ error) {
	for _, value := range history.OutputsOf(history.Record{Offset: input.Offset, Value: valueOf(input)}) {
		outputs = append(outputs, openapi.NewRecord{Key: input.Key, Value: strconv.AppendQuote(nil, value)})
	}
	return outputs, nil
}

// RoundTrip sends a request after a rest, or once a pause is over. Once the producers have stopped, the
// process is neither paused nor crashed any more, so that the pipeline catches up.
func (p *pipeProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	p.mu.Lock()
	if p.producing.Err() == nil && p.chanceOneIn(60) {
		p.pausedUntil = time.Now().Add(pipePause)
	} else if p.producing.Err() == nil && p.chanceOneIn(60) {
		p.crashed = true
	}
	wait, crashed := max(p.randomMillis(p.interval), time.Until(p.pausedUntil)), p.crashed
	p.mu.Unlock()
	if crashed {
		p.crash()
		return nil, errWorkerCrashed
	}
	time.Sleep(wait)
	return p.http.Transport.RoundTrip(req)
}

// ReadPipelineOutput fails unless the pipeline has finished every record of the main topic. It then
// adds the whole output topic to the history.
func (w *Workload) ReadPipelineOutput(ctx context.Context) error {
	api := w.BrokerClient(1)
	if group, err := api.Group(ctx, Topic, pipeGroup); err != nil {
		return err
	} else if group.Lag == nil || *group.Lag > 0 {
		return fmt.Errorf("the pipeline has not caught up: %+v", group.Partitions)
	}
	var records []openapi.Record
	for cursor := ""; ; {
		reply, err := api.FetchTopic(ctx, outputTopic, client.Query{Start: client.Cursor(cursor), Limit: 10_000})
		switch {
		case err != nil:
			return err
		case len(reply.Errors) > 0:
			return fmt.Errorf("reading the pipeline's output: %+v", reply.Errors)
		case len(reply.Records) == 0:
			outputs := splitByPartition(history.Call{Client: pipeGroup, Broker: 1}, records)
			w.updateHistory(func(h *history.History) { h.Pipeline.Finished, h.Pipeline.Outputs = true, outputs })
			return nil
		}
		records, cursor = append(records, reply.Records...), reply.NextCursor
	}
}
