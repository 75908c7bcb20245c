// Package traffic counts the records that a broker's own clients send and
// receive, by topic: in all, and for each of the last seconds. It runs no timer,
// and keeps nothing for a second without traffic.
package traffic

import (
	"slices"
	"sync"
)

const (
	// HistorySeconds is how many whole seconds a Report covers.
	HistorySeconds = 120
	// RecentSeconds is how many of them its figures by topic cover.
	RecentSeconds = 10
	// keptSeconds allows for the running second, and for a caller whose clock is behind.
	keptSeconds = HistorySeconds + 8
)

// Counts are amounts of traffic.
type Counts struct {
	RecordsIn  int64 `json:"records_in,omitzero"`
	BytesIn    int64 `json:"bytes_in,omitzero"`
	RecordsOut int64 `json:"records_out,omitzero"`
	BytesOut   int64 `json:"bytes_out,omitzero"`
}

func (c Counts) plus(other Counts) Counts {
	return Counts{c.RecordsIn + other.RecordsIn, c.BytesIn + other.BytesIn, c.RecordsOut + other.RecordsOut, c.BytesOut + other.BytesOut}
}

// Meter is one broker's counts. Its zero value is ready, for concurrent use.
// Times are epoch seconds.
type Meter struct {
	topics sync.Map // of *tally, by topic id
}

type tally struct {
	mu      sync.Mutex
	total   Counts
	seconds []second // in the order counted, which is not always that of the clock
}

type second struct {
	at int64
	Counts
}

// Add counts traffic.
func (m *Meter) Add(topicID string, now int64, c Counts) {
	entry, ok := m.topics.Load(topicID)
	if !ok {
		entry, _ = m.topics.LoadOrStore(topicID, new(tally))
	}
	t := entry.(*tally)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total = t.total.plus(c)
	for i := len(t.seconds) - 1; i >= 0 && t.seconds[i].at >= now; i-- {
		if s := &t.seconds[i]; s.at == now {
			s.Counts = s.plus(c)
			return
		}
	}
	t.age(now)
	t.seconds = append(t.seconds, second{now, c})
}

// age drops the seconds that are far from now, on either side, since a clock may be set back.
func (t *tally) age(now int64) {
	t.seconds = slices.DeleteFunc(t.seconds, func(s second) bool { return max(now-s.at, s.at-now) >= keptSeconds })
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
	t := entry.(*tally)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// Sweep frees the history of idle topics, and forgets those that no longer exist.
func (m *Meter) Sweep(now int64, exists func(topicID string) bool) {
	m.each(func(id string, t *tally) {
		if t.age(now); !exists(id) {
			m.topics.Delete(id)
		}
	})
}

// each visits every tally under its lock.
func (m *Meter) each(visit func(topicID string, t *tally)) {
	for id, entry := range m.topics.Range {
		t := entry.(*tally)
		t.mu.Lock()
		visit(id.(string), t)
		t.mu.Unlock()
	}
}

// Query asks for the seconds before End, of some topics.
type Query struct {
	End      int64    `json:"end"`
	TopicIDs []string `json:"topic_ids"`
}

// Report answers a Query.
type Report struct {
	// Seconds are the sums over the topics, oldest first.
	Seconds [HistorySeconds]Counts `json:"seconds"`
	// Recent has the sums over the last RecentSeconds, by id, of topics with any.
	Recent map[string]Counts `json:"recent"`
}

// Report returns the traffic that the query asks for.
func (m *Meter) Report(q Query) *Report {
	wanted := make(map[string]bool, len(q.TopicIDs))
	for _, id := range q.TopicIDs {
		wanted[id] = true
	}
	r := &Report{Recent: map[string]Counts{}}
	m.each(func(id string, t *tally) {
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
