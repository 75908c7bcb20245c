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
	// maxSplit is the most partitions among which the remaining record and byte limits are
	// divided at a time. Every visit reads whole batches, so with smaller parts most of what
	// is read could not be delivered.
	maxSplit = 16
	// ChunkBytes is the most bytes that a Reader asks of one partition at a time.
	ChunkBytes = 512 << 10
	// maxWorkBytes limits how many bytes one Read may examine. Each visit to a partition
	// counts as at least minVisitBytes.
	maxWorkBytes, minVisitBytes = 128 << 20, 64 << 10
	// With a filter, each visit asks for filterChunkBytes, because the limits do not say how
	// much must be read to find enough matches. Each unit of a filter's cost counts as
	// filterCostWeight bytes against maxWorkBytes.
	filterChunkBytes, filterCostWeight = 256 << 10, 4
	// multiPartitionTimeout limits each read of one partition when the reader has several, so
	// that a partition without a leader does not delay the others for long.
	multiPartitionTimeout = 2 * time.Second
)

// readPass holds the state of one Read. It visits the partitions that have unread records in
// rotation, until each has been read up to the end offset that it reported on its first visit.
type readPass struct {
	*Reader
	sink      Sink
	buffer    []byte
	result    Result
	advanced  bool
	workBytes int
}

// partitionVisit is an entry in the queue of partitions that a pass has yet to read. Its slot is the
// partition's index in Reader.positions and Reader.states.
type partitionVisit struct {
	slot int
	end  int64 // the offset at which this pass stops, or noStop before the first visit
}

func (p *readPass) run(ctx context.Context) error {
	queue, err := p.initialVisits(ctx)
	if len(queue) == 0 {
		return err
	}
	p.buffer = p.sink.Buffer()
	defer func() { p.sink.FreeBuffer(p.result.Records > 0) }()
	for parts := 0; err == nil && len(queue) > 0 && !p.full && p.workBytes < maxWorkBytes; parts-- {
		if parts == 0 || parts > len(queue) {
			parts = min(len(queue), maxSplit)
		}
		queue, err = p.visitPartition(ctx, queue[0], queue[1:], parts)
	}
	return err
}

func (p *readPass) initialVisits(ctx context.Context) ([]partitionVisit, error) {
	switch {
	case len(p.states) == 0:
		return nil, nil
	case len(p.states) == 1:
		return []partitionVisit{{0, noStop}}, nil
	case len(p.woken) > 0:
		queue := make([]partitionVisit, len(p.woken))
		for i, partition := range p.woken {
			queue[i] = partitionVisit{p.indexOfPartition(partition), noStop}
		}
		return p.sortFromTurn(queue), nil
	}
	all := p.src.Peek(ctx, p.topic, p.partitionNumbers())
	if !slices.ContainsFunc(all, func(b topicio.PartitionBounds) bool { return b.Err == nil }) {
		all = p.waitForBounds(ctx)
	}
	return p.recordBoundsAndPlanVisits(ctx, all)
}

// recordBoundsAndPlanVisits records the partitions' bounds and errors, and returns a queue of the
// partitions that need to be read.
func (p *readPass) recordBoundsAndPlanVisits(ctx context.Context, all []topicio.PartitionBounds) ([]partitionVisit, error) {
	var outOfRange, queue []partitionVisit
	for _, b := range all {
		i := p.indexOfPartition(b.Partition)
		if b.Err != nil {
			if err := p.recordFailure(ctx, i, b.Err); err != nil {
				return nil, err
			}
			continue
		}
		p.setBounds(i, b.Bounds)
		offset := &p.positions[i].Offset
		if *offset == topicio.Earliest {
			*offset = b.Start
		}
		switch {
		case *offset < b.Start || *offset > b.End:
			outOfRange = append(outOfRange, partitionVisit{i, noStop})
		case *offset < b.End && !p.reachedStop(i):
			queue = append(queue, partitionVisit{i, noStop})
		}
	}
	// Positions that appear to be out of range go first, so that they are reported even if the
	// reply fills up.
	return append(p.sortFromTurn(outOfRange), p.sortFromTurn(queue)...), nil
}

