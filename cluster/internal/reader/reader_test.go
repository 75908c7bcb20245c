package reader

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// collector is a Sink that lists each record as "partition:offset", and takes the length of its
// value as its size.
type collector struct{ taken []string }

func (c *collector) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	if len(r.Value) > roomBytes {
		return 0, nil
	}
	c.taken = append(c.taken, fmt.Sprintf("%d:%d", partition, r.Offset))
	return len(r.Value), nil
}

func (*collector) Buffer() []byte { return make([]byte, 0, 2*ChunkBytes) }

func (*collector) GrowBuffer(_ context.Context, n int) ([]byte, error) {
	return make([]byte, 0, n), nil
}

func (*collector) FreeBuffer(bool) {}

var unlimited = Options{MaxRecords: math.MaxInt, MaxBytes: math.MaxInt, Window: store.AllTime, Hold: 10 * time.Second, WholeTopic: true}

func (s *logSource) open(o Options) *Reader {
	return New(s, s.topic, []topicio.Position{{Offset: topicio.Earliest}}, o)
}

func expectRead(t *testing.T, r *Reader, want string) Result {
	t.Helper()
	var sink collector
	result, err := r.Read(t.Context(), &sink)
	if got := strings.Join(sink.taken, " "); err != nil || got != want {
		t.Fatalf("read %q and %v, want %q", got, err, want)
	}
	return result
}

// expectPages checks a series of pages. It reads each with a new reader that continues where
// the last one stopped, as a client with a cursor does.
func expectPages(t *testing.T, s *logSource, o Options, pages ...string) {
	t.Helper()
	r := s.open(o)
	for _, page := range pages {
		expectRead(t, r, page)
		o.Turn = r.Turn()
		r = New(s, s.topic, r.Positions(), o)
	}
}

func TestLimitIsSharedAmongPartitions(t *testing.T) {
	s := newSource(t, 3)
	s.append(0, "a", "a", "a", "a", "a", "a", "a")
	s.append(1, "b")
	s.append(2, "c", "c", "c")
	o := unlimited
	o.MaxRecords = 6
	expectPages(t, s, o, "0:0 0:1 1:0 2:0 2:1 2:2", "0:2 0:3 0:4 0:5 0:6", "")
}

func TestTurnsRotateAcrossReaders(t *testing.T) {
	s := newSource(t, 3)
	for p := range 3 {
		s.append(p, "x", "x")
	}
	o := unlimited
	o.MaxRecords = 1
	expectPages(t, s, o, "0:0", "1:0", "2:0", "0:1", "1:1", "2:1")
}

func TestLargeRecordIsNotStarvedBySmallOnes(t *testing.T) {
	s := newSource(t, 2)
	s.append(0, "a")
	s.append(0, "a")
	s.append(1, "far too large")
	o := unlimited
	o.MaxBytes = 2
	expectPages(t, s, o, "0:0", "1:0", "0:1")
}

func TestLeaderlessPartitionDoesNotStallTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, 2)
		s.append(0, "a")
		s.append(1, "b")
		s.setFault(0, apierr.LeaderUnavailable)
		r, start := s.open(unlimited), time.Now()
		if result := expectRead(t, r, "1:0"); len(result.Failures) != 1 || result.Failures[0].Partition != 0 || time.Since(start) > 0 {
			t.Fatalf("%+v after %s", result, time.Since(start))
		}
		time.AfterFunc(time.Second, func() { s.setFault(0, "") })
		if !r.Await(t.Context()) || len(expectRead(t, r, "0:0").Failures) > 0 {
			t.Fatal("the partition did not come back")
		}
	})
}

func TestLeaderLostDuringAReadCostsOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, 5)
		for p := range 5 {
			s.append(p, "x")
		}
		s.beforeRead = sync.OnceFunc(func() {
			for p := range 4 {
				s.setFault(p, apierr.LeaderUnavailable)
			}
		})
		start := time.Now()
		if result := expectRead(t, s.open(unlimited), "4:0"); len(result.Failures) != 4 || time.Since(start) != multiPartitionTimeout {
			t.Fatalf("%+v after %s", result, time.Since(start))
		}
	})
}

