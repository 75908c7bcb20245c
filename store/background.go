package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
)

const (
	// DefaultRewriteBytesPerSecond is the value of Options.RewriteBytesPerSecond that suits most brokers.
	DefaultRewriteBytesPerSecond = 64 << 20

	// rewriteInterval is the pause between two rounds of the background job. It is shorter if that is
	// more than a fifth of some log's CompactWithin.
	rewriteInterval    = time.Second
	minRewriteInterval = 100 * time.Millisecond
	// rewriteRetryDelay is how long the job leaves a log alone after a failure.
	rewriteRetryDelay = 5 * time.Second
)

// errStartOver ends a turn of the background job whose plan is out of date. The next turn makes a new one.
var errStartOver = errors.New("the log has changed during a rewrite")

// RewriteStats counts the work of a data folder's background job since the folder was opened.
type RewriteStats struct {
	RewrittenBytes int64 // RewrittenBytes is the size of the segments that were replaced.
	SavedBytes     int64 // SavedBytes is by how much rewriting has made segments smaller.
	CheckedBytes   int64 // CheckedBytes is the size of the batches whose checksums the periodic check has verified.
	Failures       int64 // Failures counts the times that work on a log failed, to be tried again later.
}

type rewriteCounters struct{ rewrittenBytes, savedBytes, checkedBytes, failures atomic.Int64 }

// RewriteStats returns the counters of the job that compacts, compresses and checks the folder's logs.
func (d *Dir) RewriteStats() RewriteStats {
	c := &d.counters
	return RewriteStats{c.rewrittenBytes.Load(), c.savedBytes.Load(), c.checkedBytes.Load(), c.failures.Load()}
}

// SavedBytes returns by how much compaction and compression have made the log's segments smaller, over
// all the time since the log was created or reset. It never waits for I/O.
func (l *Log) SavedBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rewrites.savedBytes
}

// rewriteState is what a log keeps in memory for the background job. Times are in epoch milliseconds.
type rewriteState struct {
	history    checkpoint.History
	savedBytes int64
	unsaved    bool // unsaved is true if the last attempt to store the log's Compaction failed.
	// generation changes whenever a key's latest record may have changed other than by an append.
	generation int64

	// passedBelow is where the next compaction begins. It is above the compacted offset only if compaction
	// has had to leave out damaged segments.
	passedBelow int64
	// requestedBelow is the log's end at the last call of Compact, or 0 once that request is fulfilled.
	requestedBelow int64
	// dueBelow was the log's end when compaction last became due because of CompactWithin, at dueAt.
	dueBelow, dueAt int64
	tombstoneBound  int64 // tombstoneBound is the argument of AllowTombstoneRemoval.
	// noTombstonesBelow is an offset below which the log is known to have no tombstone.
	noTombstonesBelow int64
	hasLeftovers      bool // hasLeftovers is true if the files of an unfinished rewrite may exist.
	retryAt           int64

	cancel  context.CancelFunc // cancel interrupts the job's work on the log. It is nil between such work.
	waiters int                // waiters is the number of calls that are waiting in stopRewrites.
}

func newRewriteLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond <= 0 {
		return rate.NewLimiter(rate.Inf, visitBytes)
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), visitBytes)
}

// runBackgroundJob compacts, compresses and checks the folder's logs until ctx ends. It works on one log at
// a time, which bounds its memory.
func (d *Dir) runBackgroundJob(ctx context.Context) {
	timer := time.NewTimer(rewriteInterval)
	defer timer.Stop()
	for lastCheck := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-d.wakeRewriter:
		}
		pause := d.rewriteLogs(ctx)
		if elapsed := time.Since(lastCheck); elapsed >= rewriteInterval {
			lastCheck = time.Now()
			d.checkLogs(ctx, elapsed)
		}
		timer.Reset(pause)
	}
}

// wakeBackgroundJob ends the job's pause, or makes it skip the next one.
func (d *dirResources) wakeBackgroundJob() {
	select {
	case d.wakeRewriter <- struct{}{}:
	default:
	}
}

// rewriteLogs does the rewriting that is due in every log, and returns how long to pause afterwards.
func (d *Dir) rewriteLogs(ctx context.Context) time.Duration {
	pause := rewriteInterval
	for _, l := range d.logsWhere((*Log).wantsRewrites) {
		if err := l.rewrite(ctx); err != nil {
			d.counters.failures.Add(1)
			d.logger.Warn("compaction or compression failed and will be tried again", "folder", l.dir, "error", err)
		}
		if p := l.currentPolicy(); p.Compact {
			pause = min(pause, max(p.CompactWithin/5, minRewriteInterval))
		}
	}
	return pause
}

func (l *Log) wantsRewrites() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.policy.Compact && !l.policy.Compress {
		l.rewrites.requestedBelow = 0
		return l.rewrites.hasLeftovers
	}
	return true
}

// rewrite does the rewriting that is due in the log. It does no I/O if there is none. Being interrupted, or
// overtaken by retention, is not an error.
func (l *Log) rewrite(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.rewriteMu.Lock()
	defer l.rewriteMu.Unlock()
	job := rewriteJob{Log: l, ctx: ctx, startedAt: l.now().UnixMilli()}
	l.mu.Lock()
	r := &l.rewrites
	postponed := job.startedAt < r.retryAt && r.retryAt-job.startedAt <= rewriteRetryDelay.Milliseconds() // The clock may have gone back.
	if l.closed || l.failure != nil || r.waiters > 0 || postponed {
		l.mu.Unlock()
		return nil
	}
	job.settings, r.cancel = l.policy, cancel
	l.mu.Unlock()

	err := job.run()
	if ctx.Err() != nil || errors.Is(err, errStartOver) || errors.Is(err, ErrOutOfRange) || l.dropRunIfCorrupt(err) {
		err = nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.cancel = nil; err != nil {
		r.retryAt = l.now().Add(rewriteRetryDelay).UnixMilli()
	}
	return wrapIfFull(err)
}

// stopRewrites interrupts the background job's work on the log, and locks rewriteMu and keyIndexMu until
// resume is called. Whatever removes or restores records, apart from retention, must call it first.
func (l *Log) stopRewrites() (resume func()) {
	l.mu.Lock()
	if l.rewrites.waiters++; l.rewrites.cancel != nil {
		l.rewrites.cancel()
	}
	l.mu.Unlock()
	l.rewriteMu.Lock()
	l.keyIndexMu.Lock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewrites.waiters--
	return func() {
		l.keyIndexMu.Unlock()
		l.rewriteMu.Unlock()
	}
}

// rewindRewrites must be called when the log's records have been removed or restored. The caller must hold
// the locks of stopRewrites, and mu.
func (l *Log) rewindRewrites() {
	r, end := &l.rewrites, l.synced.offset
	l.unloadKeyIndex()
	l.compaction.Offset = min(l.compaction.Offset, end)
	r.generation++
	r.passedBelow, r.noTombstonesBelow, r.dueAt = l.compaction.Offset, 0, 0
	r.requestedBelow, r.dueBelow, r.tombstoneBound = min(r.requestedBelow, end), min(r.dueBelow, end), min(r.tombstoneBound, end)
	for i := range r.history {
		r.history[i].Offset = min(r.history[i].Offset, end)
	}
}
