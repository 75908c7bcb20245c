package sim

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/iolock"
	"github.com/millrace-mq/millrace/store/memfs"
)

const (
	// maxSyncTime is the longest that a healthy disk takes for an fsync.
	maxSyncTime = 4 * time.Millisecond
	// maxWaitForSync limits how long a crash is put off so that it interrupts an fsync.
	maxWaitForSync = 200 * time.Millisecond
)

// disk is a machine's file system, with the time that its operations take and their failures.
type disk struct {
	// files is replaced when the disk is wiped.
	files *memfs.FS
	// hung is locked while every operation has to wait.
	hung iolock.Mutex
	// syncBegan gets a value when an fsync begins, if someone is waiting for one.
	syncBegan chan struct{}

	mu  sync.Mutex
	rng *rand.Rand
	// syncTime is the longest that an fsync takes, and failures the share of changes that fail.
	syncTime time.Duration
	failures float64
}

func newDisk(rng *rand.Rand) *disk {
	return &disk{files: memfs.New(), syncBegan: make(chan struct{}), rng: rng, syncTime: maxSyncTime}
}

// mount returns the file system for a new process.
func (d *disk) mount() store.FS {
	files := d.files.ForProcess()
	files.SetHook(d.delayOrFail)
	return files
}

// delayOrFail runs before each operation.
func (d *disk) delayOrFail(op memfs.Op) error {
	d.hung.RLock()
	d.hung.RUnlock() //nolint:staticcheck // Taking the lock only waits until the disk no longer hangs.
	syncs := op.Name == "sync" || op.Name == "syncdir"
	if !syncs && op.Name != "write" && op.Name != "truncate" {
		return nil
	}
	d.mu.Lock()
	takes, fails := time.Duration(d.rng.Int64N(int64(d.syncTime))), d.rng.Float64() < d.failures
	d.mu.Unlock()
	if syncs {
		select {
		case d.syncBegan <- struct{}{}:
		default:
		}
		time.Sleep(takes)
	}
	if fails {
		return syscall.EIO
	}
	return nil
}

// awaitSync returns while the nth fsync from now is in progress, or after maxWaitForSync. A crash at
// a random moment would seldom find a write half done.
func (d *disk) awaitSync(n int) {
	timeout := time.After(maxWaitForSync)
	for range n {
		select {
		case <-d.syncBegan:
		case <-timeout:
			return
		}
	}
}

// hang makes every operation wait until resume is called.
func (d *disk) hang() (resume func()) {
	d.hung.Lock()
	return d.hung.Unlock
}

// degrade makes each fsync take up to syncTime, and a share of the writes and fsyncs fail.
func (d *disk) degrade(syncTime time.Duration, failures float64) (heal func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.syncTime, d.failures = syncTime, failures
	return func() { d.degrade(maxSyncTime, 0) }
}

// fill leaves the disk with this many free bytes.
func (d *disk) fill(free int64) (heal func()) {
	d.files.SetFree(free)
	return func() { d.files.SetFree(memfs.Unlimited) }
}
