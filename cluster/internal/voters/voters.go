// Package voters decides which brokers run the members of the embedded etcd. It does no I/O.
//
// The aim is three voters. With fewer than three brokers it is one voter, because two voters stop
// when either fails. Every member begins as a learner, which does not count towards the quorum, so
// a broker that stops while it joins harms nothing.
package voters

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// Wanted is the number of voters in a cluster of three or more brokers.
	Wanted = 3
	// Patience is how long a change waits for a broker before it is tried without that broker.
	Patience = time.Minute
)

// State is what etcd's leader knows.
type State struct {
	// Leader is the id of the member that leads.
	Leader  uint64
	Members meta.EtcdMembers
	// CaughtUp holds the members that have just shown that they run and have every committed entry.
	CaughtUp map[uint64]bool
	Brokers  map[int]meta.Broker
	Live     map[int]meta.Live
	// Unchanged is the time since the leader was elected or last changed the members.
	Unchanged time.Duration
}

// Action is a kind of change to the members.
type Action string

// These are the actions.
const (
	AddLearner    Action = "add a learner"
	Promote       Action = "promote a learner"
	Remove        Action = "remove a member"
	UpdateAddress Action = "update an address"
	MoveLeader    Action = "move the leadership"
)

// Change is one step towards the wanted members.
type Change struct {
	Action Action
	Member meta.EtcdMember
	Reason string
}

// Next returns the next change, or false if there is none to make now.
func Next(s State) (Change, bool) {
	for _, rule := range []func() (Change, bool){s.updateAddress, s.removeObsolete, s.promote, s.relieveOnlyVoter, s.replaceLearner, s.addLearner, s.shrink} {
		if change, ok := rule(); ok {
			return change, true
		}
	}
	return Change{}, false
}

func (s State) updateAddress() (Change, bool) {
	for _, m := range s.Members {
		if offer := s.Live[m.Broker].Offer; offer.ID == m.ID && !s.addressTaken(offer.Address) {
			m.Address = offer.Address
			return Change{UpdateAddress, m, "the broker's cluster port has a new address"}, true
		}
	}
	return Change{}, false
}

// removeObsolete removes a member that will never be of use again. A member whose broker is merely
// down stays. The removal comes before any replacement is added, because that keeps the quorum small.
func (s State) removeObsolete() (Change, bool) {
	for _, m := range s.Members {
		_, known := s.Brokers[m.Broker]
		switch offer := s.Live[m.Broker].Offer; {
		case !s.canRemove(m):
		case !known:
			return Change{Remove, m, "the broker was forgotten"}, true
		case offer.ID != 0 && offer.ID != m.ID:
			return Change{Remove, m, "the broker no longer has the member's files"}, true
		case m.Learner && len(s.Members.Voters()) >= Wanted:
			return Change{Remove, m, "there are enough voters"}, true
		}
	}
	return Change{}, false
}

// canRemove reports whether a majority of the remaining voters would be running.
func (s State) canRemove(m meta.EtcdMember) bool {
	others := slices.DeleteFunc(s.Members.Voters(), func(v meta.EtcdMember) bool { return v.ID == m.ID })
	running := slices.DeleteFunc(slices.Clone(others), func(v meta.EtcdMember) bool { return !s.CaughtUp[v.ID] })
	return m.ID != s.Leader && (m.Learner || 2*len(running) > len(others))
}

// promote promotes a learner only if enough of them are ready to reach three voters. There are two
// voters between the promotions, so the broker that has been registered for longer goes first.
func (s State) promote() (Change, bool) {
	ready := slices.DeleteFunc(s.Members.Learners(), func(m meta.EtcdMember) bool { return !s.CaughtUp[m.ID] || !s.Live[m.Broker].Available() })
	if voters := len(s.Members.Voters()); voters >= Wanted || voters+len(ready) < Wanted {
		return Change{}, false
	}
	first := slices.MinFunc(ready, func(a, b meta.EtcdMember) int {
		return cmp.Compare(s.Live[a.Broker].Revision, s.Live[b.Broker].Revision)
	})
	return Change{Promote, first, "three members have caught up"}, true
}

