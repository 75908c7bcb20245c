package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store"
)

// quickly are the settings of a table that compacts and removes tombstones as soon as it may.
func quickly(replicas int) TopicSettings {
	return TopicSettings{Replicas: &replicas, CompactWithin: new(time.Second), TombstoneRetention: new(time.Second)}
}

func (tc *testCluster) bounds(via int, t Topic) Bounds {
	tc.Helper()
	b := tc.nodes[via].Bounds(tc.ctx(), t, []int{0})[0]
	must(tc.TB, b.Err)
	return b.Bounds
}

func (tc *testCluster) awaitCompacted(via int, t Topic) {
	tc.Helper()
	tc.eventually("the leader has compacted", func() bool { b := tc.bounds(via, t); return b.CompactedOffset == b.End })
}

func (tc *testCluster) awaitTombstonesRemoved(via int, t Topic, below int64) {
	tc.Helper()
	tc.eventually("the tombstones are removed", func() bool { return tc.bounds(via, t).TombstonesRemovedBelow >= below })
}

// awaitErased waits until no file of a broker's replica of partition 0 holds the text.
func (tc *testCluster) awaitErased(id int, t Topic, text string) {
	tc.Helper()
	tc.eventually(fmt.Sprintf("broker %d has erased %q", id, text), func() bool {
		paths, err := filepath.Glob(filepath.Join(tc.folder(id, t), "*"))
		must(tc.TB, err)
		return len(paths) > 0 && !slices.ContainsFunc(paths, func(path string) bool {
			data, err := os.ReadFile(path)
			return err != nil || bytes.Contains(data, []byte(text))
		})
	})
}

func TestADeletedValueLeavesEveryReplicaOfAnIdleTopic(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	users := tc.createTable(quickly(3))
	etag := tc.put(1, users, "forgotten-key=secret-value b=1")
	tc.put(1, users, "-forgotten-key")
	for _, id := range tc.running() {
		tc.awaitErased(id, users, "secret-value")
		tc.awaitErased(id, users, "forgotten-key")
	}
	tc.wantValue(2, users, "b", "1", etag)
}

func TestCompactTopicRewritesEveryReplica(t *testing.T) {
	tc := newTestCluster(t, 3)
	users := tc.createTable(TopicSettings{})
	tc.put(1, users, "a=first-value a=2 b=1")
	must(t, tc.nodes[2].CompactTopic(tc.ctx(), users))
	for _, id := range tc.running() {
		tc.awaitErased(id, users, "first-value")
	}
	if tc.awaitCompacted(3, users); tc.bounds(3, users).SavedBytes <= 0 {
		t.Errorf("the bounds are %+v", tc.bounds(3, users))
	}
	tc.wantRecords(3, users, "2", "1")
}

func TestAKeyStaysDeletedWhenAReplicaThatMissedTheDeletionLeads(t *testing.T) {
	skipIfShort(t)
	for name, onOldFolder := range map[string]bool{"after an outage": false, "on an old data folder": true} {
		t.Run(name, func(t *testing.T) {
			tc := newTestCluster(t, 3)
			users := tc.createTable(quickly(3))
			etag := tc.put(1, users, "a=secret-value b=1")
			tc.stop(3)
			oldFolder := t.TempDir()
			must(t, os.CopyFS(oldFolder, os.DirFS(tc.nodes[3].config.DataDir)))
			tc.put(1, users, "-a")
			tc.awaitCompacted(1, users)
			if onOldFolder {
				tc.start(3)
				tc.awaitTombstonesRemoved(1, users, 3)
				tc.stop(3)
				tc.nodes[3].config.DataDir = oldFolder
			}

			tc.start(3)
			tc.awaitInSync()
			tc.eventually("broker 3 is elected", func() bool { return tc.nodes[1].Elect(tc.ctx(), users, 0, 3, false) == nil })
			tc.wantNoValue(3, users, "a")
			tc.wantValue(3, users, "b", "1", etag)
			tc.awaitErased(3, users, "secret-value")
		})
	}
}

// keySink is a PollSink that lists the keys of its records.
type keySink struct{ keys []string }

func (s *keySink) Put(_ int, r *store.Record, _ int) (int, error) {
	s.keys = append(s.keys, string(r.Key))
	return 1, nil
}

