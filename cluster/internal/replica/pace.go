package replica

import (
	"cmp"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/store"
)

// A move's limit applies to the backlog only: to how fast a new copy gains on
// its leader. Records that arrive meanwhile must be replicated in any case, and
// charging for them would keep a busy partition from ever catching up.

// slicesPerSecond is how finely a limited copy is cut.
const slicesPerSecond = 10

// throttle spaces out the bytes that one broker sends, or receives, for moves.
type throttle struct {
	bytesPerSecond int64 // 0 is no limit

	mu     sync.Mutex
	paidAt time.Time // when all that was spent is within the limit
}

func (t *throttle) spend(bytes int, now time.Time) {
	if bytes == 0 || t.bytesPerSecond == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paidAt.Before(now) {
		t.paidAt = now
	}
	t.paidAt = t.paidAt.Add(time.Duration(bytes) * time.Second / time.Duration(t.bytesPerSecond))
}

// rest returns how long to wait before spending more.
func (t *throttle) rest(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(0, t.paidAt.Sub(now))
}

// sliceBytes returns how much of a backlog one reply should carry.
func (t *throttle) sliceBytes() int {
	if t.bytesPerSecond == 0 {
		return replyBytes
	}
	return int(min(t.bytesPerSecond/slicesPerSecond+1, replyBytes))
}

// backlog is how far a filling copy has come.
type backlog struct {
	// gap is the fewest offsets that it has been behind the committed end.
	// Getting that close again is free.
	gap int64
	// trailing is whether the last reply left it further behind than that.
	trailing bool
}

func (r *Replica) filling() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Bootstrapping(r.self)
}

// pace tells how a fetch from end is to be answered: at once or not, and from
// which offset on its batches count against the limit. It runs under mu.
//
// A copy that is in sync, awaited, or joining the set through this very fetch
// holds up every write while it waits. So only one that is behind is paced.
func (r *Replica) pace(follower int, end int64) (_ *backlog, chargeFrom int64, wait bool) {
	l := r.leading
	if !r.state.Bootstrapping(follower) || end >= l.Complete() || l.Awaits(follower) {
		delete(l.backlogs, follower)
		return nil, 0, false
	}
	b := l.backlogs[follower]
	if b == nil {
		b = &backlog{gap: l.Complete() - end}
		l.backlogs[follower] = b
	}
	if b.gap <= 0 {
		return nil, 0, false
	}
	return b, l.Complete() - b.gap, !b.trailing
}

// readPaced appends the batches that make up for new records and, if they all
// fit, one slice of the backlog, whose size it returns.
func (r *Replica) readPaced(o owed, to int64, sliceBytes int, dst []byte) (batches []byte, charged int, err error) {
	batches, next := dst, o.fetch.End
	if next < o.chargeFrom {
		batches, next, err = r.log.Read(batches, store.Query{From: next, To: o.chargeFrom, MaxBytes: replyBytes, Window: store.AllTime})
	}
	trailing := next < o.chargeFrom
	if free := len(batches); err == nil && !trailing {
		sliceBytes = min(sliceBytes, cmp.Or(o.fetch.SliceBytes, sliceBytes))
		batches, next, err = r.log.Read(batches, store.Query{From: next, To: to, MaxBytes: sliceBytes, Window: store.AllTime})
		charged = len(batches) - free
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	o.backlog.gap, o.backlog.trailing = min(o.backlog.gap, o.under.Complete()-next), trailing
	return batches, charged, err
}
