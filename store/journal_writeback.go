package store

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"maps"
	"slices"
	"time"
)

// Write-back costs an fsync for each log, so it starts ahead of its time only when the journal has about
// writeBackBytesPerLog for each log of the previous round.
const (
	writeBackBytesPerLog = 256 << 10
	minWriteBackBytes    = 8 << 20
	maxWriteBackBytes    = 48 << 20
)

// JournalStats describes a data folder's journal. The counters start when the folder is opened.
type JournalStats struct {
	SizeBytes    int64 // SizeBytes is the current size of the journal's files, without compression.
	Syncs        int64 // Syncs counts the fsyncs of the journal.
	WrittenBytes int64 // WrittenBytes is the size of the batches that went through the journal.
	Failures     int64 // Failures counts the failed writes of the journal and the failed rounds of write-back.
}

// JournalStats returns the journal's size and counters. It never waits for I/O.
func (d *Dir) JournalStats() JournalStats {
	c := &d.journal.counters
	return JournalStats{d.journal.files.Size(), c.syncs.Load(), c.writtenBytes.Load(), c.failures.Load()}
}

// writeBackSoon starts the next round of write-back without waiting for its time.
func (j *journalFlusher) writeBackSoon() {
	select {
	case j.wakeWriteBack <- struct{}{}:
	default:
	}
}

// runWriteBack empties the journal once a second and on request, until ctx ends.
func (d *Dir) runWriteBack(ctx context.Context) {
	timer := time.NewTimer(maintenanceInterval)
	defer timer.Stop()
	for {
		if d.journal.files.Size() == 0 {
			d.journal.roundsLeft.Store(0) // A single write must not pay for starting a file.
		}
		wake := d.journal.wakeWriteBack
		if !d.writeBackOrWarn() {
			wake = nil // Requests would otherwise repeat a failing round without a pause.
		}
		timer.Reset(maintenanceInterval)
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-wake:
		}
	}
}

func (d *Dir) writeBackOrWarn() (ok bool) {
	err := d.writeBack()
	if err != nil {
		d.journal.counters.failures.Add(1)
		d.logger.Warn("cannot empty the journal; this will be tried again", "error", err)
	}
	return err == nil
}

// writeBack stores in the segments what the journal holds now, and then deletes that part of the journal.
// It does no I/O if the journal is empty. Only one call may run at a time.
func (d *Dir) writeBack() error {
	j := &d.journal
	j.mu.Lock()
	j.bytesUntilWriteBack.Store(min(max(int64(len(j.holders))*writeBackBytesPerLog, minWriteBackBytes), maxWriteBackBytes))
	j.mu.Unlock()
	if hasFiles, err := j.files.Seal(); !hasFiles {
		return err
	}
	// A log becomes a holder before its entry is written, and keeps writeMu until the entry is in its tail.
	// A log that closes moves its tail to unreplayed, which is therefore read second.
	j.mu.Lock()
	holders := slices.SortedFunc(maps.Keys(j.holders), compareFolders)
	j.mu.Unlock()
	errs := forEachConcurrently(holders, (*Log).writeBack)
	j.mu.Lock()
	unreplayed := slices.Sorted(maps.Keys(j.unreplayed))
	j.mu.Unlock()
	if errs = append(errs, forEachConcurrently(unreplayed, d.lockAndReplay)...); len(errs) > 0 {
		return errs[0]
	}
	return j.files.Drop()
}

// closeJournal empties the journal after the logs have been closed.
func (d *Dir) closeJournal() error {
	if d.journal.files == nil {
		return nil
	}
	err := d.writeBack()
	if err == nil {
		_, err = d.journal.files.Seal() // With no files left, this lowers the format in identity.json.
	}
	return err
}

func (l *Log) writeBack() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.writeTail()
}

// writeTail stores the batches that only the journal has in the active segment. The log then needs none of
// the journal's entries. The caller must hold writeMu.
func (l *Log) writeTail() error {
	if !l.holder {
		return nil
	}
	if err := l.snapshot().active().WriteTail(); err != nil {
		l.markFailed(err)
		return wrapIfFull(err)
	}
	l.setHolder(false)
	return nil
}

// setHolder records whether the log may have a tail. The caller must hold writeMu.
func (l *Log) setHolder(holder bool) {
	if l.holder == holder {
		return
	}
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	if l.holder = holder; holder {
		l.journal.holders[l] = struct{}{}
	} else {
		delete(l.journal.holders, l)
	}
}

// leaveTailForReplay hands the tail of a log that is closing to whoever uses its folder next. The caller
// must hold writeMu.
func (l *Log) leaveTailForReplay() {
	v, j := l.snapshot(), &l.journal
	j.mu.Lock()
	for _, extent := range v.active().Tail() {
		e := l.journalEntry(v.active().Base(), extent.Position, v.end)
		e.Data = extent.Data
		j.unreplayed[e.Folder] = append(j.unreplayed[e.Folder], e)
	}
	j.mu.Unlock()
	l.setHolder(false)
}

// trimJournalIfFailed removes the log's failed write from the journal. Replay would otherwise put it over the
// batches that get the same position next. The caller must hold writeMu.
func (l *Log) trimJournalIfFailed() error {
	if !l.journalFailed {
		return nil
	}
	err := l.journal.files.Trim()
	l.journalFailed = err != nil
	return err
}

// startGeneration makes the log's entries in the journal void, as of the next checkpoint. The log must have
// no tail, and must take no write until both slots of the checkpoint are saved. The caller must hold writeMu
// and mu.
func (l *Log) startGeneration() {
	var random [8]byte
	rand.Read(random[:])
	l.generation = binary.LittleEndian.Uint64(random[:])
}
