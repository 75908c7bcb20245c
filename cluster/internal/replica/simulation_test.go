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

// simulation drives a scenario at random. Views, fetch replies and writes to etcd arrive late or
// never, brokers stop and return, and any in-sync member may be elected at any time. Half of the
// runs also move replicas, and half of them also wipe disks.
type simulation struct {
	*scenario
	written        int
	unacknowledged []producer
	// visible is what clients have been told is at each offset.
	visible map[int64]string
	// timedOutChanges are writes to etcd that timed out and may still be applied.
	timedOutChanges []meta.PartitionChange
	// delayedReplies holds a function for each fetch reply in transit. Calling it delivers the
	// reply.
	delayedReplies []func()
}

type producer struct {
	offset       int64
	value        string
	acknowledged func() bool
}

// TestMain fixes the simulation's seed. Pass -rapid.seed=0 to use a random seed.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "60")); err != nil {
		panic(err)
	}
	m.Run()
}

func TestNoScheduleLosesAnAcknowledgedRecord(t *testing.T) {
	newFolder := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{scenario: newScenario(t, newFolder()), visible: map[int64]string{}}
		actions := []func(int){
			s.produce, s.produce, s.roundTrip, s.roundTrip, s.roundTrip, s.roundTrip, s.slowRoundTrip, s.deliverReply,
			s.propose, s.propose, s.applyTimedOutChange, s.applyTimedOutChange, s.updateView, s.updateView, s.updateView, s.failOver, s.toggleStopping,
		}
		if rapid.Bool().Draw(t, "moves") {
			actions = append(actions, s.retarget, s.advanceMove, s.advanceMove, s.advanceMove, s.roundTrip, s.roundTrip, s.propose, s.applyTimedOutChange, s.updateView)
		}
		if rapid.Bool().Draw(t, "wipes") {
			actions = append(append(actions, actions...), s.wipe)
		}
		for _, step := range rapid.SliceOfN(rapid.Uint64(), 150, 300).Draw(t, "steps") {
			// rapid favours small numbers, so spread them over the whole range.
			step *= 0x9e3779b97f4a7c15
			actions[(step>>40)%uint64(len(actions))](int((step>>20)%3) + 1)
			s.check()
		}
		if s.state.Leader == 0 {
			s.failOver(s.state.ISR[0])
		}
		s.deliverState(1, 2, 3)
		s.catchUp(1, 2, 3)
		for _, id := range s.state.Replicas {
			if !slices.Equal(s.values(id), s.values(s.state.Leader)) {
				t.Fatalf("broker %d holds %q, and the leader %q", id, s.values(id), s.values(s.state.Leader))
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
		s.unacknowledged = append(s.unacknowledged, p)
	}
}

func (s *simulation) roundTrip(id int) {
	if _, err := s.fetch(id); !errors.Is(err, errRefused) {
		s.must(err)
	}
}

func (s *simulation) slowRoundTrip(id int) {
	if reply, batches, ok := s.sendFetch(id); ok {
		follower := s.replicas[id]
		s.delayedReplies = append(s.delayedReplies, func() {
			if _, err := follower.handleReply(reply, batches); !errors.Is(err, errRefused) {
				s.must(err)
			}
		})
	}
}

func (s *simulation) deliverReply(int) {
	if len(s.delayedReplies) > 0 {
		s.delayedReplies[0]()
		s.delayedReplies = s.delayedReplies[1:]
	}
}

func (s *simulation) propose(id int) {
	if change, ok := s.review(id); ok {
		s.timedOutChanges = append(s.timedOutChanges, change)
		s.replicas[id].recordFailedChange()
	}
}

func (s *simulation) applyTimedOutChange(pick int) {
	s.timedOutChanges = slices.DeleteFunc(s.timedOutChanges, func(c meta.PartitionChange) bool {
		return c.Next.Revision != s.state.Revision || c.PromotesRevision != s.live[c.Promotes].Revision
	})
	if len(s.timedOutChanges) > 0 {
		s.writeState(s.timedOutChanges[pick%len(s.timedOutChanges)].Next)
	}
}

func (s *simulation) updateView(id int) { s.deliverState(id) }

func (s *simulation) failOver(id int) {
	if s.state.InSync(id) {
		s.writeState(s.state.WithLeader(id, s.live[id].Registration))
	}
}

// wipe restarts a broker on an empty disk, unless it is the only in-sync replica.
func (s *simulation) wipe(id int) {
	if slices.Equal(s.state.ISR, []int{id}) {
		return
	}
	if s.state.InSync(id) {
		s.writeState(s.state.WithoutISRMember(id))
	}
	s.emptyLog(id)
	s.live[id] = meta.Live{Registration: s.live[id].Registration + 10, Revision: s.live[id].Revision + 1}
	s.deliverState(id)
}

func (s *simulation) toggleStopping(id int) {
	live := s.live[id]
	live.Stopping = !live.Stopping
	s.live[id] = live
}

// retarget starts a move to the two brokers other than id. If those are already the target, it
// starts a move to id alone.
func (s *simulation) retarget(id int) {
	target := []int{id%3 + 1, (id+1)%3 + 1}
	if slices.Equal(target, s.state.TargetReplicas()) {
		target = []int{id}
	}
	s.topic.Replicas = len(target)
	s.writeState(s.state.WithTarget(target))
}

func (s *simulation) advanceMove(id int) {
	switch {
	case slices.Contains(s.state.Dropped, id):
		s.deleteReplica(id)
	case slices.Contains(s.state.Target, id) && !slices.Contains(s.state.Replicas, id):
		s.writeState(s.state.WithReplica(id))
	}
}

// check verifies that every in-sync replica holds every record that was acknowledged or read, at
// the same offset.
func (s *simulation) check() {
	s.unacknowledged = slices.DeleteFunc(s.unacknowledged, func(p producer) bool {
		if p.acknowledged() {
			s.recordVisible(p.offset, p.value)
		}
		return p.acknowledged()
	})
	for id := range s.replicas {
		chunk, _ := s.read(id, 0, true)
		for b := range store.Batches(chunk.Batches) {
			for record := range b.Records() {
				s.recordVisible(record.Offset, string(record.Value))
			}
		}
	}
	for _, id := range s.state.ISR {
		held := s.values(id)
		for offset, value := range s.visible {
			if offset >= int64(len(held)) || held[offset] != value {
				s.Fatalf("broker %d is in sync with %q, but %s was promised at offset %d", id, held, value, offset)
			}
		}
	}
}

func (s *simulation) recordVisible(offset int64, value string) {
	if earlier, ok := s.visible[offset]; ok && earlier != value {
		s.Fatalf("offset %d was shown as %s and as %s", offset, earlier, value)
	}
	s.visible[offset] = value
}
