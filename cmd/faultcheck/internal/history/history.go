// Package history defines the log of events of a fault test, and checks it against
// the broker's guarantees.
//
// A History holds the clients' requests and replies, and the contents of the replicas'
// files at the end of the run. FindAnomalies is a pure function of a History. This
// package uses none of the broker's code, so that a bug there cannot hide itself: even
// the segment files are parsed from their documented format.
package history

import "time"

// History holds the events of one run. The run's main topic starts empty and
// never deletes records, and every record that is sent to it has a unique value.
type History struct {
	// Began is the start of the run. All other times are durations since Began.
	Began      time.Time
	Partitions int

	Writes     []ProduceAttempt
	Reads      []Read
	Ends       []ReportedEndOffset
	Deliveries []Read // poll replies of the run's single group, which is never reset
	Commits    []GroupCommit
	Replicas   []Replica
	Queue      Queue
	Push       Push
	Pipeline   Pipeline
	Keys       []KeyOperation // in the order in which they ended
	Scratch    Scratch

	// Healed is the time at which the last fault ended.
	Healed time.Duration
	// Stalls describes the recovery stages that timed out after their faults had
	// been healed.
	Stalls []string
	// Crashes describes the processes that exited without being told to.
	Crashes []string
	// Damage holds the output of "millrace log verify" for each data folder that
	// failed it at the end of the run.
	Damage []string
}

// Call is one HTTP request. If the request took effect, it did so after Sent. If
// it was also answered, it took effect before Done.
type Call struct {
	Client     string
	Broker     int
	Sent, Done time.Duration
}

// Outcome is what a producer knows about whether a produce attempt was stored.
type Outcome string

// These are the outcomes that the API defines. An attempt whose reply was lost is
// Unknown. An attempt is Deduplicated if its records were dropped because of their source's mark, which
// says that an earlier attempt is committed, but not at which offsets.
const (
	Deduplicated Outcome = "deduplicated"
	Written      Outcome = "written"
	Rejected     Outcome = "rejected"
	Unknown      Outcome = "unknown"
)

// ProduceAttempt is one partition's part of one produce attempt. A producer makes one
// attempt at a time, and retries a request only if it has an idempotency key or a source.
type ProduceAttempt struct {
	Call
	// Request is the request's sequence number within its producer. Retries of a
	// request have the same number.
	Request   int
	Key       string `json:",omitempty"`
	Partition int
	Values    []string
	Outcome   Outcome
	// Offset is the offset of the first value. It is valid only if Outcome is
	// Written.
	Offset int64
	Error  string `json:",omitempty"`
}

// Record is a value at an offset.
type Record struct {
	Offset int64
	Value  string
}

// Read holds the records of one partition in a fetch or poll reply. It has at
// least one record.
type Read struct {
	Call
	Partition int
	// From is the offset that the first record of a fetch must have. It is not set
	// for a poll.
	From    int64
	Records []Record
}

// ReportedEndOffset is a partition's end offset, as a broker reported it in a reply.
type ReportedEndOffset struct {
	Call
	Partition int
	Offset    int64
}

// GroupCommit is an attempt to acknowledge a group's records up to Next.
type GroupCommit struct {
	Call
	Partition int
	Next      int64
	// Confirmed is true if a broker confirmed the commit. An unconfirmed commit may
	// or may not have been applied.
	Confirmed bool
}

// Replica holds the records in one broker's files for one partition, from the offset
// Start on. Only a queue's log starts above 0. If the files could not be read to their
// end, Flaw says why, and Records stops at that point.
type Replica struct {
	Broker, Partition int
	Start             int64
	Records           []StoredRecord
	Flaw              string `json:",omitempty"`
}

// End returns the offset after the replica's last readable record.
func (r Replica) End() int64 { return r.Start + int64(len(r.Records)) }

// StoredRecord is a record value read from a segment file. For a binary value, as in a
// queue's log, Value is the record's key instead. Checksum is the header checksum of
// the record's batch, which covers every byte of the batch.
type StoredRecord struct {
	Value    string
	Checksum uint32
}
