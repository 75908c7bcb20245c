package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	// pollWait is how long each group poll waits for records. It is short because a
	// member's final, empty poll waits this long, and that time is part of the result.
	pollWait = 20 * time.Millisecond
	// tailWait is how long each fetch of the end-to-end mode waits for records. It is
	// therefore also the time that an idle reader takes to notice that the writers have
	// finished.
	tailWait = 200 * time.Millisecond
)

// readSchedule returns the schedule for a measured phase of reads.
func (c Config) readSchedule() requestSchedule {
	s := requestSchedule{connections: c.Connections, duration: c.Duration, requests: math.MaxInt64}
	if c.Rate > 0 {
		s.interval = max(1, time.Duration(c.BatchRecords)*time.Second/time.Duration(c.Rate))
	}
	return s
}

// writeSchedule returns the schedule for a phase of writes. It is limited to the
// number of requests that c.Records needs.
func (c Config) writeSchedule() requestSchedule {
	s, batch := c.readSchedule(), int64(c.BatchRecords)
	s.requests = (c.Records + batch - 1) / batch
	return s
}

func (b *Bench) measureProduce(ctx context.Context) (*phase, error) {
	p := b.beginPhase("producing", b.config.writeSchedule())
	if err := p.sendRequests(ctx, p.withMeasurement(b.newProduceFunc(b.config))); err != nil {
		return nil, err
	}
	return p, b.readBackAndCount(ctx)
}

// measureBatchingProducer measures calls that each pass one record to a shared client.Producer.
// Each of the schedule's connections is a goroutine that waits for its record's result.
func (b *Bench) measureBatchingProducer(ctx context.Context) (*phase, error) {
	producer := b.api.NewProducer(b.topic, client.ProducerOptions{})
	keys, value := make([]string, keyCount), []byte(recordValue(0, b.config.ValueBytes))
	for i := range keys {
		keys[i] = "user-" + strconv.Itoa(firstKey+i)
	}
	p := b.beginPhase("producing", b.config.writeSchedule())
	err := p.sendRequests(ctx, p.withMeasurement(func(ctx context.Context, t scheduledRequest) (int, error) {
		if _, err := producer.Produce(ctx, openapi.NewRecord{Key: &keys[t.number%keyCount], Value: value}); err != nil {
			return 0, err
		}
		return 1, nil
	}))
	if err := cmp.Or(err, producer.Close(ctx)); err != nil {
		return nil, err
	}
	b.written.Store(p.records.Load())
	return p, b.readBackAndCount(ctx)
}

// fillTopic writes the records for the Fetch and Group modes to read, with no rate
// limit.
func (b *Bench) fillTopic(ctx context.Context) error {
	const requestBytes = 128 << 10
	c := b.config
	c.Rate, c.BatchRecords = 0, max(1, requestBytes/c.ValueBytes)
	p := b.beginPhase("filling", c.writeSchedule())
	if err := p.sendRequests(ctx, p.withMeasurement(b.newProduceFunc(c))); err != nil {
		return err
	}
	if b.written.Load() == 0 {
		return errors.New("the time ran out before a record was written")
	}
	return nil
}

func (b *Bench) readBackAndCount(ctx context.Context) error {
	p := b.beginPhase("reading back", requestSchedule{})
	for _, err := range b.api.Stream(ctx, b.topic, nil, client.Query{}) {
		if err != nil {
			return err
		}
		p.records.Add(1)
	}
	b.read.Store(p.records.Load())
	return nil
}

// fillAndMeasureFetch fills the topic, and then measures fetches of BatchRecords records from
// random partitions and offsets.
func (b *Bench) fillAndMeasureFetch(ctx context.Context) (*phase, error) {
	if err := b.fillTopic(ctx); err != nil {
		return nil, err
	}
	filled, err := b.nonEmptyPartitions(ctx)
	if err != nil {
		return nil, err
	}
	p, limit := b.beginPhase("fetching", b.config.readSchedule()), b.config.BatchRecords
	err = p.sendRequests(ctx, p.withMeasurement(func(ctx context.Context, _ scheduledRequest) (int, error) {
		from := filled[rand.IntN(len(filled))]
		offset := rand.Int64N(max(1, *from.EndOffset-int64(limit)+1))
		reply, err := b.api.FetchPartition(ctx, b.topic, from.Partition, client.Query{Start: client.At(offset), Limit: limit})
		return len(reply.Records), err
	}))
	if err != nil {
		return nil, err
	}
	return p, b.readBackAndCount(ctx)
}

