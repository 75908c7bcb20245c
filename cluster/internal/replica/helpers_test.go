package replica

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// scenario plays one partition on brokers 1 to 3, with real logs and a quorum of
// 2. Nothing happens by itself: a script delivers every record of etcd and
// every fetch.
type scenario struct {
	tester
	state    meta.Partition // as etcd has it
	topic    meta.Topic
	replicas map[int]*Replica
	dirs     map[int]*store.Dir
	now      time.Time
	live     map[int]meta.Live
	hooks    leaderHooks
}

func newScenario(t tester, folder string) *scenario {
	s := &scenario{tester: t, replicas: map[int]*Replica{}, dirs: map[int]*store.Dir{}, now: time.Now(), live: map[int]meta.Live{}}
	s.topic = meta.Topic{Replicas: 3}
	s.state = meta.Partition{Replicas: []int{1, 2, 3}, ISR: []int{1, 2, 3}}
	for _, broker := range s.state.Replicas {
		dir, err := store.OpenDir(filepath.Join(folder, strconv.Itoa(broker)), store.Options{})
		s.must(err)
		t.Cleanup(func() { s.must(dir.Close()) })
		s.dirs[broker], s.live[broker] = dir, meta.Live{Registration: meta.Registration(broker)}
		s.openLog(broker, true)
	}
	s.elect(1)
	return s
}

var scenarioLogID = store.PartitionID{Topic: "orders", TopicID: "0123456789abcdef"}

func (s *scenario) openLog(broker int, fresh bool) {
	log, err := s.dirs[broker].Open(scenarioLogID, store.Policy{})
	s.must(err)
	s.replicas[broker] = newReplica(broker, scenarioLogID, log, fresh, scenarioHost{s, broker}, slog.New(slog.DiscardHandler))
}

func (s *scenario) emptyLog(broker int) {
	s.replicas[broker].retire()
	s.must(s.dirs[broker].Remove(scenarioLogID))
	s.openLog(broker, false)
}

// deleteReplica carries out an order, and leaves the broker an empty log for its next copy.
func (s *scenario) deleteReplica(broker int) {
	s.emptyLog(broker)
	s.writeState(s.state.WithoutDropOrder(broker))
}

// scenarioHost is one broker's surroundings, in which everyone is in touch.
type scenarioHost struct {
	*scenario
	id int
}

func (h scenarioHost) clusterState() isr.ClusterState {
	near := isr.Contact{LastHeard: h.now, Following: true, Reachable: true}
	contacts := map[int]isr.Contact{1: near, 2: near, 3: near}
	return isr.ClusterState{Now: h.now, MaxLag: time.Hour, Live: h.live, Contacts: contacts, Registration: h.live[h.id].Registration}
}

func (scenarioHost) reviewSoon()           {}
func (scenarioHost) refetch(int, *Replica) {}

func (h scenarioHost) startHook(r *Replica, l *leadership) func() { return h.hooks.startHook(r, l) }

func (s *scenario) review(broker int) (meta.PartitionChange, bool) {
	return s.replicas[broker].review(scenarioHost{s, broker}.clusterState())
}

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%v", err)
	}
}

// writeState writes the record to etcd, and tells nobody.
func (s *scenario) writeState(next meta.Partition) {
	next.Revision = s.state.Revision + 1
	s.state = next
}

// deliverState brings brokers' views up to date.
func (s *scenario) deliverState(brokers ...int) {
	for _, id := range brokers {
		if slices.Contains(s.state.Replicas, id) {
			s.replicas[id].assign(s.state, s.topic, s.state.Leader == id)
		} else {
			s.replicas[id].retire()
		}
	}
}

// elect makes a leader, and tells everyone.
func (s *scenario) elect(leader int) {
	s.writeState(s.state.WithLeader(leader, s.live[leader].Registration))
	s.deliverState(1, 2, 3)
}

// write appends one batch on a broker that believes it leads. The result tells
// whether the producer has been acknowledged by now.
func (s *scenario) write(broker int, key string, values ...string) (acknowledged func() bool) {
	s.Helper()
	r := s.replicas[broker]
	span, l, err := r.write(nil, batch(key, values...), store.AnyOffset)
	s.must(err)
	return func() bool {
		done, err := r.commitResult(l, span.Next)
		return done && err == nil
	}
}

