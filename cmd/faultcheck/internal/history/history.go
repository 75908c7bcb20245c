// Package history is the record of a run, and its judge.
//
// The record holds what clients asked and were told, and what the replicas'
// files held at the end. Check is a pure function of it. Nothing here shares
// code with the broker: even the files are read from their documented format.
package history

import (
	"fmt"
	"time"
)

// History is one run on one topic, which starts empty and retains everything.
// Every record that is sent has a value of its own.
type History struct {
	// Began is when the clock of all the other times stood at 0.
	Began      time.Time
	Partitions int

	Writes     []Write
	Reads      []Read
	Ends       []End
	Deliveries []Read // to the members of the one group, which is never reset
	Commits    []Commit
	Replicas   []Replica

	// Healed is when the last fault was over.
	Healed time.Duration
	// Stalls is what did not happen in time, although no fault was in the way.
	Stalls []string
	// Crashes is the processes that ended unasked.
	Crashes []string
}

// Call is one HTTP request. It took effect, if at all, after Sent; and before
// Done too, if it was answered.
type Call struct {
	Client     string
	Broker     int
	Sent, Done time.Duration
}

// Outcome is what a producer knows of an attempt.
type Outcome string

// The outcomes, as the API defines them. A lost reply is Unknown.
const (
	Written  Outcome = "written"
	Rejected Outcome = "rejected"
	Unknown  Outcome = "unknown"
)

// Write is one partition's share of one attempt to produce. A producer makes
// one attempt at a time, and repeats a request only under its idempotency key.
type Write struct {
	Call
	// Request counts the producer's requests.
	Request   int
	Key       string `json:",omitempty"`
	Partition int
	Values    []string
	Outcome   Outcome
	// Offset is that of the first value, if it was Written.
	Offset int64
	Error  string `json:",omitempty"`
}

// Record is a value at an offset.
type Record struct {
	Offset int64
	Value  string
}

// Read is one partition's records, at least one, in a reply to a fetch or a poll.
type Read struct {
	Call
	Partition int
	// From is where a fetch should go on; a poll does not say.
	From    int64
	Records []Record
}

// End is an end offset that a broker gave.
type End struct {
	Call
	Partition int
	Offset    int64
}

// Commit is an attempt to acknowledge a group's records up to Next.
type Commit struct {
	Call
	Partition int
	Next      int64
	// Confirmed means that it has been applied. Without that, it may have been.
	Confirmed bool
}

// Replica is what one broker's files hold of a partition, from offset 0 to
// their end or their first flaw.
type Replica struct {
	Broker, Partition int
	Records           []Stored
	Flaw              string `json:",omitempty"`
}

// Stored is a value in a file, with the checksum that covers every byte of its batch.
type Stored struct {
	Value    string
	Checksum uint32
}

// Counts says how much a run has tested. All but Commits count records.
type Counts struct {
	Acknowledged, Rejected, Unknown, Read, Delivered, Commits int
}

// Add adds another run's counts.
func (c *Counts) Add(o Counts) {
	*c = Counts{
		c.Acknowledged + o.Acknowledged, c.Rejected + o.Rejected, c.Unknown + o.Unknown,
		c.Read + o.Read, c.Delivered + o.Delivered, c.Commits + o.Commits,
	}
}

func (c Counts) String() string {
	return fmt.Sprintf("records %d acknowledged, %d rejected, %d unknown, %d read, %d delivered; %d group commits",
		c.Acknowledged, c.Rejected, c.Unknown, c.Read, c.Delivered, c.Commits)
}

// Counts counts a record once for each attempt to write it, and each time it is read.
func (h *History) Counts() (c Counts) {
	byOutcome := map[Outcome]*int{Written: &c.Acknowledged, Rejected: &c.Rejected, Unknown: &c.Unknown}
	for _, w := range h.Writes {
		*byOutcome[w.Outcome] += len(w.Values)
	}
	for _, r := range h.Reads {
		c.Read += len(r.Records)
	}
	for _, d := range h.Deliveries {
		c.Delivered += len(d.Records)
	}
	for _, commit := range h.Commits {
		if commit.Confirmed {
			c.Commits++
		}
	}
	return c
}
