// Package bench puts load on a cluster and measures it.
//
// A run uses only a topic that it creates, and deletes that topic whether the run
// succeeds, fails or is interrupted. A run succeeds only if it reads back as many
// records as were acknowledged.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	// readBackTimeout is the time allowed for reading the records back, in addition
	// to the time for the measured phases.
	readBackTimeout = 5 * time.Minute
	cleanUpTimeout  = 15 * time.Second
	// topicRetention is the retention set on the benchmark's topic, so that its records still
	// expire if the run is killed before it can delete the topic.
	topicRetention = "24h"
)

// Mode is what a run measures.
type Mode string

// A run measures produce requests, the Go client's batching producer, fetches, group polls, or the
// time from produce to fetch.
const (
	Produce  Mode = "produce"
	Batching Mode = "batching"
	Fetch    Mode = "fetch"
	Group    Mode = "group"
	EndToEnd Mode = "end-to-end"
)

// Config describes a run. Every numeric field except Rate must be above zero.
type Config struct {
	Mode Mode
	// Duration is the time limit of the measured phase. In the modes Fetch and
	// Group, it also limits the earlier phase that writes the records.
	Duration time.Duration
	// Records is the maximum number of records to write.
	Records int64
	// Rate is the target rate in records per second. If it is 0, each connection
	// sends its next request as soon as it has the previous reply.
	Rate                                  int
	Connections, BatchRecords, ValueBytes int
	Partitions                            int
	// Replicas is the number of copies of each partition, or nil for the cluster's default.
	Replicas *int
}

// Result is what a run measured.
type Result struct {
	Mode         Mode `json:"mode"`
	Partitions   int  `json:"partitions"`
	Replicas     int  `json:"replicas"`
	Connections  int  `json:"connections"`
	BatchRecords int  `json:"batch_records"`
	ValueBytes   int  `json:"value_bytes"`
	Rate         int  `json:"rate"`

	Seconds          float64 `json:"seconds"`
	Records          int64   `json:"records"`
	RecordsPerSecond float64 `json:"records_per_second"`
	Latency          Latency `json:"latency_ms"`
	// Unsent is the number of requests that Rate scheduled but that had not been
	// sent when the time ran out, because earlier requests were slow.
	Unsent   int64 `json:"unsent_requests"`
	Written  int64 `json:"written"`
	ReadBack int64 `json:"read_back"`
}

// Bench is a single benchmark run.
type Bench struct {
	config Config
	api    *client.Client
	topic  string

	written, read atomic.Int64
	current       atomic.Pointer[phase]
}

// New returns a Bench with a random topic name. It does not contact the cluster.
func New(api *client.Client, c Config) *Bench {
	return &Bench{config: c, api: api, topic: "bench-" + strings.ToLower(rand.Text()[:10])}
}

// StatusLine returns a one-line status of the run. It is safe to call while Run is
// running.
func (b *Bench) StatusLine() string {
	if p := b.current.Load(); p != nil {
		return p.String()
	}
	return "creating " + b.topic
}

// Run creates the topic, takes the measurements and deletes the topic. It must be
// called at most once.
func (b *Bench) Run(ctx context.Context) (result Result, err error) {
	c := b.config
	limit := 2*c.Duration + readBackTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run is not over after %v", limit))
	defer cancel()
	topic, err := b.createTopic(ctx)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, b.deleteTopic(ctx)) }()
	modes := map[Mode]func(context.Context) (*phase, error){
		Produce: b.measureProduce, Batching: b.measureBatchingProducer, Fetch: b.fillAndMeasureFetch, Group: b.measureGroupPolls, EndToEnd: b.measureEndToEnd,
	}
	measured, err := modes[c.Mode](ctx)
	switch {
	case ctx.Err() != nil:
		return Result{}, context.Cause(ctx)
	case err != nil:
		return Result{}, err
	case b.read.Load() != b.written.Load():
		return Result{}, fmt.Errorf("%d records were acknowledged, but %d were read back", b.written.Load(), b.read.Load())
	}
	seconds, records := measured.elapsed.Seconds(), measured.records.Load()
	return Result{
		Mode: c.Mode, Partitions: topic.Partitions, Replicas: topic.Replicas,
		Connections: c.Connections, BatchRecords: c.BatchRecords, ValueBytes: c.ValueBytes, Rate: c.Rate,
		Seconds: seconds, Records: records, RecordsPerSecond: float64(records) / seconds,
		Latency: measured.latencies.percentiles(), Unsent: measured.unsent,
		Written: b.written.Load(), ReadBack: b.read.Load(),
	}, nil
}

// createTopic creates the topic. It ignores the cancellation of ctx, because a
// cancelled call could still create the topic and Run would not delete it.
func (b *Bench) createTopic(ctx context.Context) (openapi.Topic, error) {
	settings := openapi.TopicSettings{Partitions: &b.config.Partitions, Replicas: b.config.Replicas, Retention: new(topicRetention)}
	return b.api.CreateTopic(context.WithoutCancel(ctx), b.topic, settings)
}

func (b *Bench) deleteTopic(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if err := b.api.DeleteTopic(ctx, b.topic); err != nil {
		return fmt.Errorf("topic %s is left behind: %w", b.topic, err)
	}
	return nil
}

// beginPhase starts a phase, and makes it the one that StatusLine shows.
func (b *Bench) beginPhase(name string, s requestSchedule) *phase {
	p := &phase{name: name, requestSchedule: s, start: time.Now()}
	b.current.Store(p)
	return p
}
