package replica

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// simulation drives a stage at random: views, fetch replies and writes to etcd
// arrive late or never, brokers come and go, and any in-sync member may be
// elected at any time. In half of the runs, copies also move away and back and,
// in half, disks are wiped.
type simulation struct {
	*stage
	written  int
	awaiting []producer
	// promised is what clients have been told is at each offset.
	promised map[int64]string
	// open are writes to etcd that timed out, and replies are fetch replies under way.
	open    []meta.PartitionChange
	replies []func()
}

type producer struct {
	offset       int64
	value        string
	acknowledged func() bool
}

// TestMain seeds the simulation; -rapid.seed=0 draws a new seed for each run.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "60")); err != nil {
		panic(err)
	}
	m.Run()
}

func TestNoScheduleLosesAnAcknowledgedRecord(t *testing.T) {
	newFolder := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{stage: newStage(t, newFolder()), promised: map[int64]string{}}
		actions := []func(int){
			s.produce, s.produce, s.roundTrip, s.roundTrip, s.roundTrip, s.roundTrip, s.slowRoundTrip, s.deliverReply,
			s.propose, s.propose, s.applyOpenWrite, s.applyOpenWrite, s.learn, s.learn, s.learn, s.failOver, s.toggleStopping,
		}
		if rapid.Bool().Draw(t, "moves") {
			actions = append(actions, s.retarget, s.advanceMove, s.advanceMove, s.advanceMove, s.roundTrip, s.roundTrip, s.propose, s.applyOpenWrite, s.learn)
		}
		if rapid.Bool().Draw(t, "wipes") {
			actions = append(append(actions, actions...), s.wipe)
		}
		for _, step := range rapid.SliceOfN(rapid.Uint64(), 150, 300).Draw(t, "steps") {
			step *= 0x9e3779b97f4a7c15 // rapid favours small numbers
			actions[(step>>40)%uint64(len(actions))](int((step>>20)%3) + 1)
			s.check()
		}
		if s.record.Leader == 0 {
			s.failOver(s.record.ISR[0])
		}
		s.tell(1, 2, 3)
		s.catchUp(1, 2, 3)
		for _, id := range s.record.Replicas {
			if !slices.Equal(s.values(id), s.values(s.record.Leader)) {
				t.Fatalf("broker %d holds %q, and the leader %q", id, s.values(id), s.values(s.record.Leader))
			}
		}
	})
}

func (s *simulation) produce(id int) {
	r := s.replicas[id]
	if l := r.leadership(); l != nil && l.writable {
		s.written++
		p := producer{offset: r.log.State().End, value: fmt.Sprint("v", s.written)}
		p.acknowledged = s.write(id, "", p.value)
		s.awaiting = append(s.awaiting, p)
	}
}

func (s *simulation) roundTrip(id int) {
	if _, err := s.fetch(id); !errors.Is(err, errRefused) {
		s.must(err)
	}
}

func (s *simulation) slowRoundTrip(id int) {
	if reply, batches, ok := s.ask(id); ok {
		asker := s.replicas[id]
		s.replies = append(s.replies, func() {
			if _, err := asker.absorb(reply, batches); !errors.Is(err, errRefused) {
				s.must(err)
			}
		})
	}
}

func (s *simulation) deliverReply(int) {
	if len(s.replies) > 0 {
		s.replies[0]()
		s.replies = s.replies[1:]
	}
}

func (s *simulation) propose(id int) {
	if change, ok := s.review(id); ok {
		s.open = append(s.open, change)
		s.replicas[id].changeFailed()
	}
}

func (s *simulation) applyOpenWrite(pick int) {
	s.open = slices.DeleteFunc(s.open, func(c meta.PartitionChange) bool {
		return c.Next.Revision != s.record.Revision || c.PromotesRevision != s.live[c.Promotes].Revision
	})
	if len(s.open) > 0 {
		s.commit(s.open[pick%len(s.open)].Next)
	}
}

func (s *simulation) learn(id int) { s.tell(id) }

func (s *simulation) failOver(id int) {
	if s.record.InSync(id) {
		s.commit(s.record.WithLeader(id, s.live[id].Registration))
	}
}

// wipe restarts a broker on an empty disk, unless it is the last member.
func (s *simulation) wipe(id int) {
	if slices.Equal(s.record.ISR, []int{id}) {
		return
	}
	if s.record.InSync(id) {
		s.commit(s.record.WithoutInSync(id))
	}
	s.emptyLog(id)
	s.live[id] = meta.Live{Registration: s.live[id].Registration + 10, Revision: s.live[id].Revision + 1}
	s.tell(id)
}

func (s *simulation) toggleStopping(id int) {
	live := s.live[id]
	live.Stopping = !live.Stopping
	s.live[id] = live
}

// retarget sends the partition to the other two brokers or, if it is there, to this one alone.
func (s *simulation) retarget(id int) {
	target := []int{id%3 + 1, (id+1)%3 + 1}
	if slices.Equal(target, s.record.TargetReplicas()) {
		target = []int{id}
	}
	s.topic.Replicas = len(target)
	s.commit(s.record.WithTarget(target))
}

func (s *simulation) advanceMove(id int) {
	switch {
	case slices.Contains(s.record.Dropped, id):
		s.deleteCopy(id)
	case slices.Contains(s.record.Target, id) && !slices.Contains(s.record.Replicas, id):
		s.commit(s.record.WithReplica(id))
	}
}

// check holds every broker that could be elected to every promise made.
func (s *simulation) check() {
	s.awaiting = slices.DeleteFunc(s.awaiting, func(p producer) bool {
		if p.acknowledged() {
			s.promise(p.offset, p.value)
		}
		return p.acknowledged()
	})
	for id := range s.replicas {
		chunk, _ := s.read(id, 0, true)
		for b := range store.Batches(chunk.Batches) {
			for record := range b.Records() {
				s.promise(record.Offset, string(record.Value))
			}
		}
	}
	for _, id := range s.record.ISR {
		held := s.values(id)
		for offset, value := range s.promised {
			if offset >= int64(len(held)) || held[offset] != value {
				s.Fatalf("broker %d is in sync with %q, but %s was promised at offset %d", id, held, value, offset)
			}
		}
	}
}

func (s *simulation) promise(offset int64, value string) {
	if earlier, ok := s.promised[offset]; ok && earlier != value {
		s.Fatalf("offset %d was shown as %s and as %s", offset, earlier, value)
	}
	s.promised[offset] = value
}