// sortFromTurn sorts the visits by partition, starting at the partition Options.Turn and wrapping
// around.
func (p *readPass) sortFromTurn(queue []partitionVisit) []partitionVisit {
	first, n := p.indexOfPartition(p.options.Turn), len(p.states)
	slices.SortFunc(queue, func(a, b partitionVisit) int { return cmp.Compare((a.slot-first+n)%n, (b.slot-first+n)%n) })
	return queue
}

// recordFailure records an error against the partition at index i. If the error affects the whole
// Read, because ctx has ended or the topic is gone, recordFailure returns it instead.
func (p *readPass) recordFailure(ctx context.Context, i int, err error) error {
	failure := apierr.From(err)
	if ctx.Err() != nil || failure.Code == apierr.TopicNotFound || failure.Code == apierr.TopicReplaced {
		return err
	}
	if !p.reachedStop(i) || failure.Code == apierr.OffsetOutOfRange {
		p.states[i].failure = failure
	}
	return nil
}

// visitPartition reads the partition of v and delivers its records, up to 1/parts of the remaining
// record and byte limits. It returns the queue, with v at the back if the partition has more to
// read.
func (p *readPass) visitPartition(ctx context.Context, v partitionVisit, queue []partitionVisit, parts int) ([]partitionVisit, error) {
	quota := max((p.options.MaxRecords-p.records)/parts, 1)
	chunk, err := p.readChunk(ctx, v.slot, quota, min(max((p.options.MaxBytes-p.bytes)/parts, 1), ChunkBytes))
	p.workBytes += max(len(chunk.Batches), minVisitBytes)
	if err != nil {
		return p.handleFailedVisit(ctx, v, queue, apierr.From(err))
	}
	if chunk.NeedBytes > 0 {
		if p.buffer, err = p.sink.GrowBuffer(ctx, chunk.NeedBytes); err != nil {
			return nil, p.endWithoutBuffer(err)
		}
		return p.visitPartition(ctx, v, queue, parts)
	}
	position := &p.positions[v.slot]
	if generation, delivered := p.result.Generations[position.Partition]; delivered && generation != chunk.Generation {
		return queue, nil // The next Read goes on in the new generation.
	}
	p.setBounds(v.slot, chunk.Bounds)
	position.Offset = chunk.From
	if p.noteMissedDeletes(v.slot) && p.options.EndAtSkip {
		return nil, nil
	}

	before := p.result.Records
	err = p.deliver(position, chunk, p.states[v.slot].stop, quota)
	if p.result.Records > before {
		p.result.setGeneration(position.Partition, chunk.Generation)
	}
	if position.Offset == chunk.From {
		// If the next record was too large for the space left, serve this partition first
		// next time.
		if p.full {
			p.options.Turn = position.Partition
		}
		return queue, err
	}
	p.advanced, p.options.Turn = true, position.Partition+1
	if v.end = min(v.end, chunk.End, p.states[v.slot].stop); position.Offset < v.end {
		queue = append(queue, v)
	}
	return queue, err
}

// noteMissedDeletes reports whether the latest bounds of the partition at index i show that a tombstone
// ahead of the reader has been removed since it began. If so, it adds the partition to the result, and
// updates the position so that the reader is told only once.
func (p *readPass) noteMissedDeletes(i int) bool {
	position, removedBelow := &p.positions[i], p.states[i].bounds.TombstonesRemovedBelow
	if removedBelow <= max(position.Offset, position.DeletesFrom) {
		return false
	}
	position.DeletesFrom, p.advanced = removedBelow, true
	if at, listed := slices.BinarySearch(p.result.MissedDeletes, position.Partition); !listed {
		p.result.MissedDeletes = slices.Insert(p.result.MissedDeletes, at, position.Partition)
	}
	return true
}

