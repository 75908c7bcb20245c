package scheduler

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const start = 1_798_000_000_000

// withRecords returns a scheduler that has opened count records, each with a key of its own.
func withRecords(count int) *Scheduler {
	s := New(nil)
	s.Settings = Settings{MaxInFlight: 10_000, BackoffMinMS: 1000, BackoffMaxMS: 300_000}
	openMore(s, count)
	return s
}

func openMore(s *Scheduler, count int) {
	for range count {
		offset := s.FirstUnreadOffset(0).Offset
		s.Open(Record{ID: ID{Offset: offset}, Key: uint64(offset+1) * 0x9e3779b97f4a7c15, AppendTime: start, SizeBytes: 300}, start)
		s.TakeEntries()
	}
}

func request(key string, limit int) Request {
	return Request{Key: key, Caller: key, Limit: limit, MaxBytes: 1 << 30, LeaseMS: 3_600_000}
}

func TestBackoffDoublesUpToItsLimitWithAFifthAddedAtRandom(t *testing.T) {
	s, now := withRecords(100), int64(start)
	for attempt, want := range []int64{1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300} {
		for _, lease := range s.Receive(request("a", 100), now) {
			s.Retry(lease.Receipt, UseBackoff, "", now)
		}
		var waits []int64
		for status := range s.List(Waiting, ID{}) {
			waits = append(waits, status.Due-now)
		}
		shortest, longest := slices.Min(waits), slices.Max(waits)
		if len(waits) != 100 || shortest < want*1000 || shortest > want*1020 || longest < want*1180 || longest > want*1200 {
			t.Fatalf("after attempt %d, %d records wait from %d to %d ms; want %d s plus up to a fifth", attempt+1, len(waits), shortest, longest, want)
		}
		now += longest
		s.Advance(now)
	}
}

func TestAbandonReleasesOnlyLeasesThatNoOtherCallerHas(t *testing.T) {
	first, second := Request{Key: "k", Caller: "first", Limit: 2, MaxBytes: 1000, LeaseMS: 1000}, Request{Key: "k", Caller: "second"}
	reload := func(s *Scheduler) *Scheduler { return replayed(t, snapshotOf(s, 1000)) }
	for name, test := range map[string]struct {
		first      Request
		meanwhile  func(*Scheduler) *Scheduler
		wantLeased int64
	}{
		"the only caller":            {first, func(s *Scheduler) *Scheduler { return s }, 0},
		"a retry by the same caller": {first, func(s *Scheduler) *Scheduler { s.LeasesOfEarlierReceive(first); return s }, 0},
		"a later try by the same caller": {first, func(s *Scheduler) *Scheduler {
			s.LeasesOfEarlierReceive(Request{Key: "k", Caller: "first", Try: 1})
			return s
		}, 2},
		"a repeat by another caller":       {first, func(s *Scheduler) *Scheduler { s.LeasesOfEarlierReceive(second); return s }, 2},
		"a new owner and a client's key":   {first, reload, 2},
		"a new owner and the caller's key": {request("own", 2), reload, 0},
	} {
		s := withRecords(2)
		s.Receive(test.first, start)
		s.TakeEntries()
		s = test.meanwhile(s)
		if s.ReleaseUnlessShared(test.first); s.Counts().Leased != test.wantLeased {
			t.Errorf("%s: %d records stay leased, want %d", name, s.Counts().Leased, test.wantLeased)
		}
	}
}

func TestLeaseNumbersAreNotReusedAfterTheLogLosesItsEnd(t *testing.T) {
	s := withRecords(1)
	saved := snapshotOf(s, 1000)
	lost := s.Receive(request("a", 1), start)[0]

	s = replayed(t, saved)
	s.Resume(1, start)
	if again := s.Receive(request("b", 1), start)[0]; again.Lease == lost.Lease || !s.Ack(lost.Receipt) {
		t.Fatalf("the lost lease %+v passes for the new one, %+v", lost, again)
	}
}

