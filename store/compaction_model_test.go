package store

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

var tableSeeds = flag.Uint64("table-seeds", 40, "the number of seeds for TestCompactedLogsAgreeWithAMap")

// tableModel runs random operations on a leader and a follower, and compares both with all that was written.
type tableModel struct {
	*testing.T
	random           *rand.Rand
	leader, follower *fixture
	epoch            int32
	history          []writtenRecord // history is indexed by offset.
}

type writtenRecord struct {
	key, text  string // text is the result of describe.
	appendTime int64
	epoch      int32
	hasSource  bool
}

const modelKeys = 8

func TestCompactedLogsAgreeWithAMap(t *testing.T) {
	t.Parallel()
	seeds := *tableSeeds
	if testing.Short() {
		seeds = 4
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := tableModel{T: t, random: rand.New(rand.NewPCG(seed, 0))}
			m.leader, m.follower = m.newReplica(), m.newReplica()
			for range 120 {
				m.step([]*fixture{m.leader, m.follower}[m.random.IntN(2)])
				m.check(m.leader)
				m.check(m.follower)
			}
		})
	}
}

func (m *tableModel) newReplica() *fixture {
	return newFixture(m, Policy{
		Compact: true, Compress: m.random.IntN(4) == 0, CompactWithin: 10 * time.Minute, TombstoneRetention: time.Minute,
		SegmentBytes: []int64{300, 2000, 100_000}[m.random.IntN(3)],
	})
}

func (m *tableModel) step(r *fixture) {
	leader, follower := m.leader.log, m.follower.log
	switch action := m.random.IntN(20); {
	case action < 7:
		m.write()
	case action < 10: // The follower gets only committed records, so it never has to truncate.
		end, to := follower.State().End, leader.State().Committed
		if err := m.follower.copyFrom(m.leader, end+m.random.Int64N(max(0, to-end)+1)); errors.Is(err, ErrNeedsReset) {
			must(m, follower.Reset(0))
		} else {
			must(m, err)
		}
	case action < 12:
		r.compact()
	case action < 15:
		r.log.AllowTombstoneRemoval(leader.Compaction().Offset) // That is too soon, as if the follower's folder were an old one.
		r.rewriteAfter(time.Duration(m.random.IntN(8)) * time.Minute)
		r.advance(0)
	case action < 17:
		committed := r.log.State().Committed
		r.failNth(m.random.IntN(80), true)
		_ = r.tryCompact()
		r.fs.SetHook(nil)
		r.fs.PowerLoss(m.random.Uint64())
		r.open()
		r.log.Commit(committed)
	case action < 18:
		r.restart()
	case action < 19:
		must(m, leader.Truncate(leader.State().Committed))
		m.epoch, m.history = m.epoch+1, m.history[:leader.State().End]
	default:
		m.damageAndRepairFollower()
	}
}

func (m *tableModel) write() {
	var builder Builder
	hasSource := m.random.IntN(3) == 0
	for i := range 1 + m.random.IntN(4) {
		record := &Record{
			KeyKind: TextKey, Key: fmt.Append(nil, m.random.IntN(modelKeys)), Deleted: m.random.IntN(4) == 0,
			Value: []byte(strings.Repeat("v", []int{1, 1, 1, 50, 6000}[m.random.IntN(5)])),
		}
		if hasSource {
			must(m, builder.AddFromSource(record, record.Key, int64(len(m.history)+i)))
		} else {
			builder.Add(record)
		}
	}
	b := builder.Finish([]string{"", "", fmt.Sprint(m.random.Uint64())}[m.random.IntN(3)])
	span, err := m.leader.log.Append(b, m.epoch, int64(len(m.history)))
	must(m, err)
	for r := range b.Records() {
		m.history = append(m.history, writtenRecord{string(r.Key), describe(r), r.AppendTime, m.epoch, hasSource})
	}
	if m.random.IntN(4) > 0 {
		m.leader.log.Commit(span.Next)
	}
}

func (m *tableModel) damageAndRepairFollower() {
	segments := m.follower.log.Segments()
	if s := segments[m.random.IntN(len(segments))]; s.SizeBytes > 0 {
		m.follower.damageSegment(s.BaseOffset)
		m.follower.compact()
		if err := m.follower.repairFrom(m.leader); errors.Is(err, ErrNeedsReset) || errors.Is(err, ErrSourceNotCompacted) {
			must(m, m.follower.log.Reset(0))
		} else {
			must(m, err)
		}
	}
}

func (m *tableModel) check(r *fixture) {
	state, compaction := r.log.State(), r.log.Compaction()
	equal(m, "damaged", state.Damaged, false)
	latest := map[string]string{} // latest holds the latest committed record of each key in the log.
	for _, b := range r.content().batches {
		for record := range b.Records() {
			written, key := m.history[record.Offset], string(record.Key)
			equal(m, "record", writtenRecord{key, describe(record), record.Timestamp, b.LeaderEpoch(), written.hasSource}, written)
			if latest[key] != "" && record.Offset < compaction.Offset {
				m.Fatalf("key %s appears twice below the compacted offset %d", key, compaction.Offset)
			}
			if record.Offset < state.Committed {
				latest[key] = written.text
			}
		}
	}
	if m.random.IntN(3) == 0 { // Lookups extend the key index, which must not always be up to date.
		for key := range modelKeys {
			equal(m, "lookup", r.get(fmt.Sprint(key)), latest[fmt.Sprint(key)])
		}
	}
	if state.Committed < compaction.ReplacedBelow {
		return // This is only the first part of a compacted log.
	}
	want, marks := map[string]string{}, [modelKeys]string{}
	for offset, written := range m.history[:state.End] {
		if removed := strings.HasSuffix(written.text, "=") && int64(offset) < compaction.RemovedBelow; removed && latest[written.key] != written.text {
			delete(want, written.key)
		} else if int64(offset) < state.Committed {
			want[written.key] = written.text
		}
		if written.hasSource {
			marks[written.key[0]-'0'] = fmt.Sprint(written.key, ":", offset)
		}
	}
	equal(m, "table", fmt.Sprint(latest), fmt.Sprint(want))
	if state.End == int64(len(m.history)) {
		equal(m, "marks", r.marks(), strings.Join(strings.Fields(strings.Join(marks[:], " ")), " "))
	}
}
