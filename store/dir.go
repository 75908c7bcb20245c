package store

import (
	"cmp"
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
)

const (
	defaultMaxOpenFiles = 256
	maintenanceInterval = time.Second
	// maintenanceWorkers lets the fsyncs of a round overlap, so that checkpoints stay fresh when
	// many logs are busy. The workers last for one round.
	maintenanceWorkers = 8

	lockName = "lock"
)

// Options are the settings of a data folder.
type Options struct {
	MinFreeBytes int64        // writes are refused when they would leave less free; 0: no reserve
	Logger       *slog.Logger // nil: nothing is logged
	// OnSync, if set, is told how long each write and sync of appended batches took.
	OnSync func(time.Duration)

	maxOpenFiles int // shared by all logs; 0: defaultMaxOpenFiles
}

// Dir is a locked data folder and the logs in it. It is safe for concurrent use.
type Dir struct {
	env
	path       string
	lock       io.Closer
	stop       chan struct{}
	background sync.WaitGroup
	format     atomic.Int32 // format is the format number in identity.json.

	// The locks, in the order in which they are taken. A log's locks come after them all.
	lifeMu     sync.RWMutex   // shared by calls that use the disk; exclusive for Close
	closed     bool           // under lifeMu
	stripes    [64]sync.Mutex // one of these is held to work on a partition's folder
	identityMu sync.Mutex     // held to rewrite identity.json
	mu         sync.Mutex     // guards the rest; never held during I/O

	identity Identity
	made     map[string]string // the topic id of each folder name made here
	logs     map[string]*Log   // the open logs by folder name
}

// OpenDir creates the data folder if need be, locks it and checks its format. It opens no log.
// Names in it that are not the store's are left alone.
func OpenDir(path string, o Options) (*Dir, error) {
	d, err := openDir(vfs.OS, time.Now, path, o)
	if err != nil {
		return nil, err
	}
	d.background.Go(func() {
		ticker := time.NewTicker(maintenanceInterval)
		defer ticker.Stop()
		for {
			select {
			case <-d.stop:
				return
			case <-ticker.C:
				d.maintain()
			}
		}
	})
	return d, nil
}

// openDir leaves it to the caller to call maintain.
func openDir(fsys vfs.FS, now func() time.Time, path string, o Options) (*Dir, error) {
	if path == "" || o.MinFreeBytes < 0 {
		return nil, errors.New("a data folder needs a path, and a reserve that is not negative")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path, stop: make(chan struct{}), logs: map[string]*Log{}, env: env{
		disk:    disk.New(fsys, cmp.Or(o.maxOpenFiles, defaultMaxOpenFiles)),
		reserve: reserve.New(o.MinFreeBytes, func() (int64, error) { return fsys.FreeBytes(path) }),
		logger:  cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		onSync:  o.OnSync,
		now:     now,
	}}
	d.raiseFormat = d.RaiseFormat
	err = d.disk.MkdirAll(path)
	if err == nil {
		d.lock, err = fsys.Lock(filepath.Join(path, lockName))
	}
	if err == nil {
		if err = d.load(); err != nil {
			err = errors.Join(err, d.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", path, err)
	}
	return d, nil
}

func (d *Dir) load() error {
	entries, err := d.disk.List(d.path)
	if err != nil {
		return err
	}
	if err := d.loadHoldings(); err != nil {
		return err
	}
	if err := d.loadIdentity(len(d.made) > 0 || len(partitionFolders(entries)) > 0); err != nil {
		return err
	}
	for _, e := range entries {
		name, doomed := strings.CutSuffix(e.Name, doomedSuffix)
		if _, ok := parseFolderName(name); ok && doomed && e.IsDir {
			if err := d.disk.RemoveAll(filepath.Join(d.path, e.Name)); err != nil {
				return err
			}
		}
	}
	if err := d.disk.Mkdir(filepath.Join(d.path, holdingsName)); err != nil {
		return err
	}
	// The last process may have died before syncing what has just been read.
	return errors.Join(d.disk.SyncDir(filepath.Join(d.path, holdingsName)), d.disk.SyncDir(d.path), d.reserve.Measure())
}

// Full reports whether writes are being refused for want of space. It is cheap.
func (d *Dir) Full() bool { return d.reserve.Full() }

// FreeBytes asks the disk how much room it has, the reserve included.
func (d *Dir) FreeBytes() (int64, error) { return d.reserve.FreeBytes() }

// eachLog calls do for every open log, a few at a time, and returns the errors.
func (d *Dir) eachLog(do func(*Log) error) []error {
	d.mu.Lock()
	logs := slices.AppendSeq(make([]*Log, 0, len(d.logs)), maps.Values(d.logs))
	d.mu.Unlock()

	errs := make([]error, len(logs))
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range min(len(logs), maintenanceWorkers) {
		workers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(logs)); i = taken.Add(1) - 1 {
				errs[i] = do(logs[i])
			}
		})
	}
	workers.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// maintain does one round of the periodic work, and logs one line however many logs have trouble.
func (d *Dir) maintain() {
	failures := d.eachLog((*Log).maintain)
	if err := d.reserve.Measure(); err != nil {
		failures = append(failures, err)
	}
	if len(failures) > 0 {
		d.logger.Warn("storage maintenance failed and will be tried again", "failures", len(failures), "first", failures[0])
	}
}

// Close closes every log with a final checkpoint and unlocks the folder. It may be repeated.
func (d *Dir) Close() error {
	d.lifeMu.Lock()
	defer d.lifeMu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	close(d.stop)
	d.background.Wait()
	errs := d.eachLog(func(l *Log) error { return l.close(true) })
	d.disk.Close()
	return errors.Join(append(errs, d.lock.Close())...)
}
