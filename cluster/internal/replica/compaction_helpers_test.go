package replica

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store"
)

// table is a scenario on a compacted topic whose tombstones may go as soon as every replica allows it.
type table struct {
	*scenario
	folder  string
	tempDir func() string
}

func newTable(t *testing.T) *table {
	t.Parallel()
	s := &table{folder: t.TempDir(), tempDir: t.TempDir}
	s.scenario = newScenario(t, s.folder)
	s.topic.Compact = true
	s.deliverState(1, 2, 3)
	return s
}

// keyed returns a batch with one record, given as "key=value", or as "-key" for a tombstone.
func keyed(idempotencyKey, change string) store.Batch {
	name, deleted := strings.CutPrefix(change, "-")
	key, value, _ := strings.Cut(name, "=")
	var builder store.Builder
	builder.Add(&store.Record{KeyKind: store.TextKey, Key: []byte(key), Binary: true, Value: []byte(value), Deleted: deleted})
	return builder.Finish(idempotencyKey)
}

// put writes each of the changes, which are as in keyed, as a batch of its own.
func (s *table) put(leader int, changes string) {
	s.Helper()
	for change := range strings.FieldsSeq(changes) {
		s.writeBatch(leader, keyed("", change))
	}
}

// records returns a broker's whole log in the form of put, and the offset of its first tombstone or else
// its end.
func (s *table) records(broker int) (_ string, firstTombstone int64) {
	s.Helper()
	log := s.replicas[broker].log
	state := log.State()
	batches, _, err := log.Read(nil, store.Query{From: state.Start, To: state.End, MaxBytes: 1 << 30, Window: store.AllTime})
	s.must(err)
	var all []string
	firstTombstone = state.End
	for b := range store.Batches(batches) {
		for r := range b.Records() {
			if r.Deleted {
				all, firstTombstone = append(all, "-"+string(r.Key)), min(firstTombstone, r.Offset)
			} else {
				all = append(all, fmt.Sprintf("%s=%s", r.Key, r.Value))
			}
		}
	}
	return strings.Join(all, " "), firstTombstone
}

func (s *table) expectRecords(want string, brokers ...int) {
	s.Helper()
	for _, id := range brokers {
		if got, _ := s.records(id); got != want {
			s.Fatalf("broker %d holds %q, want %q", id, got, want)
		}
	}
}

// compact has the brokers compact all that they have committed, and remove the tombstones that they may.
func (s *table) compact(brokers ...int) {
	s.Helper()
	for _, id := range brokers {
		r := s.replicas[id]
		s.poll(fmt.Sprint("broker ", id, " has compacted"), func() bool {
			r.log.Compact()
			committed := r.log.State().Committed
			compacted := r.log.Compaction().Offset >= committed
			_, firstTombstone := s.records(id)
			return compacted && firstTombstone >= min(r.tombstoneBound, committed)
		})
	}
}

// compactEverywhere lets the followers catch up, and has them and the leader remove what they may.
func (s *table) compactEverywhere(followers ...int) {
	s.Helper()
	for range 2 {
		s.catchUp(followers...)
		s.compact(append(followers, s.state.Leader)...)
		s.catchUp(followers...)
		s.review(s.state.Leader)
	}
}

func (s *table) poll(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

// backUp copies a broker's data folder. The returned function restarts the broker on that copy, and
// returns what corrupt then needs as its folder.
func (s *table) backUp(broker int) (restore func() (folder string)) {
	folder := s.tempDir()
	path := filepath.Join(folder, strconv.Itoa(broker))
	s.must(os.CopyFS(path, os.DirFS(filepath.Join(s.folder, strconv.Itoa(broker)))))
	return func() string {
		s.replicas[broker].retire()
		dir, err := store.OpenDir(path, store.Options{})
		s.must(err)
		s.Cleanup(func() { s.must(dir.Close()) })
		s.dirs[broker] = dir
		s.openLog(broker, false)
		s.deliverState(broker)
		return folder
	}
}

// wipe restarts a broker on an empty disk.
func (s *table) wipe(broker int) {
	s.leaveISR(broker)
	s.emptyLog(broker)
	s.deliverState(broker)
}

func (s *table) leaveISR(broker int) {
	s.writeState(s.state.WithoutISRMember(broker))
	s.deliverState(1, 2, 3)
}

// applyProposal writes the change that a broker proposes, and tells every broker.
func (s *table) applyProposal(broker int) {
	s.Helper()
	change, ok := s.review(broker)
	if !ok {
		s.Fatalf("broker %d proposes nothing", broker)
	}
	s.writeState(change.Next)
	s.deliverState(1, 2, 3)
}

// broker3FetchesUpTo delivers a fetch of broker 3, and only the part of its reply that lies below offset.
func (s *table) broker3FetchesUpTo(offset int64) error {
	reply, batches, _ := s.sendFetch(3)
	_, err := s.replicas[3].handleReply(reply, store.CutBatches(batches, 0, offset))
	return err
}

// electWithLoss makes a broker the leader as an operator does who accepts the loss of data.
func (s *table) electWithLoss(leader int) {
	next := s.state.WithLeader(leader, s.live[leader].Registration).WithLoss(s.replicas[leader].log.State().Committed)
	next.ISR, s.topic.MinInSync = []int{leader}, 1
	s.writeState(next)
	s.deliverState(1, 2, 3)
	s.poll("it leads", func() bool { return s.replicas[leader].leadership() != nil })
}
