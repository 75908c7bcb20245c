// Package bench puts load on a cluster and measures it.
//
// A run touches only a topic that it creates, and deletes that topic however it
// ends. It succeeds only if it reads back as many records as were acknowledged.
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
	// overtime is what a run gets, beyond its timed phases, to read back.
	overtime       = 5 * time.Minute
	cleanUpTimeout = 15 * time.Second
	// retention frees the disks after a run that was killed.
	retention = "24h"
)

// Mode is what a run measures.
type Mode string

// The modes.
const (
	Produce  Mode = "produce"
	Fetch    Mode = "fetch"
	Group    Mode = "group"
	EndToEnd Mode = "end-to-end"
)

// Config describes a run. Every number but Rate is above zero.
type Config struct {
	Mode Mode
	// Duration bounds the measured phase, and the writing that comes before it
	// under Fetch and Group.
	Duration time.Duration
	// Records bounds what is written.
	Records int64
	// Rate is in records a second. At 0, each connection sends as soon as it has
	// its last reply.
	Rate                                  int
	Connections, BatchRecords, ValueBytes int
	Partitions                            int
	// Replicas is nil for the cluster's default.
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
	// Unsent counts requests that were due, but still held up when time ran out.
	Unsent   int64 `json:"unsent_requests"`
	Written  int64 `json:"written"`
	ReadBack int64 `json:"read_back"`
}

// Bench is one run.
type Bench struct {
	config Config
	api    *client.Client
	topic  string

	written, read atomic.Int64
	current       atomic.Pointer[phase]
}

// New prepares a run, and calls nothing yet.
func New(api *client.Client, c Config) *Bench {
	return &Bench{config: c, api: api, topic: "bench-" + strings.ToLower(rand.Text()[:10])}
}

// Progress tells in a line how far Run has got. Any goroutine may call it.
func (b *Bench) Progress() string {
	if p := b.current.Load(); p != nil {
		return p.String()
	}
	return "creating " + b.topic
}

// Run may be called once.
func (b *Bench) Run(ctx context.Context) (result Result, err error) {
	c := b.config
	limit := 2*c.Duration + overtime
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run is not over after %v", limit))
	defer cancel()
	topic, err := b.create(ctx)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, b.cleanUp(ctx)) }()
	modes := map[Mode]func(context.Context) (*phase, error){Produce: b.produce, Fetch: b.fetch, Group: b.group, EndToEnd: b.endToEnd}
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
		Latency: measured.latencies.summary(), Unsent: measured.unsent,
		Written: b.written.Load(), ReadBack: b.read.Load(),
	}, nil
}

// create outlasts ctx, since a call that is cut short may still make the topic.
func (b *Bench) create(ctx context.Context) (openapi.Topic, error) {
	settings := openapi.TopicSettings{Partitions: &b.config.Partitions, Replicas: b.config.Replicas, Retention: new(retention)}
	return b.api.CreateTopic(context.WithoutCancel(ctx), b.topic, settings)
}

func (b *Bench) cleanUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if err := b.api.DeleteTopic(ctx, b.topic); err != nil {
		return fmt.Errorf("topic %s is left behind: %w", b.topic, err)
	}
	return nil
}

// begin starts a phase, and makes it the one that Progress shows.
func (b *Bench) begin(name string, s schedule) *phase {
	p := &phase{name: name, schedule: s, start: time.Now()}
	b.current.Store(p)
	return p
}
