package traffic

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestReportCoversWholeSecondsOfTheTopicsAskedFor(t *testing.T) {
	var m Meter
	for at, records := range map[int64]int64{879: 1, 880: 2, 989: 4, 990: 8, 999: 16, 1000: 32} { // A map gives them in random order.
		m.Add("a", at, Counts{RecordsIn: records})
		m.Add("a", at, Counts{BytesOut: records})
		m.Add("hidden", at, Counts{RecordsIn: 100})
	}
	m.Add("idle", 900, Counts{RecordsOut: 7})

	got := m.Report(Query{End: 1000, TopicIDs: []string{"a", "idle", "unused"}})
	got.Merge(m.Report(Query{End: 1000, TopicIDs: []string{"idle"}}))
	both := func(n int64) Counts { return Counts{RecordsIn: n, BytesOut: n} }
	want := &Report{
		Seconds: [HistorySeconds]Counts{0: both(2), 20: {RecordsOut: 14}, 109: both(4), 110: both(8), 119: both(16)},
		Recent:  map[string]Counts{"a": both(24)},
	}
	if diff := cmp.Diff(want, got); diff != "" || m.Total("a") != both(63) {
		t.Errorf("total %v; report: %s", m.Total("a"), diff)
	}
}

func TestMemoryIsKeptOnlyForRecentTraffic(t *testing.T) {
	var m Meter
	held := func() (seconds int) {
		m.forEachTopic(func(_ string, t *topicCounts) { seconds += cap(t.seconds) })
		return seconds
	}
	for at := range int64(5000) {
		m.Add("a", at, Counts{RecordsIn: 1})
		m.Add("deleted", 5000-at, Counts{RecordsIn: 1}) // This topic's clock runs backwards.
	}
	if held() > 4*keptSeconds {
		t.Errorf("there is room for %d seconds", held())
	}
	m.Sweep(6000, func(id string) bool { return id == "a" })
	if held() != 0 || m.Total("a").RecordsIn != 5000 || m.Total("deleted").RecordsIn != 0 {
		t.Errorf("a sweep left %d seconds, %v and %v", held(), m.Total("a"), m.Total("deleted"))
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	var m Meter
	id := t.Name()
	if n := testing.AllocsPerRun(100, func() { m.Add(id, 1, Counts{RecordsIn: 1}) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAdd(b *testing.B) {
	var m Meter
	for b.Loop() {
		m.Add("0123456789abcdef", 1, Counts{RecordsIn: 1})
	}
}