// relieveOnlyVoter promotes the learner of a cluster of two whose voter is draining, so that the voter's
// broker can be stopped and forgotten. shrink then removes that voter.
func (s State) relieveOnlyVoter() (Change, bool) {
	voters, learners := s.Members.Voters(), s.Members.Learners()
	if len(s.Brokers) >= Wanted || len(voters) != 1 || len(learners) != 1 || !s.shouldTakeOver(learners[0], voters[0]) {
		return Change{}, false
	}
	return Change{Promote, learners[0], "the only voter's broker is draining"}, true
}

// shouldTakeOver reports whether next is a better choice than current for the only voter.
func (s State) shouldTakeOver(next, current meta.EtcdMember) bool {
	return s.Brokers[current.Broker].Draining && !s.Brokers[next.Broker].Draining && s.CaughtUp[next.ID] && s.Live[next.Broker].Available()
}

// replaceLearner makes room for a spare broker if a learner is in its way.
func (s State) replaceLearner() (Change, bool) {
	if _, ok := s.bestSpare(); !ok {
		return Change{}, false
	}
	for _, m := range s.Members.Learners() {
		switch available := s.Live[m.Broker].Available(); {
		case !available && len(s.Members) >= Wanted:
			return Change{Remove, m, "the learner's broker is unavailable, and there is a spare"}, true
		case available && !s.CaughtUp[m.ID] && s.Unchanged >= Patience:
			return Change{Remove, m, "the learner does not catch up, and there is a spare"}, true
		}
	}
	return Change{}, false
}

// addLearner adds one learner at a time: it waits while another is catching up.
func (s State) addLearner() (Change, bool) {
	catchingUp := slices.ContainsFunc(s.Members.Learners(), func(m meta.EtcdMember) bool { return s.Live[m.Broker].Available() && !s.CaughtUp[m.ID] })
	broker, ok := s.bestSpare()
	if !ok || catchingUp || len(s.Members) >= Wanted {
		return Change{}, false
	}
	offer := s.Live[broker].Offer
	return Change{AddLearner, meta.EtcdMember{ID: offer.ID, Broker: broker, Address: offer.Address, Learner: true}, "there are fewer than three members"}, true
}

// shrink goes from two voters to one if no third is coming. etcd cannot demote a voter, so the
// member is removed, and addLearner then adds its broker again.
func (s State) shrink() (Change, bool) {
	voters := s.Members.Voters()
	if len(voters) != 2 || len(s.Brokers) >= Wanted && s.Unchanged < Patience {
		return Change{}, false
	}
	leader, follower := voters[0], voters[1]
	if follower.ID == s.Leader {
		leader, follower = follower, leader
	}
	if s.shouldTakeOver(follower, leader) {
		return Change{MoveLeader, follower, "one voter will remain, and the leader's broker is draining"}, true
	}
	return Change{Remove, follower, "there is no third voter, and two voters stop when either fails"}, true
}

// bestSpare returns the broker that should get the next member. It prefers a broker that is not
// draining, then a rack with few members, and then the registration that changed longest ago. A
// learner that was removed offers a new id, which changes its registration, so others get their turn.
func (s State) bestSpare() (broker int, ok bool) {
	spares := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Live)), func(id int) bool {
		live := s.Live[id]
		return !live.Available() || live.Offer.ID == 0 || s.Members.RoleOf(id) != meta.RoleNone || s.addressTaken(live.Offer.Address)
	})
	if len(spares) == 0 {
		return 0, false
	}
	inRack := map[string]int{}
	for _, m := range s.Members {
		inRack[s.Brokers[m.Broker].Rack]++
	}
	cost := func(id int) int {
		if s.Brokers[id].Draining {
			return Wanted + 1
		}
		return inRack[s.Brokers[id].Rack]
	}
	return slices.MinFunc(spares, func(a, b int) int {
		return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(s.Live[a].Revision, s.Live[b].Revision))
	}), true
}

// addressTaken reports whether a member has the address. etcd refuses to give it to a second one.
func (s State) addressTaken(address string) bool {
	return slices.Contains(s.Members.Addresses(), address)
}