func batch(key string, values ...string) store.Batch {
	var builder store.Builder
	for _, value := range values {
		builder.Add(&store.Record{Binary: true, Value: []byte(value)})
	}
	return builder.Finish(key)
}

// sendFetch takes a follower's fetch to the broker that it believes to lead, and
// returns the answer, if one is due at once.
func (s *scenario) sendFetch(follower int) (reply peer.FetchReply, batches []byte, ok bool) {
	r := s.replicas[follower]
	f, following := r.nextFetch(context.Background(), r.state.Leader)
	if !following {
		return reply, nil, false
	}
	var due []pendingFetch
	hello := peer.Handshake{Broker: follower, Registration: s.live[follower].Registration}
	s.replicas[r.state.Leader].handleFetch(hello, f, func(p pendingFetch) { due = append(due, p) })
	if len(due) == 0 {
		return reply, nil, false
	}
	reply, batches = due[0].buildReply(nil, maxReplyBytes)
	return reply, batches, true
}

// fetch is one round trip. It returns the verdict, "" if the fetch was parked.
func (s *scenario) fetch(follower int) (peer.FetchStatus, error) {
	reply, batches, ok := s.sendFetch(follower)
	if !ok {
		return "", nil
	}
	_, err := s.replicas[follower].handleReply(reply, batches)
	return reply.Status, err
}

func (s *scenario) expectFetches(follower int, want ...peer.FetchStatus) {
	s.Helper()
	for _, verdict := range want {
		if got, err := s.fetch(follower); got != verdict {
			s.Fatalf("broker %d's fetch got %q (%v), want %q", follower, got, err, verdict)
		}
	}
}

// catchUp lets followers fetch until nobody has anything to say.
func (s *scenario) catchUp(followers ...int) {
	s.Helper()
	for range 100 {
		busy := false
		for _, id := range followers {
			verdict, err := s.fetch(id)
			s.must(err)
			busy = busy || verdict != ""
		}
		if !busy {
			return
		}
	}
	s.Fatalf("brokers %v never catch up", followers)
}

// values returns a broker's whole log, committed or not.
func (s *scenario) values(broker int) (all []string) {
	s.Helper()
	log := s.replicas[broker].log
	state := log.State()
	batches, _, err := log.Read(nil, store.Query{From: state.Start, To: state.End, MaxBytes: 1 << 30, Window: store.AllTime})
	s.must(err)
	for b := range store.Batches(batches) {
		for record := range b.Records() {
			all = append(all, string(record.Value))
		}
	}
	return all
}

// corrupt damages the record that has the given value in a broker's files, and reads the
// record so that the log notices.
func (s *scenario) corrupt(folder string, broker int, value string) {
	s.Helper()
	paths, err := filepath.Glob(filepath.Join(folder, strconv.Itoa(broker), "orders-0", "*.log"))
	s.must(err)
	log := s.replicas[broker].log
	for _, path := range paths {
		data, err := os.ReadFile(path)
		s.must(err)
		s.must(os.WriteFile(path, bytes.Replace(data, []byte(value), []byte(strings.ToUpper(value)), 1), 0o600))
	}
	known := log.Damage()
	for offset := log.State().Start; offset < log.State().End; offset++ {
		_, _, _ = log.Read(nil, store.Query{From: offset, To: offset + 1, Window: store.AllTime})
	}
	if slices.Equal(log.Damage(), known) {
		s.Fatalf("the damage went unnoticed")
	}
}

func (s *scenario) expectLog(broker int, want string) {
	s.Helper()
	if got := s.values(broker); !slices.Equal(got, strings.Fields(want)) {
		s.Fatalf("broker %d holds %q, want %q", broker, got, want)
	}
}

func (s *scenario) read(broker int, offset int64, stillLeads bool) (peer.Chunk, error) {
	q := peer.ReadQuery{Position: peer.Position{Offset: offset}, MaxBytes: 1 << 20, Since: store.AllTime.Since, Until: store.AllTime.Until}
	return s.replicas[broker].read(context.Background(), q, nil, func(context.Context, meta.PartitionKey, meta.Partition) bool { return stillLeads })
}
