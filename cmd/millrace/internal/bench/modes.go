package bench

import (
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
	// pollWait is short, since the last members to finish wait it out.
	pollWait = 20 * time.Millisecond
	// tailWait is how long an idle reader takes to see that the writers are done.
	tailWait = 200 * time.Millisecond
)

// reading is the schedule of measured reads.
func (c Config) reading() schedule {
	s := schedule{connections: c.Connections, duration: c.Duration, requests: math.MaxInt64}
	if c.Rate > 0 {
		s.interval = max(1, time.Duration(c.BatchRecords)*time.Second/time.Duration(c.Rate))
	}
	return s
}

// writing is the schedule of measured writes.
func (c Config) writing() schedule {
	s, batch := c.reading(), int64(c.BatchRecords)
	s.requests = (c.Records + batch - 1) / batch
	return s
}

func (b *Bench) produce(ctx context.Context) (*phase, error) {
	p := b.begin("producing", b.config.writing())
	if err := p.drive(ctx, p.timed(b.writer(b.config))); err != nil {
		return nil, err
	}
	return p, b.readBack(ctx)
}

// fill writes the records that a read is measured on, as fast as it can.
func (b *Bench) fill(ctx context.Context) error {
	const requestBytes = 128 << 10
	c := b.config
	c.Rate, c.BatchRecords = 0, max(1, requestBytes/c.ValueBytes)
	p := b.begin("filling", c.writing())
	if err := p.drive(ctx, p.timed(b.writer(c))); err != nil {
		return err
	}
	if b.written.Load() == 0 {
		return errors.New("the time ran out before a record was written")
	}
	return nil
}

func (b *Bench) readBack(ctx context.Context) error {
	p := b.begin("reading back", schedule{})
	for _, err := range b.api.Stream(ctx, b.topic, nil, client.Query{}) {
		if err != nil {
			return err
		}
		p.records.Add(1)
	}
	b.read.Store(p.records.Load())
	return nil
}

// fetch reads whole batches from random places.
func (b *Bench) fetch(ctx context.Context) (*phase, error) {
	if err := b.fill(ctx); err != nil {
		return nil, err
	}
	filled, err := b.filledPartitions(ctx)
	if err != nil {
		return nil, err
	}
	p, limit := b.begin("fetching", b.config.reading()), b.config.BatchRecords
	err = p.drive(ctx, p.timed(func(ctx context.Context, _ turn) (int, error) {
		from := filled[rand.IntN(len(filled))]
		offset := rand.Int64N(max(1, *from.EndOffset-int64(limit)+1))
		reply, err := b.api.FetchPartition(ctx, b.topic, from.Partition, client.Query{Start: client.At(offset), Limit: limit})
		return len(reply.Records), err
	}))
	if err != nil {
		return nil, err
	}
	return p, b.readBack(ctx)
}

func (b *Bench) filledPartitions(ctx context.Context) (filled []openapi.Partition, err error) {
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

// group makes each connection a member. What the members have not read when the
// time is up they read unmeasured, for the count.
func (b *Bench) group(ctx context.Context) (*phase, error) {
	acks := make([]string, b.config.Connections)
	poll := func(ctx context.Context, member, limit int, wait time.Duration) (int, error) {
		next := openapi.PollRequest{Member: strconv.Itoa(member), Ack: acks[member], Limit: &limit, Wait: wait.String(), SessionTimeout: "1h"}
		reply, err := b.api.Poll(ctx, b.topic, "bench", next)
		acks[member] = reply.Ack
		b.read.Add(int64(len(reply.Records)))
		return len(reply.Records), err
	}
	// One turn each to join, one to give partitions up, and one to take them over.
	for turn := range 3 * len(acks) {
		if _, err := poll(ctx, turn%len(acks), 1, 0); err != nil {
			return nil, err
		}
	}
	if err := b.fill(ctx); err != nil {
		return nil, err
	}
	polling := func(limit int) request {
		return func(ctx context.Context, t turn) (int, error) {
			if b.read.Load() >= b.written.Load() {
				return 0, errDone
			}
			return poll(ctx, t.connection, limit, pollWait)
		}
	}
	p := b.begin("polling", b.config.reading())
	if err := p.drive(ctx, p.timed(polling(b.config.BatchRecords))); err != nil {
		return nil, err
	}
	rest := b.begin("reading back", schedule{connections: b.config.Connections, duration: overtime, requests: math.MaxInt64})
	return p, rest.drive(ctx, rest.timed(polling(max(b.config.BatchRecords, 1000))))
}

// endToEnd times each record from when it was due until a waiting fetch has it.
func (b *Bench) endToEnd(ctx context.Context) (*phase, error) {
	var stopped atomic.Bool
	p := b.begin("producing and fetching", b.config.writing())
	sides, ctx := errgroup.WithContext(ctx)
	sides.Go(func() error {
		defer stopped.Store(true)
		return p.drive(ctx, b.writer(b.config))
	})
	sides.Go(func() error { return b.tail(ctx, p, &stopped) })
	err := sides.Wait()
	b.read.Store(p.records.Load())
	return p, err
}

// tail reads until a fetch that began after the writers stopped finds nothing.
func (b *Bench) tail(ctx context.Context, p *phase, stopped *atomic.Bool) error {
	q := client.Query{Limit: max(b.config.BatchRecords, 1000), Wait: tailWait}
	for {
		last := stopped.Load()
		reply, err := b.api.FetchTopic(ctx, b.topic, q)
		if err != nil || (last && len(reply.Records) == 0 && len(reply.Errors) == 0) {
			return err
		}
		for _, record := range reply.Records {
			var v value
			if err := json.Unmarshal(record.Value, &v); err != nil {
				return fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
			}
			p.observe(1, v.Due)
		}
		q.Start = client.Cursor(reply.NextCursor)
	}
}
