package history

import (
	"cmp"
	"fmt"
	"slices"
)

// maxEvents limits the events that are shown for one anomaly.
const maxEvents = 25

// eventFinder collects the events that concern certain records or calls.
type eventFinder struct {
	values map[string]bool
	calls  map[Call]bool
	found  []event
}

type event struct {
	Call
	what string
}

// eventsAbout describes, in order of time, the events that show an anomaly. subjects are the
// arguments of its message. Of those, the records' values, the leases, the calls and the operations on keys
// select events.
func (h *History) eventsAbout(subjects []any) (lines []string) {
	f := eventFinder{values: map[string]bool{}, calls: map[Call]bool{}}
	for _, subject := range subjects {
		switch s := subject.(type) {
		case string:
			f.values[s] = true
		case *leaseEvidence:
			f.values[s.Value] = true
		case KeyOperation:
			f.findBefore(s, h.Keys)
		case Call:
			f.calls[s] = true
		}
	}
	f.findInTopic(h)
	f.findInQueue(&h.Queue)
	slices.SortStableFunc(f.found, func(a, b event) int { return cmp.Compare(a.Sent, b.Sent) })
	for _, e := range f.found[:min(len(f.found), maxEvents)] {
		lines = append(lines, fmt.Sprintf("%s: %s", e.Call, e.what))
	}
	for _, replica := range h.Replicas {
		for offset, stored := range replica.Records {
			if f.values[stored.Value] {
				lines = append(lines, fmt.Sprintf("%s hold %q at %d/%d", replica, stored.Value, replica.Partition, offset))
			}
		}
	}
	return lines
}

func (f *eventFinder) add(c Call, format string, args ...any) {
	f.found = append(f.found, event{c, fmt.Sprintf(format, args...)})
}

func (f *eventFinder) findInTopic(h *History) {
	for _, w := range h.Writes {
		if f.calls[w.Call] || slices.ContainsFunc(w.Values, func(value string) bool { return f.values[value] }) {
			f.add(w.Call, "produced %d records from %q to %d/%d: %s %s", len(w.Values), w.Values[0], w.Partition, w.Offset, w.Outcome, w.Error)
		}
	}
	for _, read := range slices.Concat(h.Reads, h.Deliveries) {
		if i := slices.IndexFunc(read.Records, func(r Record) bool { return f.values[r.Value] }); i >= 0 {
			f.add(read.Call, "read %q at %d/%d", read.Records[i].Value, read.Partition, read.Records[i].Offset)
		} else if f.calls[read.Call] {
			f.add(read.Call, "read %d records from %d/%d", len(read.Records), read.Partition, read.Records[0].Offset)
		}
	}
	for _, r := range h.Push.Requests {
		if f.values[r.Value] {
			f.add(Call{Client: "the endpoint", Sent: r.At, Done: r.At}, "got %q at %d/%d as %s, accepted: %t", r.Value, r.Partition, r.Offset, r.ID, r.Accepted)
		}
	}
	for _, end := range h.Ends {
		if f.calls[end.Call] {
			f.add(end.Call, "saw the end at %d/%d", end.Partition, end.Offset)
		}
	}
	for _, commit := range h.Commits {
		if f.calls[commit.Call] {
			f.add(commit.Call, "acknowledged up to %d/%d, confirmed: %t", commit.Partition, commit.Next, commit.Confirmed)
		}
	}
}

func (f *eventFinder) findInQueue(q *Queue) {
	leases := map[string]Lease{}
	for _, receive := range q.Receives {
		for _, l := range receive.Leases {
			if f.values[l.Value] {
				leases[l.Receipt] = l
				f.add(receive.Call, "leased %q at %d/%d, attempt %d, until %.3f s", l.Value, l.Partition, l.Offset, l.Attempt, l.Expires.Seconds())
			}
		}
	}
	for _, report := range q.Reports {
		for _, receipt := range report.Receipts {
			if l, ok := leases[receipt]; ok {
				f.add(report.Call, "sent %s for attempt %d at %q, stale: %t %s", report.Action, l.Attempt, l.Value, slices.Contains(report.Stale, receipt), report.Error)
			}
		}
	}
}