func TestReadHoldsWhileNoPartitionHasALeader(t *testing.T) {
	for _, partitions := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			s := newSource(t, partitions)
			s.append(0, "a")
			for p := range partitions {
				s.setFault(p, apierr.LeaderUnavailable)
				time.AfterFunc(5*time.Second, func() { s.setFault(p, "") })
			}
			expectRead(t, s.open(unlimited), "0:0")
		})
	}
}

func TestDamagedPartitionIsReportedAndNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, 2)
		s.append(0, "a")
		s.setFault(0, apierr.CorruptRecord)
		r := s.open(unlimited)
		if result := expectRead(t, r, ""); len(result.Failures) != 1 || result.Failures[0].Err.Code != apierr.CorruptRecord {
			t.Fatalf("%+v", result)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if r.Await(ctx) {
			t.Fatal("woken by the damaged partition")
		}
	})
}

func TestRetentionIsSkippedOrIfStrictRefused(t *testing.T) {
	s := newSource(t, 2)
	s.append(1, "a", "b", "c")
	s.starts[1] = 2
	if result := expectRead(t, s.open(unlimited), "1:2"); fmt.Sprint(result.Skipped) != "[{1 0 2}]" {
		t.Errorf("%+v", result)
	}
	strict := unlimited
	strict.Strict = true
	if result := expectRead(t, s.open(strict), ""); len(result.Failures) != 1 || result.Failures[0].Err.Code != apierr.OffsetOutOfRange {
		t.Errorf("%+v", result)
	}
}

func TestAddedPartitionsJoinOnlyAWholeTopic(t *testing.T) {
	for wholeTopic, want := range map[bool]string{true: "1:0", false: ""} {
		s := newSource(t, 1)
		o := unlimited
		o.WholeTopic = wholeTopic
		r := s.open(o)
		expectRead(t, r, "")
		s.addPartition()
		s.append(1, "a")
		if !r.Await(t.Context()) {
			t.Fatal("not woken by the change")
		}
		expectRead(t, r, want)
	}
}

func TestGivenPartitionsAreReadAndNoOthers(t *testing.T) {
	s := newSource(t, 4)
	for p := range 4 {
		s.append(p, "x", "y")
	}
	o := unlimited
	o.WholeTopic, o.Turn = false, 2
	r := New(s, s.topic, []topicio.Position{{Partition: 1, Offset: 1}, {Partition: 3}}, o)
	expectRead(t, r, "3:0 3:1 1:1")
	if want := []topicio.Position{{Partition: 1, Offset: 2}, {Partition: 3, Offset: 2}}; !slices.Equal(r.Positions(), want) {
		t.Fatalf("positions %v", r.Positions())
	}
}

func TestStopAtEndLeavesOutLaterRecords(t *testing.T) {
	s := newSource(t, 2)
	s.append(0, "a")
	r := s.open(unlimited)
	if err := r.StopAtEnd(t.Context()); err != nil || r.Done() {
		t.Fatal(err)
	}
	s.append(0, "late")
	s.append(1, "late")
	expectRead(t, r, "0:0")
	if !r.Done() || r.Await(t.Context()) {
		t.Fatal("the reader goes on past its end")
	}
}

func TestReplacedTopicEndsTheRead(t *testing.T) {
	s := newSource(t, 1)
	r := s.open(unlimited)
	s.topic.ID = "second"
	if _, err := r.Read(t.Context(), new(collector)); !apierr.Is(err, apierr.TopicReplaced) {
		t.Fatal(err)
	}
}

func TestOneReadNeverMixesGenerations(t *testing.T) {
	s := newSource(t, 1)
	s.append(0, strings.Repeat("x", ChunkBytes))
	s.append(0, "y")
	s.beforeRead = func() { s.generation++ }
	r := s.open(unlimited)
	for i, want := range []int64{1, 3} {
		if result := expectRead(t, r, fmt.Sprint("0:", i)); result.Generations[0] != want {
			t.Fatalf("offset %d has the generations %v, want %d", i, result.Generations, want)
		}
	}
}