func (b *Bench) nonEmptyPartitions(ctx context.Context) (filled []openapi.Partition, err error) {
	all, err := b.api.Partitions(ctx, b.topic)
	if err != nil {
		return nil, err
	}
	for _, p := range all {
		if p.EndOffset != nil && *p.EndOffset > 0 {
			filled = append(filled, p)
		}
	}
	if len(filled) == 0 {
		return nil, errors.New("no partition that has a leader holds the records written")
	}
	return filled, nil
}

// measureGroupPolls measures consumer group polls, with one member per connection. Records
// that are still unread when the time is up are then polled without being
// measured, so that Run can compare the numbers written and read.
func (b *Bench) measureGroupPolls(ctx context.Context) (*phase, error) {
	acks := make([]string, b.config.Connections)
	poll := func(ctx context.Context, member, limit int, wait time.Duration) (int, error) {
		next := openapi.PollRequest{Member: strconv.Itoa(member), Ack: acks[member], Limit: &limit, Wait: wait.String(), SessionTimeout: "1h"}
		reply, err := b.api.Poll(ctx, b.topic, "bench", next)
		acks[member] = reply.Ack
		b.read.Add(int64(len(reply.Records)))
		return len(reply.Records), err
	}
	// Each member polls three times so that the assignment is stable before the
	// measurement: to join, to release partitions, and to claim released ones.
	for slot := range 3 * len(acks) {
		if _, err := poll(ctx, slot%len(acks), 1, 0); err != nil {
			return nil, err
		}
	}
	if err := b.fillTopic(ctx); err != nil {
		return nil, err
	}
	polling := func(limit int) requestFunc {
		return func(ctx context.Context, t scheduledRequest) (int, error) {
			if b.read.Load() >= b.written.Load() {
				return 0, errNoWorkLeft
			}
			return poll(ctx, t.connection, limit, pollWait)
		}
	}
	p := b.beginPhase("polling", b.config.readSchedule())
	if err := p.sendRequests(ctx, p.withMeasurement(polling(b.config.BatchRecords))); err != nil {
		return nil, err
	}
	rest := b.beginPhase("reading back", requestSchedule{connections: b.config.Connections, duration: readBackTimeout, requests: math.MaxInt64})
	return p, rest.sendRequests(ctx, rest.withMeasurement(polling(max(b.config.BatchRecords, 1000))))
}

// measureEndToEnd measures, for each record, the time from its scheduled send time until
// a waiting fetch returns it.
func (b *Bench) measureEndToEnd(ctx context.Context) (*phase, error) {
	var stopped atomic.Bool
	p := b.beginPhase("producing and fetching", b.config.writeSchedule())
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		defer stopped.Store(true)
		return p.sendRequests(ctx, b.newProduceFunc(b.config))
	})
	tasks.Go(func() error { return b.fetchUntilWritersStop(ctx, p, &stopped) })
	err := tasks.Wait()
	b.read.Store(p.records.Load())
	return p, err
}

// fetchUntilWritersStop fetches records and adds their latencies to p. It returns when a fetch that
// began after the writers stopped finds no records.
func (b *Bench) fetchUntilWritersStop(ctx context.Context, p *phase, writersStopped *atomic.Bool) error {
	q := client.Query{Limit: max(b.config.BatchRecords, 1000), Wait: tailWait}
	for {
		last := writersStopped.Load()
		reply, err := b.api.FetchTopic(ctx, b.topic, q)
		if err != nil || (last && len(reply.Records) == 0 && len(reply.Errors) == 0) {
			return err
		}
		for _, record := range reply.Records {
			var v timestampedValue
			if err := json.Unmarshal(record.Value, &v); err != nil {
				return fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
			}
			p.addRecordsAndLatency(1, v.Due)
		}
		q.Start = client.Cursor(reply.NextCursor)
	}
}
