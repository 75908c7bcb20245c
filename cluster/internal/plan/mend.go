package plan

import "slices"

// mend gives each partition as many wanted holders as its topic asks for. It
// evens the brokers out as far as those partitions allow at no further cost.
func (l *layout) mend() {
	mended := map[*partition]bool{}
	for _, p := range l.partitions {
		before := p.holders
		l.trim(p)
		l.evacuate(p)
		l.extend(p)
		if !slices.Equal(p.holders, before) {
			mended[p] = true
		}
	}
	if len(mended) > 0 {
		l.level(copies, func(p *partition, from, to *broker) bool { return mended[p] && p.effort(to) <= p.effort(from) })
		l.level(leaders, func(p *partition, _, _ *broker) bool { return mended[p] })
	}
}

// trim takes away surplus holders, first those that are dead or draining.
func (l *layout) trim(p *partition) {
	for len(p.holders) > p.Topic.Replicas {
		surplus := least(p.holders, func(b *broker) []int {
			return []int{oneIf(b.pooled), -p.effort(b), -p.crowding(b, b), -b.byTopic[p.topic][copies], -b.total[copies], oneIf(b == p.holders[0])}
		})
		p.assign(slices.DeleteFunc(slices.Clone(p.holders), func(b *broker) bool { return b == surplus }))
	}
}

func (l *layout) evacuate(p *partition) {
	for _, from := range p.holders {
		if !unwanted(from.id, l.cluster.Brokers) {
			continue
		}
		if to := l.newcomer(p, from); to != nil {
			p.pass(from, to)
		}
	}
}

func (l *layout) extend(p *partition) {
	for len(p.holders) < p.Topic.Replicas {
		to := l.newcomer(p, nil)
		if to == nil {
			return
		}
		p.assign(append(slices.Clone(p.holders), to))
	}
}

// spreadOverRacks moves copies out of racks that hold two more than another could.
func (l *layout) spreadOverRacks(p *partition) {
	for {
		from := least(p.holders, func(b *broker) []int {
			return []int{oneIf(!b.pooled), -p.crowding(b, b), -b.total[copies]}
		})
		to := l.newcomer(p, from)
		if !from.pooled || to == nil || p.crowding(to, from) >= p.crowding(from, from) {
			return
		}
		p.pass(from, to)
	}
}

// newcomer returns the best broker to join the holders in place of one, or nil.
func (l *layout) newcomer(p *partition, leaving *broker) *broker {
	candidates := slices.DeleteFunc(slices.Clone(l.pool), func(b *broker) bool { return !b.open || p.heldBy(b) })
	if len(candidates) == 0 {
		return nil
	}
	return least(candidates, func(b *broker) []int {
		return []int{p.crowding(b, leaving), p.effort(b), b.byTopic[p.topic][copies], b.total[copies]}
	})
}

// least returns the first broker with the lowest rank.
func least(brokers []*broker, rank func(*broker) []int) *broker {
	return slices.MinFunc(brokers, func(a, b *broker) int { return slices.Compare(rank(a), rank(b)) })
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
