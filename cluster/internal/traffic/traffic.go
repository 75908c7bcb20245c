// Package traffic counts, by topic, the records that a broker's own clients produce and consume.
// It keeps a running total and a count for each recent second. It runs no timer, and stores
// nothing for a second without traffic.
package traffic

import (
	"slices"
	"sync"
)

const (
	// HistorySeconds is how many whole seconds a Report covers.
	HistorySeconds = 120
	// RecentSeconds is how many seconds Report.Recent covers.
	RecentSeconds = 10
	// keptSeconds is how much history a Meter keeps. The extra seconds allow for the current
	// second, and for a caller whose clock is behind.
	keptSeconds = HistorySeconds + 8
)

// Counts holds the records and bytes that were produced (in) and consumed (out).
type Counts struct {
	RecordsIn  int64 `json:"records_in,omitzero"`
	BytesIn    int64 `json:"bytes_in,omitzero"`
	RecordsOut int64 `json:"records_out,omitzero"`
	BytesOut   int64 `json:"bytes_out,omitzero"`
}

func (c Counts) plus(other Counts) Counts {
	return Counts{c.RecordsIn + other.RecordsIn, c.BytesIn + other.BytesIn, c.RecordsOut + other.RecordsOut, c.BytesOut + other.BytesOut}
}

// Dropped holds the numbers of records that producers sent and that were not stored.
type Dropped struct {
	// Duplicates were at or below the mark of their source.
	Duplicates int64
	// Refused records did not satisfy their topic's require setting.
	Refused int64
	// Skipped values were left out of a request under on_invalid=skip.
	Skipped int64
}

// Meter counts one broker's traffic. The zero value is ready to use, and is safe for concurrent
// use. All times are Unix times in seconds.
type Meter struct {
	// topics maps a topic id to its *topicCounts.
	topics sync.Map
}

type topicCounts struct {
	mu      sync.Mutex
	total   Counts
	dropped Dropped
	// seconds is in the order in which its entries were added, which is not always the order of
	// their times.
	seconds []secondCounts
}

type secondCounts struct {
	at int64
	Counts
}

// lockTopic returns a topic's counts with their lock held. It creates them if necessary.
func (m *Meter) lockTopic(topicID string) *topicCounts {
	entry, ok := m.topics.Load(topicID)
	if !ok {
		entry, _ = m.topics.LoadOrStore(topicID, new(topicCounts))
	}
	t := entry.(*topicCounts)
	t.mu.Lock()
	return t
}

// AddDropped adds d to the topic's totals of dropped records.
func (m *Meter) AddDropped(topicID string, d Dropped) {
	t := m.lockTopic(topicID)
	defer t.mu.Unlock()
	t.dropped = Dropped{t.dropped.Duplicates + d.Duplicates, t.dropped.Refused + d.Refused, t.dropped.Skipped + d.Skipped}
}

// TotalDropped returns all that AddDropped has counted for a topic.
func (m *Meter) TotalDropped(topicID string) Dropped {
	t := m.lockTopic(topicID)
	defer t.mu.Unlock()
	return t.dropped
}

// Add adds c to the topic's total, and to its count for the second now.
func (m *Meter) Add(topicID string, now int64, c Counts) {
	t := m.lockTopic(topicID)
	defer t.mu.Unlock()
	t.total = t.total.plus(c)
	for i := len(t.seconds) - 1; i >= 0 && t.seconds[i].at >= now; i-- {
		if s := &t.seconds[i]; s.at == now {
			s.Counts = s.plus(c)
			return
		}
	}
	t.dropStaleSeconds(now)
	t.seconds = append(t.seconds, secondCounts{now, c})
}

// dropStaleSeconds removes the seconds that are keptSeconds or more away from now. That includes
// seconds in the future, which exist if the clock was set back.
func (t *topicCounts) dropStaleSeconds(now int64) {
	t.seconds = slices.DeleteFunc(t.seconds, func(s secondCounts) bool { return max(now-s.at, s.at-now) >= keptSeconds })
	if len(t.seconds) == 0 {
		t.seconds = nil
	}
}

// Total returns all that has been counted for a topic.
func (m *Meter) Total(topicID string) Counts {
	entry, ok := m.topics.Load(topicID)
	if !ok {
		return Counts{}
	}
	t := entry.(*topicCounts)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// Sweep frees the stale history of every topic, and removes the topics that no longer exist.
func (m *Meter) Sweep(now int64, exists func(topicID string) bool) {
	m.forEachTopic(func(id string, t *topicCounts) {
		if t.dropStaleSeconds(now); !exists(id) {
			m.topics.Delete(id)
		}
	})
}

// forEachTopic calls visit for each topic, while it holds that topic's lock.
func (m *Meter) forEachTopic(visit func(topicID string, t *topicCounts)) {
	for id, entry := range m.topics.Range {
		t := entry.(*topicCounts)
		t.mu.Lock()
		visit(id.(string), t)
		t.mu.Unlock()
	}
}

// Query asks for the traffic of the given topics in the HistorySeconds seconds before End.
type Query struct {
	End      int64    `json:"end"`
	TopicIDs []string `json:"topic_ids"`
}

// Report answers a Query.
type Report struct {
	// Seconds holds the sum over all the topics for each second, oldest first.
	Seconds [HistorySeconds]Counts `json:"seconds"`
	// Recent holds each topic's sum over the last RecentSeconds, by topic id. A topic without
	// traffic in that time is left out.
	Recent map[string]Counts `json:"recent"`
}

// Report returns the traffic that the query asks for.
func (m *Meter) Report(q Query) *Report {
	wanted := make(map[string]bool, len(q.TopicIDs))
	for _, id := range q.TopicIDs {
		wanted[id] = true
	}
	r := &Report{Recent: map[string]Counts{}}
	m.forEachTopic(func(id string, t *topicCounts) {
		if !wanted[id] {
			return
		}
		for _, s := range t.seconds {
			ago := q.End - s.at
			if ago < 1 || ago > HistorySeconds {
				continue
			}
			r.Seconds[HistorySeconds-ago] = r.Seconds[HistorySeconds-ago].plus(s.Counts)
			if ago <= RecentSeconds {
				r.Recent[id] = r.Recent[id].plus(s.Counts)
			}
		}
	})
	return r
}

// Merge adds another broker's answer to the same query.
func (r *Report) Merge(other *Report) {
	for i, c := range other.Seconds {
		r.Seconds[i] = r.Seconds[i].plus(c)
	}
	for id, c := range other.Recent {
		r.Recent[id] = r.Recent[id].plus(c)
	}
}
