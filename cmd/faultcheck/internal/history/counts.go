package history

import (
	"fmt"
	"slices"
)

// Counts says how much a run has tested. Commits is the number of confirmed group
// commits, and the other integers are numbers of records.
type Counts struct {
	Acknowledged, Rejected, Unknown, Read, Delivered, Commits int
	// Pushed counts the requests to the push endpoint, and Piped the records in the pipeline's output.
	Pushed, Piped int
	// KeyOperations counts the reads and writes of keys in the compacted topic.
	KeyOperations int
	// ScratchLives counts the topics that were created, used, reset and deleted.
	ScratchLives int
	Queue        QueueCounts
}

// QueueCounts says how much a run has tested the queue.
type QueueCounts struct {
	// Receives counts the replies that had records, and Leased the records in them.
	Receives, Leased int
	// Acks counts the receipts that were acknowledged, and Stale those that were reported
	// as stale, in calls that got a reply. Dead counts the records that were listed as
	// dead.
	Acks, Stale, Dead int
	OwnerChanges      int
	// CutLogs counts the runs in which the queue deleted the part of its log before a snapshot.
	CutLogs int
}

// Add adds another run's counts.
func (c *Counts) Add(o Counts) {
	q, p := c.Queue, o.Queue
	*c = Counts{
		c.Acknowledged + o.Acknowledged, c.Rejected + o.Rejected, c.Unknown + o.Unknown,
		c.Read + o.Read, c.Delivered + o.Delivered, c.Commits + o.Commits, c.Pushed + o.Pushed, c.Piped + o.Piped, c.KeyOperations + o.KeyOperations, c.ScratchLives + o.ScratchLives,
		QueueCounts{
			q.Receives + p.Receives, q.Leased + p.Leased, q.Acks + p.Acks, q.Stale + p.Stale, q.Dead + p.Dead,
			q.OwnerChanges + p.OwnerChanges, q.CutLogs + p.CutLogs,
		},
	}
}

func (c Counts) String() string {
	return fmt.Sprintf("records %d acknowledged, %d rejected, %d unknown, %d read, %d delivered, %d pushed, %d piped; %d group commits; %d operations on keys; %d scratch topics; %s",
		c.Acknowledged, c.Rejected, c.Unknown, c.Read, c.Delivered, c.Pushed, c.Piped, c.Commits, c.KeyOperations, c.ScratchLives, c.Queue)
}

func (c QueueCounts) String() string {
	return fmt.Sprintf("queue %d receives, %d leased, %d acks, %d stale, %d dead, %d owner changes, %d logs cut",
		c.Receives, c.Leased, c.Acks, c.Stale, c.Dead, c.OwnerChanges, c.CutLogs)
}

// Counts returns the totals of the history. A record is counted once for each
// attempt to write it, and once for each time that it is read.
func (h *History) Counts() (c Counts) {
	byOutcome := map[Outcome]*int{Written: &c.Acknowledged, Deduplicated: &c.Acknowledged, Rejected: &c.Rejected, Unknown: &c.Unknown}
	for _, w := range h.Writes {
		*byOutcome[w.Outcome] += len(w.Values)
	}
	for _, r := range h.Reads {
		c.Read += len(r.Records)
	}
	for _, d := range h.Deliveries {
		c.Delivered += len(d.Records)
	}
	for _, outputs := range h.Pipeline.Outputs {
		c.Piped += len(outputs.Records)
	}
	for _, commit := range h.Commits {
		if commit.Confirmed {
			c.Commits++
		}
	}
	c.Pushed, c.KeyOperations, c.ScratchLives, c.Queue = len(h.Push.Requests), len(h.Keys), h.Scratch.Lives, h.Queue.counts()
	return c
}

func (q *Queue) counts() QueueCounts {
	c := QueueCounts{Receives: len(q.Receives), OwnerChanges: max(0, len(q.Owners)-1)}
	for _, r := range q.Receives {
		c.Leased += len(r.Leases)
	}
	for _, r := range q.Reports {
		if c.Stale += len(r.Stale); r.Action == Ack && r.Error == "" {
			c.Acks += len(r.Receipts) - len(r.Stale)
		}
	}
	dead := map[string]bool{}
	for _, death := range q.Deaths {
		dead[death.Value] = true
	}
	c.Dead = len(dead)
	if slices.ContainsFunc(q.Replicas, func(r Replica) bool { return r.Start > 0 }) {
		c.CutLogs = 1
	}
	return c
}