func replayed(t testing.TB, log [][]byte) *Scheduler {
	t.Helper()
	s := New(nil)
	s.Settings.MaxInFlight = 10_000
	for _, entries := range log {
		if err := s.Replay(entries); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestOneHeldRecordDoesNotKeepLaterOnes(t *testing.T) {
	s := withRecords(1)
	s.Receive(request("held", 1), start)
	for range 200 {
		openMore(s, 100)
		for _, lease := range s.Receive(request("next", 100), start) {
			s.Ack(lease.Receipt)
		}
		s.TakeEntries()
	}
	kept, snapshot := len(s.partitions[0].records), bytes.Join(snapshotOf(s, 1000), nil)
	if s.Counts() != (Counts{Leased: 1, Done: 20_000}) || kept > 1500 || len(s.lines) != 1 || len(s.receives) != 1 || len(snapshot) > 100 {
		t.Fatalf("%+v, with %d records, %d lines and %d receives in memory, and a snapshot of %d bytes", s.Counts(), kept, len(s.lines), len(s.receives), len(snapshot))
	}
}

func TestASnapshotHoldsEachErrorOnce(t *testing.T) {
	s, text := withRecords(50), strings.Repeat("e", 1000)
	for _, lease := range s.Receive(request("a", 50), start) {
		s.Reject(lease.Receipt, text, start)
	}
	s.TakeEntries()
	if n := bytes.Count(bytes.Join(snapshotOf(s, 100), nil), []byte(text)); n != 1 {
		t.Fatalf("the snapshot holds the error %d times", n)
	}
}

// everyKind returns a log and a snapshot that together have an entry of every kind.
func everyKind() (log, snapshot []byte) {
	s := New(nil)
	s.Settings = Settings{MaxInFlight: 10}
	for offset, key := range []uint64{0, 0, 0, 0, 0, 0, 9, 9, 9} {
		s.Open(Record{ID: ID{Offset: int64(offset)}, Key: key, AppendTime: 100, SizeBytes: 5}, 100)
	}
	s.Open(Record{ID: ID{Partition: 1}, AppendTime: 100, DeliverAt: 150, SizeBytes: 5}, 100)
	s.SkipUnmatched(meta.EpochPosition{Partition: 1, Offset: 4, Epoch: 3}, 2)
	leases := s.Receive(Request{Key: "k", Limit: 7, MaxBytes: 100, LeaseMS: 1000}, 100)
	s.Ack(leases[0].Receipt)
	s.Release(leases[1].Receipt, 0, 110)
	s.Reject(leases[2].Receipt, "bad", 110)
	s.RedriveAll(111)
	s.Reject(leases[3].Receipt, "bad", 110)
	s.Redrive([]ID{leases[3].ID}, 112)
	s.Reject(leases[4].Receipt, "bad", 110)
	s.Discard([]ID{leases[4].ID})
	s.Reject(leases[5].Receipt, "bad", 110)
	s.DiscardAll()
	s.Extend(leases[6].Receipt, 2000, 120)
	s.Advance(150)
	s.ExpireBefore(0, 2)
	s.Reset(meta.EpochPosition{Partition: 2, Offset: 8})
	s.Retry(s.Receive(Request{Key: "l", Limit: 1, MaxBytes: 100, LeaseMS: 1000}, 160)[0].Receipt, 500, "later", 170)
	return bytes.Clone(s.TakeEntries()), bytes.Join(snapshotOf(s, 1000), nil)
}

// TestStoredEntriesKeepTheirMeaning replays bytes of format version 1. They must never be regenerated.
func TestStoredEntriesKeepTheirMeaning(t *testing.T) {
	const log = "0238640503023a01640503023a02640503023a03640503023a04640503023a05640503023e0609640503023e0709640503023e080964050302390196" +
		"01050101830c0104030204c043cc0801e807016b0500050201050202050203050204050205050206090007020108e24002066e036261640c406f08e2" +
		"4003066e036261640a42037008e24004066e036261640b020408e24005066e036261640d0006c20206c810d00f034096010e02020f81010202010302" +
		"0804c043880902e807016c05020208ea40029e0505aa01056c61746572"
	const snapshot = "1090190103010211fa58029e050505aa010101056c61746572113a03700503113e060964050304c043c81001d00f016b050206113e0709640502113e" +
		"0809640502010209113901960105030183040104030f8101020201030208120207120208"
	want := Counts{Available: 4, Leased: 1, Waiting: 1, Done: 1, Expired: 1, FilterErrors: 2}
	_, state := everyKind()
	for _, text := range []string{log, snapshot} {
		entries, err := hex.DecodeString(text)
		if err != nil {
			t.Fatal(err)
		}
		if s := replayed(t, [][]byte{entries}); s.Counts() != want || !bytes.Equal(bytes.Join(snapshotOf(s, 1000), nil), state) {
			t.Errorf("replaying %s gives %+v, want %+v and the state that the same commands give now", text, s.Counts(), want)
		}
	}
}

// FuzzReplay checks that no bytes make Replay panic, and that a scheduler that has accepted
// them can be saved and run until it is empty.
func FuzzReplay(f *testing.F) {
	log, snapshot := everyKind()
	f.Add(log)
	f.Add(snapshot)
	f.Add(slices.Concat(snapshot, log))
	f.Fuzz(func(t *testing.T, entries []byte) {
		s := New(nil)
		if s.Replay(entries) != nil {
			return
		}
		snapshotOf(s, 100)
		s.Settings.MaxInFlight = 1 << 30
		s.Resume(1, start)
		s.Advance(1 << 61)
		s.RedriveAll(start)
		for round := 0; s.ready.Len() > 0; round++ {
			for _, lease := range s.Receive(request(fmt.Sprint("fuzz", round), 100), start) {
				if s.Ack(lease.Receipt) {
					t.Fatalf("the new lease %+v is stale", lease)
				}
			}
		}
	})
}

func BenchmarkOpenLeaseAndAck(b *testing.B) {
	s := withRecords(0)
	var held [16][]Lease
	for i := 0; b.Loop(); i++ {
		for _, lease := range held[i%16] {
			s.Ack(lease.Receipt)
		}
		openMore(s, 100)
		held[i%16] = s.Receive(request(fmt.Sprint(i), 100), start+int64(i))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(100*b.N), "ns/record")
}

// BenchmarkReplayAMillionLeases also reports the memory that each record takes when every key differs.
func BenchmarkReplayAMillionLeases(b *testing.B) {
	const count = 1_000_000
	liveHeap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	before := liveHeap()
	s := withRecords(0)
	s.Settings.MaxInFlight = count
	for i := range count / 100 {
		openMore(s, 100)
		s.Receive(request(fmt.Sprint(i), 100), start+int64(i))
	}
	s.TakeEntries()
	bytesEach := (liveHeap() - before) / count
	snapshot := snapshotOf(s, 1<<20)
	for b.Loop() {
		replayed(b, snapshot)
	}
	b.ReportMetric(float64(len(snapshot)), "snapshot-MiB")
	b.ReportMetric(bytesEach, "heap-B/record")
}