func (p *readPass) readChunk(ctx context.Context, i, maxRecords, maxBytes int) (topicio.Chunk, error) {
	timeout := p.options.Hold
	if len(p.states) > 1 {
		timeout = multiPartitionTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if p.options.Filter != nil {
		maxRecords, maxBytes = math.MaxInt32, filterChunkBytes
	}
	q := topicio.ReadQuery{
		Position: p.positions[i], MaxRecords: min(maxRecords, math.MaxInt32), MaxBytes: maxBytes,
		RoomBytes: cap(p.buffer), Window: p.options.Window,
	}
	return p.src.Read(ctx, p.topic, q, p.buffer[:0])
}

// handleFailedVisit handles a failed visit, and returns the queue with which to continue.
func (p *readPass) handleFailedVisit(ctx context.Context, v partitionVisit, queue []partitionVisit, failure *apierr.Error) ([]partitionVisit, error) {
	position := &p.positions[v.slot]
	if available := failure.Range; failure.Code == apierr.OffsetOutOfRange && !p.options.Strict && available != nil && position.Offset < available.Start {
		p.result.Skipped = append(p.result.Skipped, SkippedRange{Partition: position.Partition, From: position.Offset, To: available.Start})
		position.Offset, p.advanced, p.states[v.slot].failure = available.Start, true, nil
		if p.options.EndAtSkip {
			return nil, nil
		}
		return append(queue, v), nil
	}
	if err := p.recordFailure(ctx, v.slot, failure); err != nil || !failure.Code.Retryable() || len(queue) == 0 {
		return queue, err
	}
	// A leader is unavailable, and it may lead other queued partitions too. Find them with one
	// Peek, so that the pass does not wait for each of them to time out.
	partitions := make([]int, len(queue))
	for i, v := range queue {
		partitions[i] = p.positions[v.slot].Partition
	}
	return p.recordBoundsAndPlanVisits(ctx, p.src.Peek(ctx, p.topic, partitions))
}

// deliver passes at most quota of a chunk's records to the sink, starting at the position and
// ending before the offset stop. It advances the position past the records that it has handled.
func (p *readPass) deliver(position *topicio.Position, chunk topicio.Chunk, stop int64, quota int) error {
	if quota -= p.deliverRun(position, chunk, stop, quota); quota == 0 || p.full || position.Offset >= chunk.Next {
		return nil
	}
	for r := range store.Records(chunk.Batches) {
		if r.Offset < position.Offset || r.Offset >= stop || !p.inWindow(r) {
			continue
		}
		position.Offset = r.Offset + 1
		if p.options.Filter != nil && !p.matchFilter(position.Partition, r) {
			if p.workBytes >= maxWorkBytes {
				return nil
			}
			continue
		}
		taken, err := p.putInSink(position.Partition, r)
		if !taken {
			position.Offset = r.Offset
		}
		if quota--; err != nil || p.full || quota == 0 || p.options.Filter != nil && p.workBytes >= maxWorkBytes {
			return err
		}
	}
	position.Offset = max(position.Offset, min(chunk.Next, stop))
	return nil
}

// matchFilter reports whether the record matches the filter, and adds the cost of the check to
// workBytes.
func (p *readPass) matchFilter(partition int, r *store.Record) bool {
	matches, cost := p.options.Filter.Match(partition, r)
	p.workBytes += filterCostWeight * cost
	if !matches {
		p.result.Unmatched++
	}
	return matches
}

func (p *readPass) inWindow(r *store.Record) bool {
	return p.options.Window.Since <= r.Timestamp && r.Timestamp < p.options.Window.Until
}

func (p *readPass) putInSink(partition int, r *store.Record) (taken bool, err error) {
	roomBytes := p.options.MaxBytes - p.bytes
	if p.records == 0 {
		roomBytes = math.MaxInt
	}
	size, err := p.sink.Put(partition, r, roomBytes)
	if p.full = size == 0; size > 0 {
		p.countDelivered(1, size)
	}
	return size > 0, err
}

func (p *readPass) countDelivered(records, bytes int) {
	p.records, p.result.Records, p.bytes = p.records+records, p.result.Records+records, p.bytes+bytes
	p.full = p.records >= p.options.MaxRecords || p.bytes >= p.options.MaxBytes
}

// endWithoutBuffer ends the pass because the sink could not provide a larger
// buffer. That is an error only for a reader that has delivered nothing yet.
func (p *readPass) endWithoutBuffer(err error) error {
	if p.workBytes = math.MaxInt; p.records > 0 {
		return nil
	}
	return err
}
