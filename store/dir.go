package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/reserve"
	"github.com/millrace-mq/millrace/store/internal/vfs"
	"github.com/millrace-mq/millrace/store/iolock"
)

const (
	defaultMaxOpenFiles = 256
	maintenanceInterval = time.Second
	// maintenanceWorkers is the number of logs that are maintained in parallel. Their fsyncs overlap,
	// so checkpoints stay recent even when many logs are busy.
	maintenanceWorkers = 8

	lockName = "lock"
)

// FS is a file system. Package memfs has one that simulates failures.
type FS = vfs.FS

// Options are the settings of a data folder.
type Options struct {
	MinFreeBytes int64        // MinFreeBytes is the disk space to keep free. A write that would leave less is refused.
	Logger       *slog.Logger // Logger receives the store's messages. If it is nil, nothing is logged.
	// OnSync, if set, is called with the duration of each write and fsync of appended batches.
	OnSync func(time.Duration)
	// RewriteBytesPerSecond limits how fast compaction and compression read, for all logs together. It
	// counts bytes without compression. 0 means no limit.
	RewriteBytesPerSecond int64
	// FS and Now are the file system and the wall clock. By default they are the operating system's.
	FS  FS
	Now func() time.Time

	maxOpenFiles int // maxOpenFiles limits the open files of all logs together. 0 means defaultMaxOpenFiles.
}

// Dir is a locked data folder and the logs in it. It is safe for concurrent use.
type Dir struct {
	dirResources
	path       string
	lock       io.Closer
	stop       context.CancelFunc // stop ends the background goroutines.
	background sync.WaitGroup

	// Locks are taken in the order of the fields below, and before any lock of a Log. The exception is
	// identityMu, which raiseFormatForOpenLog takes later.
	lifeMu         iolock.Mutex     // Calls that use the disk hold lifeMu for reading. Close holds it for writing.
	closed         bool             // closed is guarded by lifeMu.
	folderLocks    [64]iolock.Mutex // Work on a partition's folder holds the lock that its name hashes to.
	metadataCopyMu iolock.Mutex     // metadataCopyMu is held while metadata.copy is read or replaced.
	identityMu     iolock.Mutex     // identityMu is held while identity.json is rewritten.
	// raisedForJournal is that field of identity.json, and journalMarkUnsure is true if the last attempt to
	// change it failed. Both are guarded by identityMu.
	raisedForJournal, journalMarkUnsure bool
	mu                                  sync.Mutex // mu guards the fields below. It is never held during I/O.

	identity     Identity
	metadataMark MetadataMark
	recordedIDs  map[string]string // recordedIDs is the content of holdings/, as a map from folder names to topic ids.
	logs         map[string]*Log   // logs holds the open logs by folder name.
}

// OpenDir creates the data folder if it is missing, locks it, checks its format, replays the journal and
// starts background maintenance and rewriting. It does not open any log. Files and folders that the store did
// not create are left alone.
func OpenDir(path string, o Options) (*Dir, error) {
	d, err := openDir(path, o)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	d.background.Go(func() { d.runBackgroundJob(ctx) })
	d.background.Go(func() { d.runWriteBack(ctx) })
	d.background.Go(func() {
		ticker := time.NewTicker(maintenanceInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				d.maintain()
			}
		}
	})
	return d, nil
}

