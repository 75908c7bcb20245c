package scheduler

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const testPartitions = 3

var seeds = flag.Uint64("seeds", 100, "how many seeds the property test tries")

// TestSchedulerMatchesTheModel gives the scheduler and the model the same random commands,
// and compares their results and states after each. At random points the log is replaced by
// a snapshot, and the scheduler is replaced by one that has only replayed the log.
func TestSchedulerMatchesTheModel(t *testing.T) {
	count := *seeds
	if testing.Short() {
		count /= 10
	}
	for seed := range count {
		c := newComparison(t, seed)
		for c.step = range 1000 {
			c.runCommand()
			c.compare()
		}
	}
}

type comparison struct {
	*testing.T
	*rand.Rand
	seed uint64
	step int

	s     *Scheduler
	m     model
	now   int64
	epoch int32
	// log holds the committed entries, which begin with a snapshot if starts is nil.
	log      [][]byte
	starts   []meta.EpochPosition
	receipts []Receipt
	// newestLease is the highest lease number so far.
	newestLease int64
}

func newComparison(t *testing.T, seed uint64) *comparison {
	c := &comparison{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed, now: 1_000_000}
	c.starts = []meta.EpochPosition{{Partition: 1, Offset: 7, Epoch: 2}}
	c.s, c.m = New(c.starts), model{leases: map[Receipt]bool{}, next: [testPartitions]int64{1: 7}}
	c.changeSettings()
	return c
}

func (c *comparison) equal(what string, got, want any) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Fatalf("seed %d, step %d: %s is\n%+v, but should be\n%+v", c.seed, c.step, what, got, want)
	}
}

func (c *comparison) compare() {
	c.log = append(c.log, bytes.Clone(c.s.TakeEntries()))
	c.equal("Counts", c.s.Counts(), c.m.counts())
	c.equal("OldestDue", c.s.OldestDue(), c.m.oldestDue())
	for _, state := range []State{Dead, Leased, Waiting} {
		c.equal("the list of "+state, slices.Collect(c.s.List(state, ID{})), c.m.list(state))
	}
	for p, next := range c.m.next {
		c.equal("the position", c.s.FirstUnreadOffset(p).Offset, next)
	}
}

func (c *comparison) runCommand() {
	commands := []struct {
		weight int
		run    func()
	}{
		{50, c.open}, {40, c.receive}, {40, c.ack}, {15, c.retry}, {12, c.retryUnavailable}, {5, c.reject}, {6, c.release}, {8, c.extend},
		{25, c.advance}, {5, c.changeDead}, {3, c.passOver}, {1, c.expire}, {1, c.forget}, {2, c.hold},
		{2, c.changeSettings}, {3, c.snapshot}, {1, c.s.FreeSpareRecords}, {4, c.changeOwner},
	}
	total := 0
	for _, command := range commands {
		total += command.weight
	}
	n := c.IntN(total)
	for _, command := range commands {
		if n -= command.weight; n < 0 {
			command.run()
			return
		}
	}
}

func (c *comparison) open() {
	p := c.IntN(testPartitions)
	r := Record{ID: ID{p, c.m.next[p]}, AppendTime: c.now - c.Int64N(50), SizeBytes: 1 + c.IntN(100)}
	if key := c.Uint64N(4); key > 0 {
		r.Key = key<<62 | uint64(p)
	}
	if c.IntN(4) == 0 {
		r.DeliverAt = c.now + 500*(c.Int64N(10)-2)
	}
	c.equal("whether it is due", c.s.Open(r, c.now), r.DeliverAt <= c.now)
	c.m.open(r, c.now)
}

func (c *comparison) receive() {
	q := Request{Key: fmt.Sprint(c.IntN(30)), Limit: 1 + c.IntN(5), MaxBytes: 1 + c.Int64N(400), LeaseMS: 1000 << c.IntN(6)}
	repeat := c.s.LeasesOfEarlierReceive(q) != nil
	leases := c.s.Receive(q, c.now)
	if len(leases) > 0 && !repeat {
		c.equal("whether the lease number is new", leases[0].Lease > c.newestLease, true)
		c.newestLease = leases[0].Lease
	}
	c.equal("the reply to a receive", leases, c.m.receive(q, c.newestLease, c.now))
	for _, lease := range leases {
		c.receipts = append(c.receipts, lease.Receipt)
	}
}

// receipt picks a recent receipt most of the time, and otherwise any.
func (c *comparison) receipt() Receipt {
	switch n := len(c.receipts); {
	case n == 0:
		return Receipt{}
	case c.IntN(5) == 0:
		return c.receipts[c.IntN(n)]
	default:
		return c.receipts[n-1-c.IntN(min(n, 8))]
	}
}

func (c *comparison) ack() {
	receipt := c.receipt()
	if receipt != (Receipt{}) {
		c.equal("whether the ack is stale", c.s.Ack(receipt), c.m.ack(receipt))
	}
}

// endLease runs an outcome that has an effect only while its lease is live.
func (c *comparison) endLease(inScheduler func(Receipt) bool, inModel func(*modelRecord)) {
	receipt := c.receipt()
	if receipt == (Receipt{}) {
		return
	}
	c.equal("whether the outcome is stale", inScheduler(receipt), !c.m.leases[receipt])
	if r := c.m.live(receipt); r != nil {
		inModel(r)
	}
}