func (*keySink) GrowBuffer(_ context.Context, n int) ([]byte, error) { return make([]byte, 0, n), nil }
func (*keySink) Buffer() []byte                                      { return make([]byte, 0, 1) }
func (*keySink) FreeBuffer(bool)                                     {}
func (s *keySink) HoldUntil(func() error)                            {}
func (s *keySink) Discard()                                          { s.keys = nil }

func upTo(records int) ReadOptions {
	return ReadOptions{MaxRecords: records, MaxBytes: 1 << 20, Window: store.AllTime, Hold: waitTimeout}
}

// wantPage checks the keys that a read has delivered, followed by "!" if it reports missed deletes.
func (tc *testCluster) wantPage(want string, sink *keySink, result ReadResult, err error) {
	tc.Helper()
	if got := strings.Join(sink.keys, " ") + strings.Repeat("!", len(result.MissedDeletes)); err != nil || got != want {
		tc.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func (tc *testCluster) readPage(want string, rd *Reader) []Position {
	tc.Helper()
	sink := new(keySink)
	result, err := rd.Read(tc.ctx(), sink)
	tc.wantPage(want, sink, result, err)
	return rd.Positions()
}

func TestOnlyAReaderThatBeganBeforeATombstoneWasRemovedIsToldOfIt(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	b, users := tc.nodes[1], tc.createTable(quickly(1))
	read := func(want string, from []Position, records int) []Position {
		t.Helper()
		return tc.readPage(want, b.NewReader(users, slices.Clone(from), upTo(records)))
	}
	poll := func(want, group, ack string) string {
		t.Helper()
		sink := new(keySink)
		reply, result, err := b.PollRecords(tc.ctx(), users, group, OriginEarliest, PollRequest{Member: "m", Ack: ack, WaitOver: tc.ctxWithTimeout(0).Done()}, upTo(1), sink)
		tc.wantPage(want, sink, result, err)
		return reply.Ack
	}
	start := []Position{{Offset: Earliest}}
	tc.put(1, users, "a=1 b=1 c=1")
	slow, slowAck := read("a", start, 1), poll("a", "slow", "")
	tc.put(1, users, "-a")
	current := read("a", []Position{{Offset: 3}}, 1)
	tc.awaitTombstonesRemoved(1, users, 4)

	read("c", read("b!", slow, 1), 1)
	read("", current, 1)
	read("c", read("b", start, 1), 1)

	poll("b!", "slow", slowAck)
	poll("c", "slow", poll("b!", "slow", slowAck)) // The group is told until it acknowledges that.
	poll("", "fresh", poll("", "fresh", poll("c", "fresh", poll("b", "fresh", ""))))
	if g, err := b.Group(tc.ctx(), users, "fresh"); err != nil || g.Partitions[0].Committed != 4 {
		t.Errorf("got %+v and %v, want the group past the removed tombstone", g, err)
	}
}

func TestReadsFromTheEndAndByTimeWorkAcrossGaps(t *testing.T) {
	tc := newTestCluster(t, 1)
	b, users := tc.nodes[1], tc.createTable(TopicSettings{Replicas: new(1), Compression: new(CompressionZstd)})
	var builder store.Builder
	for i, key := range strings.Fields("a b c x x x x x x x x d x x x") {
		builder.Add(&store.Record{KeyKind: store.TextKey, Key: []byte(key), Binary: true, Timestamp: int64(i), HasTimestamp: true})
	}
	must(t, b.Produce(tc.ctx(), users, []Share{{Batch: builder.Finish(""), ExpectedOffset: store.AnyOffset}})[0].Err)
	must(t, b.CompactTopic(tc.ctx(), users))
	tc.awaitCompacted(1, users)

	for n, want := range []string{"", "x", "d x", "c d x", "b c d x", "a b c d x", "a b c d x"} {
		rd := b.NewReader(users, []Position{{}}, upTo(10))
		must(t, rd.SeekFromEnd(tc.ctx(), int64(n)))
		tc.readPage(want, rd)
	}
	if changes, err := b.ResetGroup(tc.ctx(), users, "g", Reset{To: 5}); err != nil || changes[0].After != 11 {
		t.Errorf("a reset to the time of a removed record gives %+v and %v", changes, err)
	}
	rd := b.NewReader(users, []Position{{Offset: 4}}, upTo(1))
	rd.StopAt(0, 5)
	if reached := tc.readPage("", rd); reached[0].Offset != 5 {
		t.Errorf("a read of one removed offset ends at %+v", reached)
	}
}
