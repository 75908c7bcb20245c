package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

const (
	// maxJoinedBytes limits the total size of the segments that are joined into one.
	maxJoinedBytes = 8 << 20
	// maxDueInterval limits the time for which a log that gets old records, as a new replica does, may
	// collect them before it compacts again.
	maxDueInterval = time.Minute
	// After maxPackingTime, a turn begins to pack no further segment. Packing has no deadline, so a long log
	// that is to be compressed must not keep compaction from meeting its own.
	maxPackingTime = 100 * time.Millisecond
)

// rewriteJob is one turn of the background job on one log. It holds rewriteMu throughout, so only appends,
// retention and rescans change the log meanwhile.
type rewriteJob struct {
	*Log
	ctx       context.Context
	settings  Policy
	startedAt int64
	// requested is the value of requestedBelow that the turn fulfils, or 0.
	requested int64
	// end is the end of the closed segments whose records are all committed. Only those are rewritten.
	end int64
}

func (j *rewriteJob) run() error {
	if err := j.removeLeftovers(); err != nil || !j.settings.Compact && !j.settings.Compress {
		return err
	}
	if err := j.closeActiveSegmentIfDue(); err != nil {
		return err
	}
	j.mu.Lock()
	j.end = j.segments[logSnapshot{segments: j.segments}.segmentIndexOf(j.committed)].Base()
	if j.rewrites.requestedBelow <= j.end {
		j.requested = j.rewrites.requestedBelow
	}
	j.mu.Unlock()
	if j.settings.Compact {
		if err := j.compact(); err != nil {
			return err
		}
	}
	if done, err := j.pack(); err != nil {
		return err
	} else if !done {
		j.wakeBackgroundJob()
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.rewrites.requestedBelow == j.requested {
		j.rewrites.requestedBelow = 0
	}
	return nil
}

// pack compresses segments and joins small segments and batches, for about maxPackingTime. It reports
// whether it has found nothing more to do.
func (j *rewriteJob) pack() (done bool, _ error) {
	passedBelow, began := j.passedBelow(), j.now()
	// Segments that have just shrunk may be small enough to join, so this repeats until nothing is left.
	for groups := j.planGroups(j.needsPacking, passedBelow); len(groups) > 0; groups = j.planGroups(noSegment, passedBelow) {
		for _, group := range groups {
			if j.now().Sub(began) >= maxPackingTime {
				return false, nil
			}
			if err := j.rewriteGroup(group, dropRule{}); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

func noSegment(*segment.Segment) bool { return false }

// closeActiveSegmentIfDue starts a new segment if the active one has records that must be rewritten now.
// Compaction becomes due after half of CompactWithin, which leaves the other half for the work.
func (j *rewriteJob) closeActiveSegmentIfDue() error {
	j.mu.Lock()
	r, half := &j.rewrites, j.settings.CompactWithin/2
	sinceDue := time.Duration(j.startedAt-r.dueAt) * time.Millisecond
	if j.settings.Compact && j.ageOfRecordsFrom(r.passedBelow, j.startedAt) >= half && (r.dueAt == 0 || sinceDue.Abs() >= min(half, maxDueInterval)) {
		r.dueBelow, r.dueAt = j.synced.offset, j.startedAt
	}
	active := j.activeSegment()
	due := active.Base() < max(r.dueBelow, r.requestedBelow)
	j.mu.Unlock()
	if !due {
		return nil
	}
	j.journal.writeBackSoon() // The journal may have copies of the values that are about to be dropped.
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.rollIfActive(active)
}

// pace waits until the rate limit allows the job to handle this many more bytes.
func (j *rewriteJob) pace(bytes int) error {
	for ; bytes > 0; bytes -= visitBytes {
		if err := j.rewriteLimiter.WaitN(j.ctx, min(bytes, visitBytes)); err != nil {
			return cmp.Or(j.ctx.Err(), err)
		}
	}
	return nil
}

// visitPaced is visitBatches under the rate limit.
func (j *rewriteJob) visitPaced(from, to int64, visit func(Batch) error) error {
	unpaced := 0
	err := j.visitBatches(from, to, func(b Batch) error {
		if unpaced += len(b); unpaced >= index.ChunkBytes {
			if err := j.pace(unpaced); err != nil {
				return err
			}
			unpaced = 0
		}
		return visit(b)
	}, nil)
	if err != nil {
		return err
	}
	return j.pace(unpaced)
}

// closedSegments returns the segments below j.end.
func (j *rewriteJob) closedSegments() []*segment.Segment {
	v := j.snapshot()
	return v.segments[:max(0, v.segmentIndexOf(j.end))]
}

// keysExpired reports whether the idempotency and retry keys that flags name have left their windows, for
// batches with this append time.
func (j *rewriteJob) keysExpired(flags index.ChunkFlags, appendTime int64) bool {
	age := j.startedAt - appendTime
	return (flags&index.ClientKeys == 0 || age > j.settings.IdempotencyWindow.Milliseconds()) &&
		(flags&index.RetryKeys == 0 || age > retryKeyWindow.Milliseconds())
}

// needsPacking reports whether a segment is worth rewriting although it has no record to drop.
func (j *rewriteJob) needsPacking(s *segment.Segment) bool {
	sum := s.Summary()
	if j.settings.Compress && sum.Flags&index.Compressed == 0 {
		// Batches cannot be joined until their keys expire. Retry keys do so soon, and waiting saves a rewrite.
		return s.Base() < j.requested || j.keysExpired(sum.Flags&index.RetryKeys, sum.LastAppend)
	}
	// An earlier rewrite has had to keep small batches apart for the sake of their keys.
	const smallRewritten = index.Rewritten | index.MultipleBatches
	return sum.Flags&smallRewritten == smallRewritten && sum.Flags&(index.ClientKeys|index.RetryKeys) != 0 && j.keysExpired(sum.Flags, sum.LastAppend)
}

// planGroups returns, oldest first, the groups of consecutive segments that are each to become one. They
// include every intact segment that needs rewriting, and small segments that can be joined.
//
// A segment that needs no rewriting joins later ones only if they have half its size, so each record is
// copied for joining a logarithmic number of times. No group reaches across the offset passedBelow, because
// the age of a segment tells when its records must be compacted.
func (j *rewriteJob) planGroups(needs func(*segment.Segment) bool, passedBelow int64) (groups [][]*segment.Segment) {
	segments := j.closedSegments()
	for end := len(segments); end > 0; {
		first, last := end-1, segments[end-1]
		for size := last.Size(); first > 0 && len(last.Gaps()) == 0; first-- {
			s := segments[first-1]
			if len(s.Gaps()) > 0 || size+s.Size() > min(j.settings.SegmentBytes, maxJoinedBytes) || s.Size() > 2*size && !needs(s) ||
				s.Base() < passedBelow && passedBelow < last.Next() || j.joinDelaysRetention(s, last) {
				break
			}
			size += s.Size()
		}
		if end-first > 1 || len(last.Gaps()) == 0 && needs(last) {
			groups = append(groups, segments[first:end])
		}
		end = first
	}
	slices.Reverse(groups)
	return groups
}

// joinDelaysRetention reports whether one segment with the records from first to last would keep the oldest
// of them noticeably longer, since retention goes by a segment's last append.
func (j *rewriteJob) joinDelaysRetention(first, last *segment.Segment) bool {
	retention := j.settings.Retention.Milliseconds()
	return retention > 0 && last.Summary().LastAppend-first.Summary().FirstAppend > retention/4
}

func (j *rewriteJob) passedBelow() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.rewrites.passedBelow
}
