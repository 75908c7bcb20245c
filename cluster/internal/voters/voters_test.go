package voters

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// model is a cluster in which changes take effect at once. Broker 1 leads.
type model struct {
	State
	clock int64
}

// newModel returns a cluster whose brokers have these roles: v is a voter, l a learner and - neither.
func newModel(roles string) *model {
	m := &model{State: State{CaughtUp: map[uint64]bool{}, Brokers: map[int]meta.Broker{}, Live: map[int]meta.Live{}}}
	for i, role := range roles {
		if m.startEmpty(i + 1); role != '-' {
			offer := m.Live[i+1].Offer
			m.Members = append(m.Members, meta.EtcdMember{ID: offer.ID, Broker: i + 1, Address: offer.Address, Learner: role == 'l'})
			m.CaughtUp[offer.ID] = true
		}
	}
	m.Leader = m.Members[0].ID
	return m
}

// startEmpty registers a broker that has no member's files.
func (m *model) startEmpty(id int) {
	m.stop(id)
	m.clock++
	m.Brokers[id] = meta.Broker{Rack: m.Brokers[id].Rack, Draining: m.Brokers[id].Draining}
	m.Live[id] = meta.Live{Registration: 1, Revision: m.clock, Offer: meta.MemberOffer{ID: uint64(m.clock), Address: fmt.Sprint("host", id, ":1")}}
}

func (m *model) stop(id int) {
	delete(m.CaughtUp, m.Live[id].Offer.ID)
	delete(m.Live, id)
}

func (m *model) forget(id int) {
	m.stop(id)
	delete(m.Brokers, id)
}

func (m *model) drain(id int) { m.Brokers[id] = meta.Broker{Draining: true} }

func (m *model) lag(id int) { m.CaughtUp[m.Live[id].Offer.ID] = false }

func (m *model) racks(racks string) {
	for i, rack := range racks {
		m.Brokers[i+1] = meta.Broker{Rack: string(rack)}
	}
}

func (m *model) apply(c Change) {
	m.Unchanged = 0
	i := slices.IndexFunc(m.Members, func(member meta.EtcdMember) bool { return member.ID == c.Member.ID })
	switch c.Action {
	case AddLearner:
		m.Members = append(m.Members, c.Member)
	case Promote:
		m.Members[i].Learner = false
	case UpdateAddress:
		m.Members[i] = c.Member
	case MoveLeader:
		m.Leader = c.Member.ID
	case Remove:
		if m.Members = slices.Delete(m.Members, i, i+1); m.Live[c.Member.Broker].Offer.ID == c.Member.ID {
			m.startEmpty(c.Member.Broker)
		}
	}
}

// run applies changes until there are none, and returns them. New learners catch up if catchUp is set.
func (m *model) run(catchUp bool) string {
	var steps []string
	for change, ok := Next(m.State); ok && len(steps) < 20; change, ok = Next(m.State) {
		verb, _, _ := strings.Cut(string(change.Action), " ")
		steps = append(steps, fmt.Sprint(verb, " ", change.Member.Broker))
		if m.apply(change); change.Action == AddLearner {
			m.CaughtUp[change.Member.ID] = catchUp
		}
	}
	return strings.Join(steps, ", ")
}

