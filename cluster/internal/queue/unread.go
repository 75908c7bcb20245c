package queue

import (
	"context"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/iolock"
)

// maxScanReads is the most reads of one partition that one look at the counts makes.
const maxScanReads = 8

// parallelDueScans is the most scans that a broker's queues advance at a time. Each holds a read buffer.
const parallelDueScans = 32

// unreadDueTimes finds the earliest due time among the records that a queue has not read. It keeps
// its scans, so that a queue that does not move is not read again for every look at its counts.
type unreadDueTimes struct {
	mu    iolock.Mutex
	scans map[meta.EpochPosition]*dueTimeScan
}

// scanForEarliest returns the earliest due time that it has found after the positions, or
// math.MaxInt64. A partition that begins with many delayed records, or that cannot be read
// promptly, may need several calls.
func (u *unreadDueTimes) scanForEarliest(ctx context.Context, owners *Owners, t catalog.Topic, positions []meta.EpochPosition) int64 {
	ctx, cancel := context.WithTimeout(ctx, topicio.PeekTimeout)
	defer cancel()
	u.mu.Lock()
	defer u.mu.Unlock()
	scans := make(map[meta.EpochPosition]*dueTimeScan, len(positions))
	var reads errgroup.Group
	reads.SetLimit(parallelRereads)
	for _, at := range positions {
		scan := u.scans[at]
		if scan == nil {
			scan = &dueTimeScan{next: topicio.Position{Partition: at.Partition, Offset: at.Offset}, earliest: math.MaxInt64}
		}
		if scans[at] = scan; !scan.finished() {
			reads.Go(func() error {
				if owners.dueScans.Acquire(ctx, 1) == nil {
					defer owners.dueScans.Release(1)
					scan.advance(ctx, owners.Source, t)
				}
				return nil
			})
		}
	}
	_ = reads.Wait() // The goroutines return nil.
	u.scans = scans
	oldest := int64(math.MaxInt64)
	for _, scan := range scans {
		oldest = min(oldest, scan.earliest)
	}
	return oldest
}

// dueTimeScan is a search for the earliest due time in one partition.
type dueTimeScan struct {
	next topicio.Position
	// earliest is the earliest due time so far. lastAppend is the append time of the
	// latest record that was read, or 0 before the first.
	earliest, lastAppend int64
}

// finished reports whether no later record can be due earlier. A record is never due before its
// append, so the scan ends at the first record that has no delay, if not before.
func (s *dueTimeScan) finished() bool { return s.earliest <= s.lastAppend }

// advance reads on until the scan has finished, the partition ends or a read fails.
func (s *dueTimeScan) advance(ctx context.Context, source reader.Source, t catalog.Topic) {
	buffer := peer.NewBuffer()
	defer buffer.Release()
	for range maxScanReads {
		query := topicio.ReadQuery{Position: s.next, MaxRecords: math.MaxInt32, MaxBytes: reader.ChunkBytes, Window: store.AllTime}
		if s.lastAppend == 0 {
			query.MaxBytes = 1 // The first batch is usually enough.
		}
		chunk, err := source.Read(ctx, t, query, buffer.Bytes[:0])
		if err != nil {
			return
		}
		buffer.Bytes = chunk.Batches
		for batch := range store.Batches(chunk.Batches) {
			for r := range batch.Records() {
				if r.Offset >= s.next.Offset {
					s.earliest, s.lastAppend = min(s.earliest, max(r.AppendTime, r.DeliverAt)), r.AppendTime
				}
			}
		}
		if s.next.Offset = chunk.Next; s.finished() || chunk.Next >= chunk.End {
			return
		}
	}
}
