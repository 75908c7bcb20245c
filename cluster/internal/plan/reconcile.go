package plan

import "slices"

// reconcile gives each partition as many replicas as its topic asks for, on brokers that are
// known and not draining. It then balances the brokers, but only by changing those same
// partitions, and only in ways that need no extra copying.
func (l *plannedLayout) reconcile() {
	changed := map[*plannedPartition]bool{}
	for _, p := range l.partitions {
		before := p.planned
		l.removeSurplusReplicas(p)
		l.replaceDrainingOrUnknown(p)
		l.addMissingReplicas(p)
		if !slices.Equal(p.planned, before) {
			changed[p] = true
		}
	}
	if len(changed) > 0 {
		l.balance(replicaCount, func(p *plannedPartition, from, to *plannedBroker) bool {
			return changed[p] && p.copyCost(to) <= p.copyCost(from)
		})
		l.balance(leaderCount, func(p *plannedPartition, _, _ *plannedBroker) bool { return changed[p] })
	}
}

// removeSurplusReplicas removes planned brokers until p has no more than its topic asks for. Dead and
// draining brokers go first, and then those that are out of sync.
func (l *plannedLayout) removeSurplusReplicas(p *plannedPartition) {
	for len(p.planned) > p.Topic.Replicas {
		surplus := lowestRanked(p.planned, func(b *plannedBroker) []int {
			return []int{oneIf(b.usable), -p.copyCost(b), -p.replicasInRack(b, b), -b.byTopic[p.topic][replicaCount], -b.total[replicaCount], oneIf(b == p.planned[0])}
		})
		p.setPlanned(slices.DeleteFunc(slices.Clone(p.planned), func(b *plannedBroker) bool { return b == surplus }))
	}
}

// replaceDrainingOrUnknown replaces each planned broker that is draining or unknown, if another
// broker can take its place.
func (l *plannedLayout) replaceDrainingOrUnknown(p *plannedPartition) {
	for _, from := range p.planned {
		if !drainingOrUnknown(from.id, l.cluster.Brokers) {
			continue
		}
		if to := l.bestNewBroker(p, from); to != nil {
			p.replaceOrSwap(from, to)
		}
	}
}

// addMissingReplicas adds planned brokers until p has as many as its topic asks for, or none is
// left to add.
func (l *plannedLayout) addMissingReplicas(p *plannedPartition) {
	for len(p.planned) < p.Topic.Replicas {
		to := l.bestNewBroker(p, nil)
		if to == nil {
			return
		}
		p.setPlanned(append(slices.Clone(p.planned), to))
	}
}

// spreadOverRacks moves p's replicas out of any rack that has at least two more of them than
// another rack with a suitable broker.
func (l *plannedLayout) spreadOverRacks(p *plannedPartition) {
	for {
		from := lowestRanked(p.planned, func(b *plannedBroker) []int {
			return []int{oneIf(!b.usable), -p.replicasInRack(b, b), -b.total[replicaCount]}
		})
		to := l.bestNewBroker(p, from)
		if !from.usable || to == nil || p.replicasInRack(to, from) >= p.replicasInRack(from, from) {
			return
		}
		p.replaceOrSwap(from, to)
	}
}

// bestNewBroker returns the best broker to add to p's planned brokers, or nil if there is none.
// leaving is the broker that it would replace, and may be nil.
func (l *plannedLayout) bestNewBroker(p *plannedPartition, leaving *plannedBroker) *plannedBroker {
	candidates := slices.DeleteFunc(slices.Clone(l.usable), func(b *plannedBroker) bool { return !b.acceptsMore || p.plannedOn(b) })
	if len(candidates) == 0 {
		return nil
	}
	return lowestRanked(candidates, func(b *plannedBroker) []int {
		return []int{p.replicasInRack(b, leaving), p.copyCost(b), b.byTopic[p.topic][replicaCount], b.total[replicaCount]}
	})
}

// lowestRanked returns the first broker with the lowest rank. Ranks are compared element by
// element.
func lowestRanked(brokers []*plannedBroker, rank func(*plannedBroker) []int) *plannedBroker {
	return slices.MinFunc(brokers, func(a, b *plannedBroker) int { return slices.Compare(rank(a), rank(b)) })
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
