package store

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
)

const (
	// checkInterval is the time between the starts of two checks of a log's checksums.
	checkInterval = 7 * 24 * time.Hour
	// The check reads minCheckBytesPerSecond, or more if the folder's logs would then take longer than
	// maxCheckDuration. That leaves time for compressed logs, of which it counts the plain bytes.
	minCheckBytesPerSecond = 4 << 20
	maxCheckDuration       = 12 * time.Hour
	// maxCheckBurst limits how much time a round makes up for, after the job has been busy rewriting.
	maxCheckBurst = time.Minute
)

// checkLogs continues the periodic check of checksums, with as many bytes as the time since the last round
// allows. Damage that it finds is handled like damage that a reader finds.
func (d *Dir) checkLogs(ctx context.Context, elapsed time.Duration) {
	now := d.now().UnixMilli()
	due := d.logsWhere(func(l *Log) bool { return l.startCheckIfDue(now) })
	if len(due) == 0 {
		return
	}
	var totalBytes int64
	for _, l := range d.openLogs() {
		totalBytes += l.State().SizeBytes
	}
	bytesPerSecond := max(minCheckBytesPerSecond, float64(totalBytes)/maxCheckDuration.Seconds())
	budget := int64(bytesPerSecond * min(elapsed, maxCheckBurst).Seconds())
	for _, l := range due {
		for more := true; more && budget > 0 && ctx.Err() == nil; {
			var bytes int64
			bytes, more = l.checkNextBatches()
			budget -= bytes
			d.counters.checkedBytes.Add(bytes)
		}
	}
}

// startCheckIfDue reports whether a check of the log is under way, and starts one if the last one, or else
// the log's first append, is checkInterval old. The checkpoint stores the progress, so restarts lose none.
func (l *Log) startCheckIfDue(now int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check.Next < l.check.End {
		return true
	}
	last := l.check.Started
	if last == 0 {
		last = l.segments[0].Summary().FirstAppend
	}
	if l.startOffset() == l.synced.offset || max(now-last, last-now) < checkInterval.Milliseconds() {
		return false
	}
	l.check = checkpoint.Check{Started: now, Next: l.startOffset(), End: l.synced.offset}
	return true
}

// checkNextBatches verifies the next few batches of the check that is under way.
func (l *Log) checkNextBatches() (bytes int64, more bool) {
	l.mu.Lock()
	from, to := max(l.check.Next, l.startOffset()), min(l.check.End, l.synced.offset)
	l.mu.Unlock()
	next := to
	if from < to {
		buffer := readBuffers.Get().(*[]byte)
		defer putReadBuffer(buffer)
		var err error
		*buffer, next, err = l.Read((*buffer)[:0], Query{From: from, To: to, MaxBytes: visitBytes, Window: AllTime})
		if damage, ok := errors.AsType[*CorruptError](err); ok {
			next = damage.To
		} else if errors.Is(err, ErrClosed) || errors.Is(err, ErrOutOfRange) {
			return 0, false
		} else if err != nil { // The check must get past a part that the device cannot read.
			v := l.snapshot()
			next = v.segments[max(0, v.segmentIndexOf(from))].Next()
			l.logger.Error("cannot check the checksums of a segment", "folder", l.dir, "offset", from, "error", err)
		}
		bytes = int64(len(*buffer))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check.Next = next; next >= to {
		l.check.Next, l.check.End = 0, 0
	}
	return bytes, next < to && next > from
}