func TestScenarios(t *testing.T) {
	for name, c := range map[string]struct {
		roles string
		event func(*model)
		want  string
	}{
		"a second broker stays a learner":     {"v-", func(*model) {}, "add 2"},
		"a third broker makes three voters":   {"vl-", func(*model) {}, "add 3, promote 2, promote 3"},
		"later brokers are only clients":      {"v----", func(*model) {}, "add 2, add 3, promote 2, promote 3"},
		"a learner that lags is not promoted": {"vll", func(m *model) { m.lag(3) }, ""},
		"a dead learner is not promoted":      {"vll", func(m *model) { m.stop(3) }, ""},
		"a dead learner blocks nobody":        {"vl--", func(m *model) { m.stop(2) }, "add 3, remove 2, add 4, promote 3, promote 4"},
		"a stuck learner is waited for":       {"vl--", func(m *model) { m.lag(2) }, ""},
		"a stuck learner loses its turn":      {"vl--", func(m *model) { m.lag(2); m.Unchanged = Patience }, "remove 2, add 3, add 4, promote 3, promote 4"},
		"a voter that is down stays":          {"vvv-", func(m *model) { m.stop(3); m.Unchanged = time.Hour }, ""},
		"a lost disk gets a new member":       {"vvv", func(m *model) { m.startEmpty(3) }, "remove 3, add 3, promote 3"},
		"a spare replaces a forgotten voter":  {"vvv-", func(m *model) { m.forget(2) }, "remove 2, add 4, promote 4"},
		"the spare is in another rack":        {"vvv--", func(m *model) { m.racks("abcad"); m.forget(3) }, "remove 3, add 5, promote 5"},
		"the spare is not draining":           {"vvv--", func(m *model) { m.Brokers[4] = meta.Broker{Draining: true}; m.forget(3) }, "remove 3, add 5, promote 5"},
		"with no spare one voter remains":     {"vvv", func(m *model) { m.forget(3) }, "remove 3, remove 2, add 2"},
		"a draining only voter is relieved":   {"vl", func(m *model) { m.drain(1) }, "promote 2, move 2, remove 1, add 1"},
		"but not by a learner that lags":      {"vl", func(m *model) { m.drain(1); m.lag(2) }, ""},
		"nor by one that drains too":          {"vl", func(m *model) { m.drain(1); m.drain(2) }, ""},
		"two voters wait for a third":         {"vv-", func(m *model) { m.stop(3) }, ""},
		"two voters do not wait forever":      {"vv-", func(m *model) { m.stop(3); m.Unchanged = Patience }, "remove 2, add 2"},
		"no removal costs the quorum":         {"vvv", func(m *model) { m.stop(2); delete(m.Brokers, 3) }, ""},
		"a moved cluster port is stored": {"vvv", func(m *model) {
			live := m.Live[2]
			live.Offer.Address = "elsewhere:1"
			m.Live[2] = live
		}, "update 2"},
	} {
		m := newModel(c.roles)
		c.event(m)
		if got := m.run(true); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLearnersAreAddedOneAtATime(t *testing.T) {
	if got := newModel("v--").run(false); got != "add 2" {
		t.Errorf("got %q while the first learner is catching up", got)
	}
}

// Whatever happens to the other brokers, no change leaves the voters without a running majority. Once
// every known broker runs again, there are one or three voters.
func TestChangesKeepTheQuorumAndEndAtOneOrThreeVoters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, other := newModel("v"), rapid.IntRange(2, 5)
		hasQuorum := func() bool {
			voters := m.Members.Voters()
			return 2*len(slices.DeleteFunc(slices.Clone(voters), func(v meta.EtcdMember) bool { return !m.CaughtUp[v.ID] })) > len(voters)
		}
		catchUp := func() {
			for _, member := range m.Members {
				m.CaughtUp[member.ID] = m.Live[member.Broker].Offer.ID == member.ID
			}
		}
		// unlessFatal undoes a fault that by itself costs the quorum.
		unlessFatal := func(fault func(int)) func(*rapid.T) {
			return func(t *rapid.T) {
				brokers, live, caughtUp := maps.Clone(m.Brokers), maps.Clone(m.Live), maps.Clone(m.CaughtUp)
				if fault(other.Draw(t, "broker")); !hasQuorum() {
					m.Brokers, m.Live, m.CaughtUp = brokers, live, caughtUp
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"start empty": unlessFatal(m.startEmpty), "stop": unlessFatal(m.stop), "forget": unlessFatal(m.forget),
			"catch up": func(*rapid.T) { catchUp() },
			"wait":     func(*rapid.T) { m.Unchanged += Patience },
			"": func(t *rapid.T) {
				if change, ok := Next(m.State); ok {
					if m.apply(change); !hasQuorum() || len(m.Members) > Wanted {
						t.Fatalf("%+v leaves %+v, of which %v run", change, m.Members, m.CaughtUp)
					}
				}
			},
		})
		for _, id := range slices.Sorted(maps.Keys(m.Brokers)) {
			if !m.Live[id].Available() {
				m.startEmpty(id)
			}
		}
		catchUp()
		m.run(true)
		voters, learners := Wanted, 0
		if len(m.Brokers) < Wanted {
			voters, learners = 1, len(m.Brokers)-1
		}
		if len(m.Members.Voters()) != voters || len(m.Members.Learners()) != learners {
			t.Fatalf("%d brokers end with %+v", len(m.Brokers), m.Members)
		}
	})
}
