package store

import (
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// group is the batches that share one flush. It gathers members while the group before it is
// being flushed, and its first member then flushes it for all.
type group struct {
	batches []frame.Frame // the members' own buffers
	next    int64         // the offset after the last batch
	done    sync.WaitGroup

	// The outcome, to be read after done: offsets below synced are stored, and err is for the rest.
	synced int64
	err    error
}

// ticket is a writer's place in a group. The zero ticket has nothing to wait for.
type ticket struct {
	group *group
	first bool
}

// enqueue adds stamped batches to the waiting group. It needs mu.
func (l *Log) enqueue(batches ...frame.Frame) ticket {
	first := l.waiting == nil
	if first {
		l.waiting = new(group)
		l.waiting.done.Add(1)
	}
	for _, f := range batches {
		l.queued, l.lastAppend = tip{f.Next(), f.Epoch()}, max(l.lastAppend, f.AppendTime())
		l.keys.add(f)
	}
	l.waiting.batches, l.waiting.next = append(l.waiting.batches, batches...), l.queued.offset
	return ticket{group: l.waiting, first: first}
}

// ticketFor returns a ticket for a batch, ending at next, that is already enqueued. It needs mu.
func (l *Log) ticketFor(next int64) ticket {
	switch {
	case next <= l.synced.offset:
		return ticket{}
	case l.flushing != nil && next <= l.flushing.next:
		return ticket{group: l.flushing}
	}
	return ticket{group: l.waiting}
}

// await returns once the ticket's batches, which end at next, are synced or have failed.
func (l *Log) await(t ticket, next int64) error {
	if t.group == nil {
		return nil
	}
	if t.first {
		l.flush(t.group)
	}
	t.group.done.Wait()
	if next <= t.group.synced {
		return nil
	}
	return t.group.err
}

func (l *Log) flush(g *group) {
	defer g.done.Done()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()

	l.mu.Lock()
	if l.waiting != g { // It was turned away, and has its error.
		l.mu.Unlock()
		return
	}
	l.waiting, l.flushing = nil, g
	segmentBytes := l.policy.SegmentBytes
	l.mu.Unlock()

	if err := l.write(g, segmentBytes); err != nil {
		g.err = fmt.Errorf("%w: %w", ErrUncertain, markFull(err))
		l.fail(err)
	}
}

// write stores the group's batches, starting new segments as they fill. It needs writeMu.
func (l *Log) write(g *group, segmentBytes int64) error {
	if err := l.anchor(); err != nil {
		return err
	}
	for batches := g.batches; len(batches) > 0; {
		active := l.view().active()
		n := fitting(active, batches, segmentBytes)
		if n == 0 {
			if err := l.roll(); err != nil {
				return err
			}
			continue
		}
		started := time.Now()
		if err := active.Append(batches[:n]); err != nil {
			return err
		}
		if l.onSync != nil {
			l.onSync(time.Since(started))
		}
		last := batches[n-1]
		g.synced, batches = last.Next(), batches[n:]

		l.mu.Lock()
		l.synced, l.indexPending = tip{last.Next(), last.Epoch()}, true
		if len(batches) == 0 {
			l.flushing = nil
		}
		l.mu.Unlock()
	}
	return nil
}

// fitting is how many of the batches belong in s. An empty segment takes one of any size.
func fitting(s *segment.Segment, batches []frame.Frame, segmentBytes int64) int {
	size, empty := s.Size(), s.Next() == s.Base()
	if !empty && s.EndsInGap() {
		return 0
	}
	for i, f := range batches {
		if size += int64(len(f)); size > segmentBytes && (i > 0 || !empty) {
			return i
		}
	}
	return len(batches)
}

// anchor runs before this process first changes the log. The last process may have died between
// changing a name or the checkpoint and syncing it, and new records must not rest on that.
// It needs writeMu.
func (l *Log) anchor() error {
	if l.anchored {
		return nil
	}
	if err := l.saveCheckpoint(always); err != nil {
		return err
	}
	for _, dir := range []string{l.dir, filepath.Dir(l.dir)} {
		if err := l.disk.SyncDir(dir); err != nil {
			return err
		}
	}
	l.anchored = true
	return nil
}

// roll durably starts a new segment after the last, which is synced and not empty.
// It needs writeMu.
func (l *Log) roll() error {
	if err := l.anchor(); err != nil {
		return err
	}
	sealed := l.view().active()
	s := l.folder.New(sealed.Next())
	if err := l.disk.Create(s.Path()); err != nil {
		return err
	}
	if err := l.disk.SyncDir(l.dir); err != nil {
		return err
	}
	sealed.Seal()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.indexPending = append(l.segments, s), true
	l.sealedBytes += sealed.Size()
	return nil
}

// seal rolls if s is still the last segment, not empty, and the log takes writes. It needs writeMu.
func (l *Log) seal(s *segment.Segment) error {
	l.mu.Lock()
	due, failure := !l.closed && l.active() == s && s.Next() > s.Base(), l.failure
	l.mu.Unlock()
	if !due {
		return nil
	}
	if failure != nil {
		return failure
	}
	err := l.roll()
	if err != nil {
		l.fail(err)
	}
	return markFull(err)
}

// fail stops writes until conform has succeeded. It needs writeMu.
func (l *Log) fail(cause error) {
	l.mu.Lock()
	news := l.failure == nil
	l.failure = fmt.Errorf("%w: %w", ErrFailed, markFull(cause))
	l.rewind(l.failure)
	l.mu.Unlock()
	if news {
		l.logger.Error("a log stops taking writes until it has recovered", "folder", l.dir, "error", cause)
	}
}

// rewind forgets every batch that is not synced; those still waiting get err.
// It needs writeMu and mu.
func (l *Log) rewind(err error) {
	if l.waiting != nil {
		l.waiting.err = err
	}
	l.waiting, l.flushing, l.queued = nil, nil, l.synced
	l.keys = newKeyTables(l.start(), l.synced.offset)
}
