package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
)

// CheckProgress returns nil if the whole workload has made progress in calls sent
// after since: every producer has had a write acknowledged, every partition has
// accepted a write, the group has committed, and the queue has confirmed an ack.
func (w *Workload) CheckProgress(since time.Duration) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	producers, partitions, committed := map[string]bool{}, map[int]bool{}, false
	for _, write := range w.history.Writes {
		if write.Sent > since && write.Outcome == history.Written && write.Client != bulkProducer {
			producers[write.Client], partitions[write.Partition] = true, true
		}
	}
	for _, commit := range w.history.Commits {
		committed = committed || (commit.Sent > since && commit.Confirmed)
	}
	if len(producers) < len(producerKinds)*producersOfEachKind || len(partitions) < Partitions || !committed {
		return fmt.Errorf("writes succeed for the producers %v and the partitions %v; the group commits: %t", producers, partitions, committed)
	}
	if !slices.ContainsFunc(w.history.Queue.Reports, func(r history.LeaseReport) bool { return r.Sent > since && r.Action == history.Ack && r.Error == "" }) {
		return errors.New("the queue confirms no ack")
	}
	return nil
}

// StopProducersAndAddReader stops the producers and waits for their current requests to finish. It
// then starts one more reader, which reads the topic from the beginning.
func (w *Workload) StopProducersAndAddReader(ctx context.Context) error {
	w.stopProducing()
	finished := make(chan struct{})
	go func() {
		w.producers.Wait()
		close(finished)
	}()
	select {
	case <-finished:
		w.startReader(w.running, "late", (*simulatedClient).keepReadingByCursor)
		return nil
	case <-ctx.Done():
		return fmt.Errorf("a producer's last request is not acknowledged: %w", ctx.Err())
	}
}

// AcknowledgedEndOffsets returns, by partition, the offset after the last acknowledged record.
func (w *Workload) AcknowledgedEndOffsets() (ends [Partitions]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range w.history.Writes {
		if write.Outcome == history.Written {
			ends[write.Partition] = max(ends[write.Partition], write.Offset+int64(len(write.Values)))
		}
	}
	return ends
}

// CheckReadersCaughtUp returns nil if every reader and the group have read past the last
// acknowledged record of every partition.
func (w *Workload) CheckReadersCaughtUp() error {
	ends := w.AcknowledgedEndOffsets()
	w.mu.Lock()
	defer w.mu.Unlock()
	type readerPartition struct {
		reader    string
		partition int
	}
	reached := map[readerPartition]int64{}
	advance := func(at readerPartition, read history.Read) { reached[at] = max(reached[at], endOffsetOf(read)) }
	for _, read := range w.history.Reads {
		advance(readerPartition{read.Client, read.Partition}, read)
	}
	for _, delivery := range w.history.Deliveries {
		advance(readerPartition{groupName, delivery.Partition}, delivery)
	}
	for _, reader := range append([]string{groupName}, w.readers...) {
		for partition, want := range ends {
			if got := reached[readerPartition{reader, partition}]; got < want {
				return fmt.Errorf("%s is at offset %d of %d in partition %d", reader, got, want, partition)
			}
		}
	}
	return nil
}
