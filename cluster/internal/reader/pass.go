package reader

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// maxWays is the most partitions among which the limits are split at a
	// time. Every visit reads whole batches, so thinner slices would mostly
	// read what they cannot deliver.
	maxWays = 16
	// ChunkBytes is the most that one visit asks for.
	ChunkBytes = 512 << 10
	// maxWorkBytes bounds a pass, in which a visit counts as at least visitBytes.
	maxWorkBytes, visitBytes = 128 << 20, 64 << 10
	// A filtered visit asks for siftBytes, since the limits do not tell how much
	// it takes to fill them. A unit of a filter's cost counts as siftWeight bytes.
	siftBytes, siftWeight = 256 << 10, 4
	// sharedHold is how long a partition may keep others waiting.
	sharedHold = 2 * time.Second
)

// pass is one Read: it visits the partitions that have something to say in
// rotation, until each has reached the end that it first reported.
type pass struct {
	*Reader
	sink      Sink
	buffer    []byte
	result    Result
	moved     bool
	workBytes int
}

// visit is a lane's place in the queue.
type visit struct {
	lane int
	end  int64 // noStop before the first visit
}

func (p *pass) run(ctx context.Context) error {
	queue, err := p.firstQueue(ctx)
	if len(queue) == 0 {
		return err
	}
	p.buffer = p.sink.Buffer()
	defer func() { p.sink.FreeBuffer(p.result.Records > 0) }()
	for ways := 0; err == nil && len(queue) > 0 && !p.full && p.workBytes < maxWorkBytes; ways-- {
		if ways == 0 || ways > len(queue) {
			ways = min(len(queue), maxWays)
		}
		queue, err = p.serve(ctx, queue[0], queue[1:], ways)
	}
	return err
}

func (p *pass) firstQueue(ctx context.Context) ([]visit, error) {
	switch {
	case len(p.lanes) == 0:
		return nil, nil
	case len(p.lanes) == 1:
		return []visit{{0, noStop}}, nil
	case len(p.woken) > 0:
		queue := make([]visit, len(p.woken))
		for i, partition := range p.woken {
			queue[i] = visit{p.index(partition), noStop}
		}
		return p.inTurn(queue), nil
	}
	all := p.src.Peek(ctx, p.topic, p.partitions())
	if !slices.ContainsFunc(all, func(b topicio.PartitionBounds) bool { return b.Err == nil }) {
		all = p.holdForBounds(ctx)
	}
	return p.survey(ctx, all)
}

// survey takes in partitions' figures, and queues those that need a visit.
func (p *pass) survey(ctx context.Context, all []topicio.PartitionBounds) ([]visit, error) {
	var doubtful, queue []visit
	for _, b := range all {
		i := p.index(b.Partition)
		if b.Err != nil {
			if err := p.fail(ctx, i, b.Err); err != nil {
				return nil, err
			}
			continue
		}
		p.lanes[i].bounds, p.lanes[i].failure = b.Bounds, nil
		offset := &p.positions[i].Offset
		if *offset == topicio.Earliest {
			*offset = b.Start
		}
		switch {
		case *offset < b.Start || *offset > b.End:
			doubtful = append(doubtful, visit{i, noStop})
		case *offset < b.End && !p.finished(i):
			queue = append(queue, visit{i, noStop})
		}
	}
	// Positions that seem out of range go first, so that no limit hides them.
	return append(p.inTurn(doubtful), p.inTurn(queue)...), nil
}

// inTurn sorts a queue by lane, beginning with the one whose turn it is.
func (p *pass) inTurn(queue []visit) []visit {
	first, n := p.index(p.options.Turn), len(p.lanes)
	slices.SortFunc(queue, func(a, b visit) int { return cmp.Compare((a.lane-first+n)%n, (b.lane-first+n)%n) })
	return queue
}

// fail notes a lane's failure, and returns it if it is not the lane's alone.
func (p *pass) fail(ctx context.Context, i int, err error) error {
	failure := apierr.From(err)
	if ctx.Err() != nil || failure.Code == apierr.TopicNotFound || failure.Code == apierr.TopicReplaced {
		return err
	}
	if !p.finished(i) || failure.Code == apierr.OffsetOutOfRange {
		p.lanes[i].failure = failure
	}
	return nil
}

