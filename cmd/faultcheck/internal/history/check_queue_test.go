package history

import (
	"testing"
	"time"
)

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// script adds events to a history whose log holds "a", "b", "c" and "d". "a" and "b"
// have the same key, and "c" and "d" have none. All times are in seconds.
type script struct{ *History }

func between(sent, done float64) Call {
	return Call{Client: "worker", Broker: 1, Sent: seconds(sent), Done: seconds(done)}
}

// lease adds a receive that takes 0.1 s and leases one record until 10 s after it was
// sent. The receipt is the record's value followed by its attempt, such as "a1".
func (s script) lease(receipt string, sent float64) *Receive {
	l := Lease{
		Record:  Record{int64(receipt[0] - 'a'), receipt[:1]},
		Receipt: receipt, Attempt: int(receipt[1] - '0'), Expires: seconds(sent + 10),
	}
	s.Queue.Receives = append(s.Queue.Receives, Receive{Call: between(sent, sent+0.1), Leases: []Lease{l}})
	return &s.Queue.Receives[len(s.Queue.Receives)-1]
}

// report adds a confirmed report that takes 0.1 s.
func (s script) report(action LeaseAction, receipt string, sent float64) *LeaseReport {
	s.Queue.Reports = append(s.Queue.Reports, LeaseReport{Call: between(sent, sent+0.1), Action: action, Receipts: []string{receipt}})
	return &s.Queue.Reports[len(s.Queue.Reports)-1]
}

// finish adds a lease, and its ack half a second later.
func (s script) finish(receipt string, sent float64) *Receive {
	s.report(Ack, receipt, sent+0.5)
	return s.lease(receipt, sent)
}

func (s script) delay(value string, due float64) {
	s.Queue.Jobs[value] = DeliveryConstraints{Key: s.Queue.Jobs[value].Key, Delayed: true, NotBefore: seconds(due)}
}

// finishRest lets workers finish, in order and long after everything else, the records
// that no event has concerned yet.
func (s script) finishRest() {
	for i, value := range []string{"a", "b", "c", "d"} {
		if s.Queue.evidenceByValue()[value] == nil {
			s.finish(value+"1", float64(100+i))
		}
	}
}

// queueLog sets a broker's copy of the queue's log.
func (s script) queueLog(broker int, start int64, keys ...string) {
	r := Replica{Broker: broker, Start: start}
	for _, key := range keys {
		r.Records = append(r.Records, StoredRecord{Value: key})
	}
	s.Queue.Replicas, s.Queue.LogEnd = append(s.Queue.Replicas, r), 4
}