// openDir is OpenDir without background goroutines.
func openDir(path string, o Options) (*Dir, error) {
	fsys, now := cmp.Or(o.FS, vfs.OS), o.Now
	if now == nil {
		now = time.Now
	}
	if path == "" || o.MinFreeBytes < 0 {
		return nil, errors.New("a data folder needs a path, and a reserve that is not negative")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path, stop: func() {}, logs: map[string]*Log{}, dirResources: dirResources{
		disk:   disk.New(fsys, cmp.Or(o.maxOpenFiles, defaultMaxOpenFiles)),
		logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		onSync: o.OnSync,
		now:    now,

		rewriteLimiter: newRewriteLimiter(o.RewriteBytesPerSecond),
		wakeRewriter:   make(chan struct{}, 1),
	}}
	d.journal.maxBytes, d.journal.wakeWriteBack = maxJournalBytes, make(chan struct{}, 1)
	d.reserve = reserve.New(o.MinFreeBytes, func() (int64, error) {
		free, err := fsys.FreeBytes(path)
		return max(0, free-d.journal.files.Size()), err // The segments have yet to get what the journal holds.
	})
	d.raiseFormat = d.RaiseFormat
	d.raiseFormatForOpenLog = func() error { return d.changeIdentityFile(setNewestFormat) }
	err = d.disk.MkdirAll(path)
	if err == nil {
		d.lock, err = fsys.Lock(filepath.Join(path, lockName))
	}
	if err == nil {
		if err = d.loadAndRecover(); err != nil {
			err = errors.Join(err, d.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", path, err)
	}
	return d, nil
}

// loadAndRecover reads the list of partitions in holdings/ and the identity file, finishes
// deletions that a crash interrupted, and replays the journal.
func (d *Dir) loadAndRecover() error {
	entries, err := d.disk.List(d.path)
	if err != nil {
		return err
	}
	if err := d.loadHoldings(); err != nil {
		return err
	}
	if err := d.loadOrCreateIdentity(len(d.recordedIDs) > 0 || len(partitionFolderNames(entries)) > 0); err != nil {
		return err
	}
	for _, e := range entries {
		name, deleted := strings.CutSuffix(e.Name, deletedSuffix)
		if _, ok := parseFolderName(name); ok && deleted && e.IsDir {
			if err := d.disk.RemoveAll(filepath.Join(d.path, e.Name)); err != nil {
				return err
			}
		}
	}
	if err := d.disk.Mkdir(filepath.Join(d.path, holdingsName)); err != nil {
		return err
	}
	// The previous process may have crashed before it synced the files that were just read, so sync
	// them now.
	if err := errors.Join(d.disk.SyncDir(filepath.Join(d.path, holdingsName)), d.disk.SyncDir(d.path)); err != nil {
		return err
	}
	if err := d.openJournal(); err != nil {
		return err
	}
	return d.reserve.Measure()
}

// Full reports whether writes are being refused because the disk is low on space. It does no I/O.
func (d *Dir) Full() bool { return d.reserve.Full() }

// FreeBytes returns the disk's current free space, less what the journal's batches will take in their
// segments. It does not subtract Options.MinFreeBytes.
func (d *Dir) FreeBytes() (int64, error) { return d.reserve.FreeBytes() }

// logsWhere returns the open logs that match, in the order of their folders' names.
func (d *Dir) logsWhere(match func(*Log) bool) []*Log {
	logs := slices.DeleteFunc(d.openLogs(), func(l *Log) bool { return !match(l) })
	slices.SortFunc(logs, compareFolders)
	return logs
}

func compareFolders(a, b *Log) int { return strings.Compare(a.dir, b.dir) }

func (d *Dir) openLogs() []*Log {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.AppendSeq(make([]*Log, 0, len(d.logs)), maps.Values(d.logs))
}

// forEachConcurrently calls do for every one of the logs, a few at a time, and returns the errors.
func forEachConcurrently[L any](logs []L, do func(L) error) []error {
	errs := make([]error, len(logs))
	var workers sync.WaitGroup
	var nextLog atomic.Int64
	for range min(len(logs), maintenanceWorkers) {
		workers.Go(func() {
			for i := nextLog.Add(1) - 1; i < int64(len(logs)); i = nextLog.Add(1) - 1 {
				errs[i] = do(logs[i])
			}
		})
	}
	workers.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// maintain runs one round of maintenance on every open log and measures the free space. It logs a
// single warning for all the failures of the round.
func (d *Dir) maintain() {
	failures := forEachConcurrently(d.openLogs(), (*Log).maintain)
	if err := d.reserve.Measure(); err != nil {
		failures = append(failures, err)
	}
	if len(failures) > 0 {
		d.logger.Warn("storage maintenance failed and will be tried again", "failures", len(failures), "first", failures[0])
	}
}

// Close saves a final checkpoint for every log, closes the logs, empties the journal and unlocks the folder.
// Further calls do nothing.
func (d *Dir) Close() error {
	d.lifeMu.Lock()
	defer d.lifeMu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	d.stop()
	d.background.Wait()
	errs := forEachConcurrently(d.openLogs(), func(l *Log) error { return l.close(true) })
	d.mu.Lock()
	clear(d.logs)
	d.mu.Unlock()
	errs = append(errs, d.closeJournal())
	d.disk.Close()
	return errors.Join(append(errs, d.lock.Close())...)
}
