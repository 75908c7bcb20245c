package replica

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/store"
)

// A move's throttle applies only to the backlog, so it limits how fast a new replica reduces
// its lag. Records that are produced during the move are not throttled. They must be
// replicated in any case, and counting them could keep the replica of a busy partition from
// ever catching up.

// throttledRepliesPerSecond is the number of replies over which one second's worth of
// throttled bytes is spread.
const throttledRepliesPerSecond = 10

// moveThrottle limits the rate at which one broker sends, or receives, bytes for moves. Idle time
// earns no credit for a later burst.
type moveThrottle struct {
	// bytesPerSecond is the limit. Zero means no limit.
	bytesPerSecond int64

	mu sync.Mutex
	// nextAllowed is the earliest time at which more bytes may be transferred.
	nextAllowed time.Time
}

// recordTransfer counts bytes that were transferred at time now against the limit.
func (t *moveThrottle) recordTransfer(bytes int, now time.Time) {
	if bytes == 0 || t.bytesPerSecond == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.nextAllowed.Before(now) {
		t.nextAllowed = now
	}
	t.nextAllowed = t.nextAllowed.Add(time.Duration(bytes) * time.Second / time.Duration(t.bytesPerSecond))
}

// delay returns how long to wait before transferring more bytes.
func (t *moveThrottle) delay(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(0, t.nextAllowed.Sub(now))
}

// bytesPerReply returns how many bytes of backlog one reply should carry.
func (t *moveThrottle) bytesPerReply() int {
	if t.bytesPerSecond == 0 {
		return maxReplyBytes
	}
	return int(min(t.bytesPerSecond/throttledRepliesPerSecond+1, maxReplyBytes))
}

// moveBacklog is the leader's record of how far behind a move's new replica is.
type moveBacklog struct {
	// minLag is the smallest number of offsets by which the follower has trailed the leader's
	// CommitBound. Batches that only bring its lag back down to minLag are not throttled.
	minLag int64
	// aboveMinLag is whether the last reply left the follower's lag greater than minLag.
	aboveMinLag bool
}

// bootstrapping reports whether a move that is still in progress has added this replica.
func (r *Replica) bootstrapping() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Bootstrapping(r.self)
}

// planThrottling decides how to throttle the reply to a follower whose log ends at end. It
// returns a nil backlog if the reply is not throttled. Otherwise the batches from throttleFrom
// on count against the limit, and delayed is whether the reply must wait for the throttle. The
// caller must hold mu, and the replica must be leading.
//
// Only a move's new replica is throttled, and only while no write waits for it. Delaying a
// follower that is in sync, or is about to join the in-sync set, would delay every write.
func (r *Replica) planThrottling(follower int, end int64) (_ *moveBacklog, throttleFrom int64, delayed bool) {
	l := r.leading
	if !r.state.Bootstrapping(follower) || end >= l.CommitBound() || l.WritesWaitForJoin(follower) {
		delete(l.backlogs, follower)
		return nil, 0, false
	}
	b := l.backlogs[follower]
	if b == nil {
		b = &moveBacklog{minLag: l.CommitBound() - end}
		l.backlogs[follower] = b
	}
	if b.minLag <= 0 {
		return nil, 0, false
	}
	return b, l.CommitBound() - b.minLag, !b.aboveMinLag
}

// readThrottled appends to dst the batches for a throttled follower. It first reads the
// batches below p.throttleFrom, which are not throttled. If those all fit in the reply, it
// adds about maxBacklogBytes more, and returns the size of that part as backlogBytes.
func (r *Replica) readThrottled(p pendingFetch, to int64, maxBacklogBytes int, dst []byte) (batches []byte, backlogBytes int, err error) {
	batches, next := dst, p.fetch.End
	if next < p.throttleFrom {
		batches, next, err = r.log.Read(batches, store.Query{From: next, To: p.throttleFrom, MaxBytes: maxReplyBytes, Window: store.AllTime})
		for b := range store.Batches(batches[len(dst):]) {
			next = b.NextOffset() // The last batch may reach past throttleFrom.
		}
	}
	aboveMinLag := next < p.throttleFrom
	if unthrottled := len(batches); err == nil && !aboveMinLag {
		maxBacklogBytes = min(maxBacklogBytes, cmp.Or(p.fetch.MaxBacklogBytes, maxBacklogBytes))
		from := next
		batches, next, err = r.log.Read(batches, store.Query{From: from, To: to, MaxBytes: maxBacklogBytes, Window: store.AllTime})
		if unthrottled > len(dst) { // Batches may have been joined between the two reads.
			batches = append(batches[:unthrottled], store.CutBatches(batches[unthrottled:], from, math.MaxInt64)...)
		}
		backlogBytes = len(batches) - unthrottled
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	p.backlog.minLag, p.backlog.aboveMinLag = min(p.backlog.minLag, p.leadership.CommitBound()-next), aboveMinLag
	return batches, backlogBytes, err
}
