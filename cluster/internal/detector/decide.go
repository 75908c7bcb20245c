package detector

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// witnessesNeeded is how many brokers must have evidence against another, which means that they lost
// their connection to it and its port refused a new one. With one, a firewall on a single link would be
// enough to depose a healthy broker.
const witnessesNeeded = 2

// suspect is the registration of a broker that may have died.
type suspect struct {
	Broker       int               `json:"broker"`
	Registration meta.Registration `json:"registration"`
}

// action is what a broker does about a suspect against which it has evidence.
type action int

const (
	wait action = iota
	askForWitnesses
	revoke
)

// decide returns what the broker self does about the suspect. witnesses lists, once each, the
// brokers that are known to have evidence against it.
func decide(view *meta.View, self int, s suspect, witnesses []int) action {
	responsible := view.Controller.Broker == self || view.Controller.Broker == s.Broker
	if !responsible || !slices.Contains(witnesses, self) || !mayEndEarly(view, s) {
		return wait
	}
	if len(witnesses) < witnessesNeeded {
		return askForWitnesses
	}
	return revoke
}

// mayEndEarly reports whether evidence may end the suspect's registration.
func mayEndEarly(view *meta.View, s suspect) bool {
	live := view.Live[s.Broker]
	if live.Registration != s.Registration || live.WholeLease || len(view.Live) <= witnessesNeeded {
		return false
	}
	// A broker of the first release relies on etcd leases lasting their whole time, both as the
	// old leader and as the new one.
	for _, other := range view.Live {
		if other.Level < meta.Level2 {
			return false
		}
	}
	// A stopping broker that has handed everything over ends its registration itself.
	return !live.Stopping || leadsAnyPartition(view, s.Broker)
}

func leadsAnyPartition(view *meta.View, broker int) bool {
	for p := range view.Partitions() {
		if view.Leader(p.Partition) == broker {
			return true
		}
	}
	return false
}
