package plan

import (
	"cmp"
	"slices"
)

// maxCandidates bounds the work of bestTransfer. After comparing this many partitions, it looks
// only at topics that are more uneven than that of its best choice.
const maxCandidates = 64

// transferFilter reports whether p's replica or leadership may be transferred between the two
// brokers.
type transferFilter func(p *plannedPartition, from, to *plannedBroker) bool

// balance transfers replicas or leaderships, as m selects, from the brokers with the most to
// those with the fewest. It stops when the counts differ by at most one, or when no transfer is
// possible. If no transfer needs an intermediate broker, the number of transfers is the minimum,
// because no broker both gives and receives.
func (l *plannedLayout) balance(m balanceMetric, allowed transferFilter) {
	for sources := slices.Clone(l.usable); len(sources) > 0; {
		from := slices.MaxFunc(sources, compareByTotal(m))
		if !l.transferOneFrom(m, from, allowed) {
			sources = slices.DeleteFunc(sources, func(b *plannedBroker) bool { return b == from })
		}
	}
}

func compareByTotal(m balanceMetric) func(a, b *plannedBroker) int {
	return func(a, b *plannedBroker) int { return cmp.Compare(a.total[m], b.total[m]) }
}

// transferOneFrom lowers from's count by one, and raises that of a broker that has at least two
// fewer. If no direct transfer is possible, a breadth-first search finds the shortest chain of
// brokers that each receive one and give one. It reports whether it succeeded.
func (l *plannedLayout) transferOneFrom(m balanceMetric, from *plannedBroker, allowed transferFilter) bool {
	destinations := slices.SortedStableFunc(slices.Values(l.usable), compareByTotal(m))
	if destinations[0].total[m]+1 >= from.total[m] {
		return false
	}
	sourceOf := map[*plannedBroker]*plannedBroker{from: nil}
	for queue := []*plannedBroker{from}; len(queue) > 0; queue = queue[1:] {
		for _, to := range destinations {
			if _, reached := sourceOf[to]; reached || bestTransfer(m, queue[0], to, allowed) == nil {
				continue
			}
			sourceOf[to], queue = queue[0], append(queue, to)
			if to.total[m]+1 < from.total[m] {
				return transferAlongChain(m, sourceOf, to, allowed)
			}
		}
	}
	return false
}

// transferAlongChain makes the transfers of the chain that ends at last, working backwards.
// sourceOf maps each broker to the one that it receives from.
func transferAlongChain(m balanceMetric, sourceOf map[*plannedBroker]*plannedBroker, last *plannedBroker, allowed transferFilter) bool {
	for to := last; sourceOf[to] != nil; to = sourceOf[to] {
		p := bestTransfer(m, sourceOf[to], to, allowed)
		if p == nil {
			return false
		}
		p.replaceOrSwap(sourceOf[to], to)
	}
	return true
}

// bestTransfer returns the best partition whose replica or leadership can be transferred between
// the two brokers, or nil if there is none. It prefers the topic that is most uneven between
// them, and then the lowest transferCost.
func bestTransfer(m balanceMetric, from, to *plannedBroker, allowed transferFilter) (best *plannedPartition) {
	if !to.acceptsMore {
		return nil
	}
	var bestExcess, bestCost, compared int
	for topic, held := range from.held {
		excess := from.byTopic[topic][m] - to.byTopic[topic][m]
		for _, p := range held {
			if best != nil && (excess < bestExcess || excess == bestExcess && compared >= maxCandidates) {
				break
			}
			if !p.canTransfer(m, from, to) || !allowed(p, from, to) {
				continue
			}
			compared++
			if cost := p.transferCost(m, from, to); best == nil || excess > bestExcess || cost < bestCost {
				best, bestExcess, bestCost = p, excess, cost
			}
		}
	}
	return best
}

// transferCost ranks p among the partitions whose replica or leadership could go from one broker to
// another. The lowest cost is chosen.
func (p *plannedPartition) transferCost(m balanceMetric, from, to *plannedBroker) int {
	if m == leaderCount {
		// Prefer a partition whose preferred leader the plan changes anyway.
		return oneIf(p.Replicas[0] == from.id)
	}
	// Moving the preferred leader's replica also moves the leadership. Prefer that if from leads
	// too many partitions, because it saves a later change.
	excess := from.byTopic[p.topic][leaderCount] - to.byTopic[p.topic][leaderCount]
	shouldMoveLeader := excess > 1 || excess == 1 && from.total[leaderCount] > to.total[leaderCount]+1
	return 2*(p.copyCost(to)-p.copyCost(from)) + oneIf(shouldMoveLeader != (p.planned[0] == from))
}

// canTransfer reports whether a transfer is valid. A leadership can go only to another planned
// broker. A replica can go only to a broker that has none, and whose rack has no more of the
// partition's other replicas than from's rack has.
func (p *plannedPartition) canTransfer(m balanceMetric, from, to *plannedBroker) bool {
	if m == leaderCount {
		return p.planned[0] == from && p.plannedOn(to)
	}
	return !p.plannedOn(to) && p.replicasInRack(to, from) <= p.replicasInRack(from, from)
}

// swapReplicasToEvenLeaders takes one step towards even leader counts where reordering replicas
// cannot, for example when one broker holds many partitions that have a single replica. It moves a
// leader's replica to a broker that leads few partitions and, if the replica counts require it,
// moves a follower's replica the other way. It reports whether it changed anything.
func (l *plannedLayout) swapReplicasToEvenLeaders() bool {
	leading := func(p *plannedPartition, from, _ *plannedBroker) bool { return p.planned[0] == from }
	following := func(p *plannedPartition, from, _ *plannedBroker) bool { return p.planned[0] != from }
	ranked := slices.SortedStableFunc(slices.Values(l.usable), compareByTotal(leaderCount))
	for _, busiest := range slices.Backward(ranked) {
		for _, idlest := range ranked {
			if idlest.total[leaderCount]+1 >= busiest.total[leaderCount] {
				break
			}
			leaderMove, followerMove := bestTransfer(replicaCount, busiest, idlest, leading), bestTransfer(replicaCount, idlest, busiest, following)
			switch {
			case leaderMove == nil:
			case busiest.total[replicaCount] > idlest.total[replicaCount]:
				leaderMove.replaceOrSwap(busiest, idlest)
				return true
			case followerMove != nil:
				leaderMove.replaceOrSwap(busiest, idlest)
				followerMove.replaceOrSwap(idlest, busiest)
				return true
			}
		}
	}
	return false
}