func (c *comparison) retry() {
	delay, text := 1000*c.Int64N(3), []string{"", "timeout", "refused"}[c.IntN(3)]
	c.endLease(func(r Receipt) bool { return c.s.Retry(r, delay, text, c.now) },
		func(r *modelRecord) { c.m.fail(r, text, c.now+delay, c.now, false) })
}

func (c *comparison) retryUnavailable() {
	receipt, delay, lastSuccess := c.receipt(), 1000*c.Int64N(3), c.now-500*c.Int64N(20)
	c.s.RetryUnavailable(receipt, delay, "503", lastSuccess, c.now)
	if r := c.m.live(receipt); r != nil && r.failedAt != 0 && r.failedAt < lastSuccess {
		c.m.fail(r, "503", c.now+delay, c.now, false)
	} else if r != nil {
		r.state, r.attempts, r.due, r.error, r.failedAt = Waiting, r.attempts-1, c.now+delay, "503", c.now
	}
}

func (c *comparison) reject() {
	c.endLease(func(r Receipt) bool { return c.s.Reject(r, "invalid", c.now) },
		func(r *modelRecord) { c.m.fail(r, "invalid", 0, c.now, true) })
}

func (c *comparison) release() {
	delay := 1000 * c.Int64N(2)
	c.endLease(func(r Receipt) bool { return c.s.Release(r, delay, c.now) }, func(r *modelRecord) { c.m.release(r, delay, c.now) })
}

func (c *comparison) extend() {
	receipt, length := c.receipt(), int64(1000)<<c.IntN(6)
	r := c.m.live(receipt)
	c.equal("whether the extension is stale", c.s.Extend(receipt, length, c.now), r == nil)
	if r != nil {
		r.leaseEnd, r.leaseMS = c.now+length, length
	}
}

func (c *comparison) advance() {
	c.now += 250 * c.Int64N(8)
	due := c.s.NextDeadline() <= c.now
	c.s.Advance(c.now)
	c.equal("whether Advance had work", c.s.PendingBytes() > 0, due)
	c.m.advance(c.now)
}

func (c *comparison) changeDead() {
	all, id := c.IntN(3) == 0, c.receipt().ID
	chosen := c.m.where(func(r *modelRecord) bool { return r.state == Dead && (all || r.ID == id) })
	slices.SortFunc(chosen, inTopicOrder)
	if c.IntN(3) == 0 {
		count := c.s.Discard([]ID{id, id})
		if all {
			count += c.s.DiscardAll()
		}
		c.equal("the number discarded", int64(count), c.m.remove(func(r *modelRecord) bool { return slices.Contains(chosen, r) }))
		return
	}
	if all {
		c.equal("the number redriven", c.s.RedriveAll(c.now), len(chosen))
	} else {
		c.equal("the number redriven", c.s.Redrive([]ID{id, id}, c.now), len(chosen))
	}
	for _, r := range chosen {
		c.m.redrive(r, c.now)
	}
}

func (c *comparison) passOver() {
	p := c.IntN(testPartitions)
	c.m.next[p] += c.Int64N(5)
	c.s.SkipUnmatched(meta.EpochPosition{Partition: p, Offset: c.m.next[p], Epoch: c.epoch}, 0)
}

func (c *comparison) expire() {
	p, before := c.IntN(testPartitions), c.m.expired
	start := c.Int64N(c.m.next[p] + 5)
	c.m.expire(p, start)
	c.equal("the number of expired records", c.s.ExpireBefore(p, start), c.m.expired-before)
}

func (c *comparison) forget() {
	p := c.IntN(testPartitions)
	to := meta.EpochPosition{Partition: p, Offset: c.Int64N(c.m.next[p] + 1), Epoch: c.epoch}
	if c.IntN(2) == 0 {
		c.s.Rewind(to)
		c.m.forget(to.Offset, to)
		return
	}
	to.Offset *= 2
	c.s.Reset(to)
	c.m.forget(0, to)
}

func (c *comparison) hold() {
	p := c.IntN(testPartitions)
	c.m.onHold[p] = c.IntN(3) == 0
	c.s.SetHold(p, c.m.onHold[p])
}

func (c *comparison) changeSettings() {
	c.m.Settings = Settings{MaxAttempts: c.IntN(4), MaxInFlight: []int{0, 4, 20, 100, 100}[c.IntN(5)], ReleaseExpiredLeases: c.IntN(4) == 0}
	c.s.Settings = c.m.Settings
}

func snapshotOf(s *Scheduler, partBytes int) (parts [][]byte) {
	for part := range s.Snapshot(partBytes) {
		parts = append(parts, bytes.Clone(part))
	}
	return parts
}

func (c *comparison) snapshot() { c.log, c.starts = snapshotOf(c.s, 1+c.IntN(200)), nil }

func (c *comparison) changeOwner() {
	c.s = New(c.starts)
	for _, entries := range c.log {
		c.equal("the error of Replay", c.s.Replay(entries), nil)
	}
	c.epoch += c.Int32N(2) // An owner also loads its state again within one epoch.
	c.s.Settings = c.m.Settings
	c.s.Resume(c.epoch, c.now)
	c.m.changeOwner(c.now)
}