func TestCheckQueue(t *testing.T) {
	const lost = "connection reset"
	for _, c := range []struct {
		name   string
		events func(script)
		want   []AnomalyKind
	}{
		{"nothing is wrong", func(script) {}, nil},

		{"an ack whose reply is lost may finish a record", func(s script) { s.lease("c1", 5); s.report(Ack, "c1", 6).Error = lost }, nil},
		{"a record is leased but never finished", func(s script) { s.lease("c1", 5); s.report(Retry, "c1", 6) }, []AnomalyKind{QueueLost}},
		{"a record's only ack is stale", func(s script) { s.lease("b1", 200); s.report(Ack, "b1", 220).Stale = []string{"b1"} }, []AnomalyKind{QueueLost}},
		{"a record stays dead", func(s script) { s.Queue.Deaths = []DeadRecord{{"d", seconds(30)}} }, []AnomalyKind{QueueLost}},

		{"a record returns after an ack whose reply was lost", func(s script) {
			s.lease("c1", 5)
			s.report(Ack, "c1", 6).Error = lost
			s.finish("c2", 16)
		}, nil},
		{"a receive overlaps a late ack", func(s script) { s.lease("c1", 5); s.report(Ack, "c1", 16); s.finish("c2", 16.05) }, nil},
		{"a late ack ends another worker's lease", func(s script) { s.lease("c1", 5); s.lease("c2", 16); s.report(Ack, "c1", 17) }, nil},
		{"a record returns after a stale ack", func(s script) {
			s.lease("a1", 5)
			s.lease("a2", 16)
			s.report(Ack, "a1", 17).Stale = []string{"a1"}
			s.finish("a3", 27)
		}, nil},
		{"a record returns after its ack", func(s script) { s.finish("c1", 5); s.finish("c2", 16) }, []AnomalyKind{AfterAck}},
		{"a repeated receive returns a finished record", func(s script) { s.finish("c1", 5); s.lease("c1", 6) }, []AnomalyKind{AfterAck}},
		{"a receive returns the record that it acknowledges", func(s script) { s.lease("c1", 5); s.report(Ack, "c1", 16); s.finish("c2", 16) }, []AnomalyKind{AfterAck}},

		{"a repeated receive returns the same lease", func(s script) { s.lease("c1", 5); s.finish("c1", 6) }, nil},
		{"a release whose reply is lost may end a lease", func(s script) {
			s.lease("c1", 5)
			s.report(Release, "c1", 6).Error = lost
			s.finish("c2", 9)
		}, nil},
		{"an extension whose reply is lost promises nothing", func(s script) {
			s.lease("c1", 5)
			r := s.report(Extend, "c1", 12)
			r.Length, r.Error = seconds(10), lost
			s.finish("c2", 16)
		}, nil},
		{"a reply arrives after its lease has ended", func(s script) { s.lease("c1", 5).Done = seconds(17); s.finish("c2", 16) }, nil},
		{"a long poll begins during another lease", func(s script) { s.lease("c1", 5); s.finish("c2", 16).Sent = seconds(6) }, nil},
		{"a record is leased twice", func(s script) { s.lease("c1", 5); s.finish("c2", 14) }, []AnomalyKind{DoubleLease}},
		{"an extension is forgotten", func(s script) {
			s.lease("c1", 5)
			s.report(Extend, "c1", 12).Length = seconds(10)
			s.finish("c2", 16)
		}, []AnomalyKind{DoubleLease}},
		{"a long poll gets a record that was acknowledged in time", func(s script) { s.finish("c1", 5); s.finish("c2", 7).Sent = seconds(4) }, []AnomalyKind{DoubleLease}},
		{"an old receipt ends a newer lease", func(s script) {
			s.lease("c1", 5)
			s.lease("c2", 16)
			s.report(Release, "c1", 17)
			s.finish("c3", 18)
		}, []AnomalyKind{DoubleLease}},
		{"records without a key are leased at once", func(s script) { s.finish("d1", 30); s.finish("c1", 30.2) }, nil},
		{"a redriven record is leased while its key is held", func(s script) {
			s.Queue.Deaths = []DeadRecord{{"a", seconds(4)}}
			s.finish("b1", 5)
			s.finish("a1", 5.2)
		}, []AnomalyKind{DoubleLease}},
		{"a late ack frees a key that another worker holds", func(s script) {
			s.lease("a1", 5)
			s.lease("a2", 16)
			s.report(Ack, "a1", 17)
			s.finish("b1", 18)
		}, []AnomalyKind{DoubleLease, KeyOrder}},

		{"the next record comes while the ack is in flight", func(s script) { s.finish("a1", 5); s.finish("b1", 5.45) }, nil},
		{"a dead record leaves the line, and a redriven one joins its end", func(s script) {
			s.lease("a1", 5)
			s.report(Reject, "a1", 6)
			s.Queue.Deaths = []DeadRecord{{"a", seconds(6)}}
			s.finish("b1", 7)
			s.finish("a1 again", 8)
		}, nil},
		{"a record dies unnoticed and then gets a late ack", func(s script) { s.lease("a3", 5); s.finish("b1", 16); s.report(Ack, "a3", 17) }, nil},
		{"a delayed record joins the line when it is due", func(s script) {
			s.delay("a", 8)
			s.finish("b1", 9)
			s.finish("a1", 10).Leases[0].Due = seconds(8)
		}, nil},
		{"a key is delivered backwards", func(s script) { s.finish("b1", 5); s.finish("a1", 6) }, []AnomalyKind{KeyOrder}},
		{"a record overtakes one that waits for a retry", func(s script) {
			s.lease("a1", 5)
			s.report(Retry, "a1", 6)
			s.finish("b1", 7)
			s.finish("a2", 8)
		}, []AnomalyKind{KeyOrder}},
		{"a record overtakes one that dies only later", func(s script) {
			s.finish("b1", 5)
			s.Queue.Deaths = []DeadRecord{{"a", seconds(7)}}
			s.finish("a1", 8)
		}, []AnomalyKind{KeyOrder}},
		{"a record overtakes a delayed one that was due before it was sent", func(s script) {
			s.delay("a", 0.5)
			s.finish("b1", 9)
			s.finish("a1", 10).Leases[0].Due = seconds(0.5)
		}, []AnomalyKind{KeyOrder}},

		{"a long poll begins before its record is due", func(s script) { s.delay("c", 8); s.finish("c1", 8).Sent = seconds(5) }, nil},
		{"a record comes before the time that its producer asked for", func(s script) { s.delay("c", 8); s.finish("c1", 7) }, []AnomalyKind{Early}},
		{"a record comes before the time that it states", func(s script) { s.delay("c", 6); s.finish("c1", 7).Leases[0].Due = seconds(8) }, []AnomalyKind{Early}},
		{"a record comes before its retry's delay is over", func(s script) {
			s.lease("c1", 5)
			s.report(Retry, "c1", 6).Length = seconds(3)
			s.finish("c2", 8)
		}, []AnomalyKind{Early}},
		{"a redrive cuts the delay of the last retry short", func(s script) {
			s.lease("c3", 5)
			s.report(Retry, "c3", 6).Length = seconds(3)
			s.finish("c1", 8)
		}, nil},
		{"a retry comes too late to delay its record", func(s script) {
			s.lease("c1", 5)
			s.report(Retry, "c1", 15.5).Length = seconds(3)
			s.finish("c2", 16)
		}, nil},

		{"the queue delivers another value for an offset", func(s script) { s.finish("c1", 5).Leases[0].Offset = 3 }, []AnomalyKind{Conflict, Duplicate}},
		{"copies of the queue's log start and end at different offsets", func(s script) {
			s.queueLog(1, 0, "e", "e", snapshotStart, snapshotEnd, "x")
			s.queueLog(2, 2, snapshotStart, snapshotEnd, "y", "y")
		}, nil},
		{"copies of the queue's log differ", func(s script) {
			s.queueLog(1, 0, "e", "e", snapshotStart, snapshotEnd)
			s.queueLog(2, 1, "x", snapshotStart, snapshotEnd)
		}, []AnomalyKind{ReplicasDiffer}},
		{"a copy of the queue's log is short", func(s script) { s.queueLog(1, 0, "e", "e", "e") }, []AnomalyKind{ReplicasDiffer}},
		{"a copy of the queue's log is cut inside its snapshot", func(s script) { s.queueLog(1, 3, snapshotEnd) }, []AnomalyKind{ReplicasDiffer}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := script{validHistory()}
			s.Queue = Queue{MaxAttempts: 3, Jobs: map[string]DeliveryConstraints{"a": {Key: "k", NotBefore: time.Second}, "b": {Key: "k", NotBefore: time.Second}}}
			s.report(Ack, "a receipt that keeps the run from being vacuous", 1)
			c.events(s)
			s.finishRest()
			expectKinds(t, s.History, c.want)
		})
	}
}

func TestARecordThatTheQueueNeverDeliversIsLost(t *testing.T) {
	h := validHistory()
	h.Queue.Receives = h.Queue.Receives[1:]
	expectKinds(t, h, []AnomalyKind{QueueLost})
}
