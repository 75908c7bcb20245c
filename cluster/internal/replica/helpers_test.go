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

// scenario runs one partition on brokers 1 to 3, with real logs and min_in_sync 2. Nothing runs
// in the background. The test delivers every metadata change and every fetch itself.
type scenario struct {
	tester
	// state is the partition's metadata in etcd. A broker sees it only after deliverState.
	state    meta.Partition
	topic    meta.Topic
	replicas map[int]*Replica
	dirs     map[int]*store.Dir
	now      time.Time
	live     map[int]meta.Live
	hooks    leaderHooks
	etcdDown bool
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

// emptyLog replaces a broker's replica with an empty one that has no role.
func (s *scenario) emptyLog(broker int) {
	s.replicas[broker].retire()
	s.must(s.dirs[broker].Remove(scenarioLogID))
	s.openLog(broker, false)
}

// deleteReplica carries out a broker's order to drop its replica. It leaves an empty log, in case
// a later move adds the broker again.
func (s *scenario) deleteReplica(broker int) {
	s.emptyLog(broker)
	s.writeState(s.state.WithoutDropOrder(broker))
}

// scenarioHost is the host of one broker's replica. It reports every broker as connected.
type scenarioHost struct {
	*scenario
	id int
}

func (h scenarioHost) clusterState() isr.ClusterState {
	connected := isr.Contact{LastHeard: h.now, Following: true, Reachable: true}
	contacts := map[int]isr.Contact{1: connected, 2: connected, 3: connected}
	return isr.ClusterState{Now: h.now, MaxLag: time.Hour, Live: h.live, Contacts: contacts, Registration: h.live[h.id].Registration}
}

func (scenarioHost) reviewSoon()           {}
func (scenarioHost) refetch(int, *Replica) {}

func (h scenarioHost) stillLeads(_ context.Context, _ meta.PartitionKey, state meta.Partition) bool {
	return !h.etcdDown && h.state.Epoch == state.Epoch && h.state.Leader == state.Leader
}

func (h scenarioHost) startHook(r *Replica, l *leadership) func() { return h.hooks.startHook(r, l) }

func (s *scenario) review(broker int) (meta.PartitionChange, bool) {
	return s.replicas[broker].proposeMetadataChange(scenarioHost{s, broker}.clusterState())
}

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%v", err)
	}
}

// writeState changes the partition's metadata in etcd, without telling any broker.
func (s *scenario) writeState(next meta.Partition) {
	next.Revision = s.state.Revision + 1
	s.state = next
}

// deliverState gives the current metadata to the given brokers.
func (s *scenario) deliverState(brokers ...int) {
	for _, id := range brokers {
		if slices.Contains(s.state.Replicas, id) {
			if s.topic.Compact {
				s.replicas[id].log.SetPolicy(storePolicyOf(s.topic))
			}
			s.replicas[id].assignRole(s.state, s.topic, s.state.Leader == id)
		} else {
			s.replicas[id].retire()
		}
	}
}

// elect makes a broker the leader in a new epoch, and tells every broker.
func (s *scenario) elect(leader int) {
	s.writeState(s.state.WithLeader(leader, s.live[leader].Registration))
	s.deliverState(1, 2, 3)
}

// write appends one batch on a broker that believes that it leads. The returned function reports
// whether the batch has been acknowledged yet.
func (s *scenario) write(broker int, key string, values ...string) (acknowledged func() bool) {
	s.Helper()
	return s.writeBatch(broker, batch(key, values...))
}

func (s *scenario) writeBatch(broker int, b store.Batch) (acknowledged func() bool) {
	s.Helper()
	r := s.replicas[broker]
	appended, l, err := r.appendAndSync(nil, atAnyOffset(b))
	s.must(err)
	return func() bool {
		done, err := r.commitResult(l, appended.DependsOn)
		return done && err == nil
	}
}

func atAnyOffset(b store.Batch) peer.PartitionBatch {
	return peer.PartitionBatch{Batch: b, ExpectedOffset: store.AnyOffset}
}

func batch(key string, values ...string) store.Batch {
	var builder store.Builder
	for _, value := range values {
		builder.Add(&store.Record{Binary: true, Value: []byte(value)})
	}
	return builder.Finish(key)
}

// sendFetch delivers a follower's fetch to the broker that the follower believes to be the
// leader. It returns the reply without delivering it. ok is false if the fetch was parked, or if
// the broker does not follow.
func (s *scenario) sendFetch(follower int) (reply peer.FetchReply, batches []byte, ok bool) {
	r := s.replicas[follower]
	f, following := r.beginNextFetch(context.Background(), r.state.Leader)
	if !following {
		return reply, nil, false
	}
	var due []pendingFetch
	handshake := peer.FollowerHandshake{Broker: follower, Registration: s.live[follower].Registration}
	s.replicas[r.state.Leader].answerOrParkFetch(handshake, f, func(p pendingFetch) { due = append(due, p) })
	if len(due) == 0 {
		return reply, nil, false
	}
	reply, batches = due[0].buildReply(nil, maxReplyBytes)
	return reply, batches, true
}

// fetch delivers a fetch and its reply. It returns the reply's status, or "" if there was no
// reply.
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
	for _, status := range want {
		if got, err := s.fetch(follower); got != status {
			s.Fatalf("broker %d's fetch got %q (%v), want %q", follower, got, err, status)
		}
	}
}

// catchUp lets the followers fetch until none of them gets a reply.
func (s *scenario) catchUp(followers ...int) {
	s.Helper()
	for range 100 {
		busy := false
		for _, id := range followers {
			status, err := s.fetch(id)
			s.must(err)
			busy = busy || status != ""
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

func (s *scenario) read(broker int, offset int64, stillLeads bool) (peer.ReadResult, error) {
	q := peer.ReadQuery{PartitionOffset: peer.PartitionOffset{Offset: offset}, MaxBytes: 1 << 20, Since: store.AllTime.Since, Until: store.AllTime.Until}
	return s.replicas[broker].read(context.Background(), q, nil, func(context.Context, meta.PartitionKey, meta.Partition) bool { return stillLeads })
}
