package history

import (
	"slices"
	"testing"
	"time"
)

func at(client string, second time.Duration) Call {
	return Call{Client: client, Broker: 1, Sent: second * time.Second, Done: second*time.Second + time.Millisecond}
}

func records(from int64, values ...string) []Record {
	return slices.Collect(ProduceAttempt{Offset: from, Values: values}.records())
}

// validHistory returns a history with no anomalies. "a" and "b" are acknowledged
// on a retry, and "x" is rejected. The replies for "c" and "y" are lost, and only
// "c" is stored. "d" is written after the faults have been healed. The queue's
// workers finish all four records.
func validHistory() *History {
	h := &History{
		Partitions: 1,
		Healed:     20 * time.Second,
		Writes: []ProduceAttempt{
			{Call: at("keyed", 1), Key: "k0", Values: []string{"a", "b"}, Outcome: Unknown},
			{Call: at("keyed", 2), Key: "k0", Values: []string{"a", "b"}, Outcome: Written},
			{Call: at("keyless", 3), Values: []string{"x"}, Outcome: Rejected},
			{Call: at("keyless", 4), Request: 1, Values: []string{"c"}, Outcome: Unknown},
			{Call: at("keyless", 5), Request: 2, Values: []string{"y"}, Outcome: Unknown},
			{Call: at("keyed", 21), Request: 1, Key: "k1", Values: []string{"d"}, Outcome: Written, Offset: 3},
		},
		Reads: []Read{
			{Call: at("reader", 6), Records: records(0, "a", "b")},
			{Call: at("reader", 22), From: 2, Records: records(2, "c", "d")},
		},
		Ends: []ReportedEndOffset{{Call: at("reader", 6), Offset: 3}, {Call: at("reader", 22), Offset: 4}},
		Deliveries: []Read{
			{Call: at("member0", 7), Records: records(0, "a", "b")},
			{Call: at("member1", 23), Records: records(2, "c", "d")},
		},
		Commits: []GroupCommit{{Call: at("member0", 8), Next: 2, Confirmed: true}},
	}
	onDisk(h, "a", "b", "c", "d")
	script{h}.finish("a1", 9)
	script{h}.finishRest()
	return h
}

// onDisk sets the contents of all three replicas to the values.
func onDisk(h *History, values ...string) {
	h.Replicas = []Replica{{Broker: 1}, {Broker: 2}, {Broker: 3}}
	for i := range h.Replicas {
		for _, value := range values {
			h.Replicas[i].Records = append(h.Replicas[i].Records, StoredRecord{Value: value})
		}
	}
}

