package cluster

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store"
)

// valueSink is a PollSink that collects the records' values.
type valueSink struct{ values []string }

func (s *valueSink) Put(_ int, r *store.Record, _ int) (int, error) {
	s.values = append(s.values, strings.Trim(string(r.Value), `"`))
	return len(r.Value), nil
}

func (*valueSink) Buffer() []byte { return make([]byte, 0, ReadChunkBytes) }

func (*valueSink) GrowBuffer(_ context.Context, n int) ([]byte, error) {
	return make([]byte, 0, n), nil
}

func (*valueSink) FreeBuffer(bool)          {}
func (s *valueSink) HoldUntil(func() error) {}
func (s *valueSink) Discard()               { s.values = nil }

var readEverything = ReadOptions{MaxRecords: math.MaxInt, MaxBytes: math.MaxInt, Window: store.AllTime, Hold: waitTimeout}

// wantGeneration checks that partition 0's description and a read of its records state the same
// generation, which must satisfy ok. It returns that generation.
func (tc *testCluster) wantGeneration(via int, t Topic, ok func(int64) bool) int64 {
	tc.Helper()
	result, err := tc.nodes[via].NewReader(t, []Position{{Offset: Earliest}}, readEverything).Read(tc.ctx(), new(valueSink))
	must(tc.TB, err)
	described, err := tc.nodes[via].Partitions(tc.ctx(), t, []int{0})
	must(tc.TB, err)
	read, stated := result.Generations[0]
	if !stated || read != described[0].Generation || !ok(read) {
		tc.Fatalf("a read states the generations %v, and the description %d", result.Generations, described[0].Generation)
	}
	return read
}

func TestEveryRestoreRaisesTheGeneration(t *testing.T) {
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	exported := tc.export()
	tc.stop(1)
	tc.start(1)
	tc.wantGeneration(1, topic, func(g int64) bool { return g == 0 })
	before := time.Now().UnixMilli()
	tc.restore(exported)
	// A count would repeat if the same export were restored again, so the generation must be the time.
	tc.wantGeneration(1, topic, func(g int64) bool { return g >= before })
}

func TestGroupsAndQueuesPassOverOffsetsWithoutARecord(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	ack := ""
	poll := func(want string) {
		t.Helper()
		var sink valueSink
		request := PollRequest{Member: "m", Ack: ack, WaitOver: f.ctxWithTimeout(0).Done()}
		reply, _, err := f.nodes[1].PollRecords(f.ctx(), f.jobs, "g", OriginEarliest, request, readEverything, &sink)
		if must(t, err); strings.Join(sink.values, " ") != want {
			t.Fatalf("the poll got %q, want %q", sink.values, want)
		}
		ack = reply.Ack
	}
	f.send(1, f.jobs, 0, "a:1", "")
	f.forget(1, f.jobs, "a", true)
	f.send(1, f.jobs, 0, "a:0", "")
	poll("a:1 a:0")
	f.report(1, "ack", f.wantReceive(1, ReceiveRequest{Limit: 10}, "a:1#1 a:0#1").receipts...)

	f.forget(1, f.jobs, "a", true)
	poll("")
	poll("")
	if g, err := f.nodes[1].Group(f.ctx(), f.jobs, "g"); err != nil || g.Partitions[0].Committed != 4 {
		t.Errorf("the group is %+v, %v, want it at the end", g, err)
	}
	f.wantReceive(1, ReceiveRequest{Limit: 10}, "")
	f.send(1, f.jobs, 0, "b:0", "")
	f.wantReceive(1, ReceiveRequest{Limit: 10}, "b:0#1")
}
