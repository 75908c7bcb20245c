package store

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/store/internal/journal"
)

const (
	// The journal comes into use when minSharingLogs logs are written at the same time. It goes out of use
	// after sharingRounds writes in a row that had fewer, or after a second without any.
	minSharingLogs = 3
	sharingRounds  = 512
	// A writer with maxJournaledWriteBytes, or a flush group with maxJournaledGroupBytes, goes straight to
	// its segment, because writing so much twice costs more than an fsync.
	maxJournaledWriteBytes = 32 << 10
	maxJournaledGroupBytes = 512 << 10
	// At maxJournalBytes the journal takes no more batches, which also bounds the memory of the segments' tails.
	maxJournalBytes = 128 << 20
)

// journalFlusher flushes the groups of many logs with one write and one fsync of the journal. It has a
// goroutine only while groups are waiting, and does I/O only while it holds the writeMu of an open log.
type journalFlusher struct {
	files    *journal.Journal
	maxBytes int64
	// directWrites is the number of logs that are flushing to their own segments.
	directWrites atomic.Int32
	// roundsLeft is above 0 while small writes go to the journal.
	roundsLeft    atomic.Int64
	wakeWriteBack chan struct{}
	// bytesUntilWriteBack is how much more the journal takes before write-back starts ahead of its time.
	bytesUntilWriteBack atomic.Int64
	counters            struct{ syncs, writtenBytes, failures atomic.Int64 }

	mu      sync.Mutex // mu guards the fields below. It is never held during I/O.
	queue   []*flushGroup
	running bool
	// The journal's files are needed for the tails of the logs in holders, and for the entries in
	// unreplayed, which belong to logs that are not open and are listed by folder name.
	holders    map[*Log]struct{}
	unreplayed map[string][]journal.Entry
}

// accepts reports whether a write should go to the journal, and puts the journal into use if enough logs are
// being written. together is the number of logs that the caller is writing to.
func (j *journalFlusher) accepts(w pendingWrite, together int) bool {
	if w.bytes >= maxJournaledWriteBytes {
		return false
	}
	if j.roundsLeft.Load() > 0 {
		return true
	}
	if w.logWasFlushing {
		together-- // The log must not count twice.
	}
	if together+int(j.directWrites.Load()) < minSharingLogs {
		return false
	}
	j.roundsLeft.Store(sharingRounds)
	return true
}

// submit has the groups flushed in the background.
func (j *journalFlusher) submit(groups ...*flushGroup) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.queue = append(j.queue, groups...); !j.running && len(groups) > 0 {
		j.running = true
		go j.run()
	}
}

func (j *journalFlusher) run() {
	var groups []*flushGroup
	var writes []journal.Write
	for {
		runtime.Gosched() // Writers that are ready to run can then join this fsync.
		j.mu.Lock()
		groups, j.queue = j.queue, groups[:0]
		j.running = len(groups) > 0
		j.mu.Unlock()
		if len(groups) == 0 {
			return
		}
		if left := j.roundsLeft.Load(); len(groups) >= minSharingLogs {
			j.roundsLeft.Store(max(left, sharingRounds))
		} else if left > 0 {
			j.roundsLeft.Store(left - 1)
		}
		writes = j.flush(groups, writes[:0])
		clear(groups)
		clear(writes)
	}
}

// flush stores the groups in one block of the journal, apart from those that it hands to other goroutines.
// It never waits for a log's lock, so a log that is busy or stuck does not delay the others. writes is a
// buffer, which is returned for reuse.
func (j *journalFlusher) flush(groups []*flushGroup, writes []journal.Write) []journal.Write {
	taken, room := groups[:0], j.maxBytes-j.files.Size()
	for _, g := range groups {
		l := g.log
		if !l.writeMu.TryLock() {
			go func() {
				l.writeMu.Lock()
				l.writeMu.Unlock() //nolint:staticcheck // Taking the lock only waits until the log is free.
				j.submit(g)
			}()
		} else if !l.beginFlush(g) {
			l.endFlush(g, nil)
		} else if w, ok := l.journalWriteFor(g, room); ok {
			taken, writes, room = append(taken, g), append(writes, w), room-int64(g.bytes)
		} else {
			flushToSegment(g)
		}
	}
	if len(taken) == 0 {
		return writes
	}
	err := j.append(taken[0].log.dirResources, writes)
	for i, g := range taken {
		switch l := g.log; {
		case err == nil:
			l.snapshot().active().AppendJournaled(g.batches, writes[i].Data)
			l.publishSynced(g, g.batches[len(g.batches)-1])
			l.usedJournal.Store(true)
			l.endFlush(g, nil)
		case errors.Is(err, journal.ErrNotWritten):
			flushToSegment(g)
		default:
			l.journalFailed = true
			l.endFlush(g, err)
		}
	}
	return writes
}

// flushToSegment finishes, on another goroutine, a flush that has begun and cannot use the journal.
func flushToSegment(g *flushGroup) {
	go func() { g.log.endFlush(g, g.log.writeFlushGroup(g)) }()
}

// append writes one block and counts it.
func (j *journalFlusher) append(d *dirResources, writes []journal.Write) error {
	started := time.Now()
	if err := j.files.Append(writes); err != nil {
		j.counters.failures.Add(1)
		return err
	}
	if d.onSync != nil {
		d.onSync(time.Since(started))
	}
	var bytes int64
	for i := range writes {
		bytes += int64(len(writes[i].Data))
	}
	j.counters.syncs.Add(1)
	j.counters.writtenBytes.Add(bytes)
	if left := j.bytesUntilWriteBack.Add(-bytes); left <= 0 && left+bytes > 0 {
		j.writeBackSoon()
	}
	return nil
}

// journalWriteFor returns the journal's entry for a group whose flush has begun, and makes the log a holder.
// ok is false if the group must go to the segment, as it does when files have to be prepared for it. The
// caller must hold writeMu.
func (l *Log) journalWriteFor(g *flushGroup, roomBytes int64) (_ journal.Write, ok bool) {
	active := l.snapshot().active()
	if !l.folderSynced || int64(g.bytes) > min(roomBytes, maxJournaledGroupBytes) ||
		countBatchesThatFit(active, g.batches, g.segmentBytes) < len(g.batches) {
		return journal.Write{}, false
	}
	l.setHolder(true)
	last := g.batches[len(g.batches)-1]
	return journal.Write{Batches: g.batches, Entry: l.journalEntry(active.Base(), active.Size(), logEnd{last.NextOffset(), last.Epoch()})}, true
}

// journalEntry returns an entry without its data. The caller must hold writeMu.
func (l *Log) journalEntry(segment, position int64, end logEnd) journal.Entry {
	return journal.Entry{
		Folder: l.folderName, TopicSum: l.topicSum, Generation: l.generation,
		Segment: segment, Position: position, Next: end.offset, Epoch: end.epoch,
	}
}