// serve gives a lane one of so many equal parts of what the limits leave, and
// returns the queue that is left.
func (p *pass) serve(ctx context.Context, v visit, queue []visit, ways int) ([]visit, error) {
	quota := max((p.options.MaxRecords-p.records)/ways, 1)
	chunk, err := p.readChunk(ctx, v.lane, quota, min(max((p.options.MaxBytes-p.bytes)/ways, 1), ChunkBytes))
	p.workBytes += max(len(chunk.Batches), visitBytes)
	if err != nil {
		return p.recoverFrom(ctx, v, queue, apierr.From(err))
	}
	if chunk.NeedBytes > 0 {
		if p.buffer, err = p.sink.GrowBuffer(ctx, chunk.NeedBytes); err != nil {
			return nil, p.endWithoutBuffer(err)
		}
		return p.serve(ctx, v, queue, ways)
	}
	p.lanes[v.lane].bounds, p.lanes[v.lane].failure = chunk.Bounds, nil
	position := &p.positions[v.lane]
	position.Offset = chunk.From

	err = p.deliver(position, chunk, p.lanes[v.lane].stop, quota)
	if position.Offset == chunk.From {
		if p.full { // its record was too large to follow others, so it goes first next time
			p.options.Turn = position.Partition
		}
		return queue, err
	}
	p.moved, p.options.Turn = true, position.Partition+1
	if v.end = min(v.end, chunk.End, p.lanes[v.lane].stop); position.Offset < v.end {
		queue = append(queue, v)
	}
	return queue, err
}

func (p *pass) readChunk(ctx context.Context, i, maxRecords, maxBytes int) (topicio.Chunk, error) {
	hold := p.options.Hold
	if len(p.lanes) > 1 {
		hold = sharedHold
	}
	ctx, cancel := context.WithTimeout(ctx, hold)
	defer cancel()
	if p.options.Filter != nil {
		maxRecords, maxBytes = math.MaxInt32, siftBytes
	}
	q := topicio.ReadQuery{
		Position: p.positions[i], MaxRecords: min(maxRecords, math.MaxInt32), MaxBytes: maxBytes,
		RoomBytes: cap(p.buffer), Window: p.options.Window,
	}
	return p.src.Read(ctx, p.topic, q, p.buffer[:0])
}

// recoverFrom returns the queue with which to go on after a failed visit.
func (p *pass) recoverFrom(ctx context.Context, v visit, queue []visit, failure *apierr.Error) ([]visit, error) {
	position := &p.positions[v.lane]
	if held := failure.Range; failure.Code == apierr.OffsetOutOfRange && !p.options.Strict && held != nil && position.Offset < held.Start {
		p.result.Skipped = append(p.result.Skipped, SkippedRange{Partition: position.Partition, From: position.Offset, To: held.Start})
		position.Offset, p.moved, p.lanes[v.lane].failure = held.Start, true, nil
		if p.options.EndAtSkip {
			return nil, nil
		}
		return append(queue, v), nil
	}
	if err := p.fail(ctx, v.lane, failure); err != nil || !failure.Code.Retryable() || len(queue) == 0 {
		return queue, err
	}
	// A leader is gone. Find its other partitions in one call, not by a wait for each.
	partitions := make([]int, len(queue))
	for i, v := range queue {
		partitions[i] = p.positions[v.lane].Partition
	}
	return p.survey(ctx, p.src.Peek(ctx, p.topic, partitions))
}

// deliver hands the sink up to quota of a chunk's records from the position
// up to stop, and moves the position along.
func (p *pass) deliver(position *topicio.Position, chunk topicio.Chunk, stop int64, quota int) error {
	for batch := range store.Batches(chunk.Batches) {
		for r := range batch.Records() {
			if r.Offset < position.Offset || r.Offset >= stop || !p.inWindow(r) {
				continue
			}
			position.Offset = r.Offset + 1
			if p.options.Filter != nil && !p.sift(position.Partition, r) {
				if p.workBytes >= maxWorkBytes {
					return nil
				}
				continue
			}
			taken, err := p.put(position.Partition, r)
			if !taken {
				position.Offset = r.Offset
			}
			if quota--; err != nil || p.full || quota == 0 || p.options.Filter != nil && p.workBytes >= maxWorkBytes {
				return err
			}
		}
	}
	position.Offset = max(position.Offset, min(chunk.Next, stop))
	return nil
}

// sift reports whether the filter matches, and counts its work.
func (p *pass) sift(partition int, r *store.Record) bool {
	matches, cost := p.options.Filter.Match(partition, r)
	p.workBytes += siftWeight * cost
	if !matches {
		p.result.Unmatched++
	}
	return matches
}

func (p *pass) inWindow(r *store.Record) bool {
	return p.options.Window.Since <= r.Timestamp && r.Timestamp < p.options.Window.Until
}

func (p *pass) put(partition int, r *store.Record) (taken bool, err error) {
	roomBytes := p.options.MaxBytes - p.bytes
	if p.records == 0 {
		roomBytes = math.MaxInt
	}
	size, err := p.sink.Put(partition, r, roomBytes)
	if size > 0 {
		p.records++
		p.result.Records++
		p.bytes += size
	}
	p.full = size == 0 || p.records >= p.options.MaxRecords || p.bytes >= p.options.MaxBytes
	return size > 0, err
}

// endWithoutBuffer ends the pass because the sink could not provide a larger
// buffer. That is an error only for a reader that has delivered nothing yet.
func (p *pass) endWithoutBuffer(err error) error {
	if p.workBytes = math.MaxInt; p.records > 0 {
		return nil
	}
	return err
}
