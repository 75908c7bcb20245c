package plan

import (
	"cmp"
	"slices"
)

// shortlist is how many partitions pick weighs before it ignores mere ties.
const shortlist = 64

// permit tells whether a duty for p may pass between two brokers.
type permit func(p *partition, from, to *broker) bool

// level passes a duty from the brokers with most to those with least, until
// they are even to within one or nothing more can pass. While every pass is
// direct, no broker both gives and takes, so there are no fewer that would do.
func (l *layout) level(d duty, may permit) {
	for givers := slices.Clone(l.pool); len(givers) > 0; {
		from := slices.MaxFunc(givers, byTotal(d))
		if !l.relieve(d, from, may) {
			givers = slices.DeleteFunc(givers, func(b *broker) bool { return b == from })
		}
	}
}

func byTotal(d duty) func(a, b *broker) int {
	return func(a, b *broker) int { return cmp.Compare(a.total[d], b.total[d]) }
}

// relieve passes one duty from a broker to one that has at least two fewer, by
// the shortest chain of brokers that each take one and give another.
func (l *layout) relieve(d duty, from *broker, may permit) bool {
	takers := slices.SortedStableFunc(slices.Values(l.pool), byTotal(d))
	if takers[0].total[d]+1 >= from.total[d] {
		return false
	}
	giverTo := map[*broker]*broker{from: nil}
	for queue := []*broker{from}; len(queue) > 0; queue = queue[1:] {
		for _, to := range takers {
			if _, reached := giverTo[to]; reached || pick(d, queue[0], to, may) == nil {
				continue
			}
			giverTo[to], queue = queue[0], append(queue, to)
			if to.total[d]+1 < from.total[d] {
				return passAlong(d, giverTo, to, may)
			}
		}
	}
	return false
}

func passAlong(d duty, giverTo map[*broker]*broker, last *broker, may permit) bool {
	for to := last; giverTo[to] != nil; to = giverTo[to] {
		p := pick(d, giverTo[to], to, may)
		if p == nil {
			return false
		}
		p.pass(giverTo[to], to)
	}
	return true
}

// pick returns the partition for which a duty had best pass between two
// brokers, or nil. It is of the topic that is most uneven between them.
func pick(d duty, from, to *broker, may permit) (best *partition) {
	if !to.open {
		return nil
	}
	var bestExcess, bestCost, weighed int
	for topic, held := range from.held {
		excess := from.byTopic[topic][d] - to.byTopic[topic][d]
		for _, p := range held {
			if best != nil && (excess < bestExcess || excess == bestExcess && weighed >= shortlist) {
				break
			}
			if !p.canPass(d, from, to) || !may(p, from, to) {
				continue
			}
			weighed++
			if cost := p.cost(d, from, to); best == nil || excess > bestExcess || cost < bestCost {
				best, bestExcess, bestCost = p, excess, cost
			}
		}
	}
	return best
}

// cost ranks the partitions for which a duty can pass.
func (p *partition) cost(d duty, from, to *broker) int {
	if d == leaders {
		return oneIf(p.Replicas[0] == from.id) // rather one that changes anyway
	}
	// A leading copy takes its leadership along, which may save a change later.
	excess := from.byTopic[p.topic][leaders] - to.byTopic[p.topic][leaders]
	shedLeader := excess > 1 || excess == 1 && from.total[leaders] > to.total[leaders]+1
	return 2*(p.effort(to)-p.effort(from)) + oneIf(shedLeader != (p.holders[0] == from))
}

// canPass lets leadership pass to another holder, and a copy to a broker
// without one whose rack is no more crowded.
func (p *partition) canPass(d duty, from, to *broker) bool {
	if d == leaders {
		return p.holders[0] == from && p.heldBy(to)
	}
	return !p.heldBy(to) && p.crowding(to, from) <= p.crowding(from, from)
}

// swapForLeaders evens leaders out where no change of order can, as when one
// broker holds many partitions that have a single replica. It moves a leading
// copy to a broker that leads few, and a following one back.
func (l *layout) swapForLeaders() bool {
	leading := func(p *partition, from, _ *broker) bool { return p.holders[0] == from }
	following := func(p *partition, from, _ *broker) bool { return p.holders[0] != from }
	ranked := slices.SortedStableFunc(slices.Values(l.pool), byTotal(leaders))
	for _, many := range slices.Backward(ranked) {
		for _, few := range ranked {
			if few.total[leaders]+1 >= many.total[leaders] {
				break
			}
			there, back := pick(copies, many, few, leading), pick(copies, few, many, following)
			switch {
			case there == nil:
			case many.total[copies] > few.total[copies]:
				there.pass(many, few)
				return true
			case back != nil:
				there.pass(many, few)
				back.pass(few, many)
				return true
			}
		}
	}
	return false
}