// setTail sets the records that follow "a" and "b", consistently in the replicas'
// files, the reader's fetch, the group's delivery and the queue's.
func setTail(h *History, tail ...string) {
	onDisk(h, append([]string{"a", "b"}, tail...)...)
	h.Reads[1].Records, h.Deliveries[1].Records = records(2, tail...), records(2, tail...)
	h.Ends[1].Offset = int64(2 + len(tail))
	h.Queue.Receives, h.Queue.Reports = h.Queue.Receives[:2], h.Queue.Reports[:2]
	for i, record := range records(2, tail...) {
		if !slices.Contains(append([]string{"a", "b"}, tail[:i]...), record.Value) {
			script{h}.finish(record.Value+"1", 200).Leases[0].Record = record
		}
	}
}

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*History)
		want   []AnomalyKind
	}{
		{"nothing is wrong", func(*History) {}, nil},
		{"an unknown write overtaken by its producer's next", func(h *History) {
			h.Writes[5].Client, h.Writes[5].Request = "keyless", 3
			setTail(h, "c", "d", "y")
		}, nil},
		{"a retry rejected after an unknown attempt", func(h *History) {
			h.Writes = append(h.Writes, ProduceAttempt{Call: at("keyless", 9), Request: 1, Values: []string{"c"}, Outcome: Rejected})
		}, nil},
		{"an uncommitted tail on one replica", func(h *History) { h.Replicas[1].Records = append(h.Replicas[1].Records, StoredRecord{Value: "y"}) }, nil},
		{"a lower end from a call that overlaps", func(h *History) { h.Ends = append(h.Ends, ReportedEndOffset{Call: at("other", 21), Offset: 3}) }, nil},
		{"records delivered again after a lost ack", func(h *History) {
			h.Commits = append(h.Commits, GroupCommit{Call: at("member1", 24), Next: 4})
			h.Deliveries = append(h.Deliveries, Read{Call: at("member0", 25), Records: records(2, "c")})
		}, nil},

		{"an acknowledged record is on no disk", func(h *History) { onDisk(h, "a", "b", "c") }, []AnomalyKind{Lost, ReplicasDiffer}},
		{"an acknowledged record is overwritten", func(h *History) { setTail(h, "c", "y") }, []AnomalyKind{Conflict, Lost, Unseen, QueueLost}},
		{"a stored record is called a duplicate", func(h *History) { h.Writes[3].Outcome = Deduplicated }, nil},
		{"a record on no disk is called a duplicate", func(h *History) { h.Writes[4].Outcome = Deduplicated }, []AnomalyKind{Lost}},
		{"a reader never gets an acknowledged record", func(h *History) { h.Reads[1].Records = records(2, "c") }, []AnomalyKind{Unseen}},
		{"the group never gets one", func(h *History) { h.Deliveries = h.Deliveries[:1] }, []AnomalyKind{Unseen}},
		{"a retry under a key is stored again", func(h *History) { setTail(h, "c", "d", "a", "b") }, []AnomalyKind{Duplicate}},
		{"a retry under a key gets other offsets", func(h *History) {
			h.Writes = append(h.Writes, ProduceAttempt{Call: at("keyed", 24), Request: 1, Key: "k1", Values: []string{"d"}, Outcome: Written, Offset: 4})
			setTail(h, "c", "d", "d")
		}, []AnomalyKind{Duplicate}},
		{"a write that was sent once is stored twice", func(h *History) { setTail(h, "c", "d", "c") }, []AnomalyKind{Duplicate}},
		{"two values are read at one offset", func(h *History) { h.Reads[1].Records[0].Value = "y" }, []AnomalyKind{Conflict, QueueLost}},
		{"a rejected record is read", func(h *History) { setTail(h, "x", "d") }, []AnomalyKind{RejectedRead}},
		{"a record comes from nowhere", func(h *History) { setTail(h, "?", "d") }, []AnomalyKind{Phantom}},
		{"a record comes before one acknowledged earlier", func(h *History) { h.Writes[3].Client, h.Writes[3].Request = "keyed", 2 }, []AnomalyKind{Reordered}},
		{"a partition batch is stored backwards", func(h *History) { h.Writes[3].Values = []string{"e", "c"}; setTail(h, "c", "d", "e") }, []AnomalyKind{Reordered}},
		{"a partition batch is stored in part", func(h *History) { h.Writes[3].Values = []string{"c", "e"} }, []AnomalyKind{Reordered}},
		{"a reader skips", func(h *History) { h.Reads[1].Records = records(3, "d") }, []AnomalyKind{ReaderSkip}},
		{"the group skips", func(h *History) { h.Deliveries[1].Records = records(3, "d") }, []AnomalyKind{GroupSkip}},
		{"the group skips within a reply", func(h *History) {
			h.Deliveries = append(h.Deliveries, Read{Call: at("member0", 8), Records: []Record{{0, "a"}, {2, "c"}}})
		}, []AnomalyKind{GroupSkip}},
		{"the group passes what it has not acknowledged", func(h *History) { h.Commits[0].Next = 1 }, []AnomalyKind{GroupSkip}},
		{"the group forgets a commit", func(h *History) { h.Deliveries[1].Records = records(1, "b", "c", "d") }, []AnomalyKind{GroupRewind}},
		{"the end goes back", func(h *History) { h.Ends = append(h.Ends, ReportedEndOffset{Call: at("other", 7), Offset: 2}) }, []AnomalyKind{EndWentBack}},
		{"the end is below an acknowledgement", func(h *History) { h.Ends[1].Offset = 3 }, []AnomalyKind{EndWentBack}},
		{"a replica is short", func(h *History) { h.Replicas[2].Records = h.Replicas[2].Records[:1] }, []AnomalyKind{ReplicasDiffer}},
		{"a replica has another value", func(h *History) { h.Replicas[2].Records[2].Value = "y" }, []AnomalyKind{Conflict, ReplicasDiffer, QueueLost}},
		{"a replica has other bytes", func(h *History) { h.Replicas[2].Records[2].Checksum++ }, []AnomalyKind{ReplicasDiffer}},
		{"no write succeeds after healing", func(h *History) { h.Healed = time.Minute }, []AnomalyKind{NoProgress}},
		{"recovery stalls", func(h *History) { h.Stalls = []string{"broker 2 is not in sync"} }, []AnomalyKind{NoProgress}},
		{"a broker exits", func(h *History) { h.Crashes = []string{"broker2"} }, []AnomalyKind{Crash}},
		{"a data folder is damaged", func(h *History) { h.Damage = []string{"broker 2"} }, []AnomalyKind{Damaged}},
		{"the queue confirms no ack before healing", func(h *History) { h.Queue.Reports[0].Error = "timeout" }, []AnomalyKind{Vacuous}},
		{"the group never commits", func(h *History) { h.Commits[0].Confirmed = false }, []AnomalyKind{Vacuous}},
		{"nothing happens", func(h *History) { *h = History{Partitions: 1} }, []AnomalyKind{NoProgress, Vacuous}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := validHistory()
			c.change(h)
			expectKinds(t, h, c.want)
		})
	}
}

func expectKinds(t *testing.T, h *History, want []AnomalyKind) {
	t.Helper()
	var got []AnomalyKind
	anomalies := FindAnomalies(h)
	for _, a := range anomalies {
		got = append(got, a.Kind)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want the kinds %v", anomalies, want)
	}
}

func TestCountsAddUp(t *testing.T) {
	h := validHistory()
	h.Queue.Reports[1].Stale, h.Queue.Deaths = h.Queue.Reports[1].Receipts, []DeadRecord{{Value: "a"}, {Value: "a"}}
	h.Queue.Owners, h.Queue.Replicas = []int{1, 2, 1}, []Replica{{Start: 7}, {Start: 7}}
	counts := h.Counts()
	counts.Add(counts)
	queue := QueueCounts{Receives: 8, Leased: 8, Acks: 6, Stale: 2, Dead: 2, OwnerChanges: 4, CutLogs: 2}
	if want := (Counts{Acknowledged: 6, Rejected: 2, Unknown: 8, Read: 8, Delivered: 8, Commits: 2, Queue: queue}); counts != want {
		t.Errorf("got %v, want %v", counts, want)
	}
}
