package plan

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// layout is a cluster as it will be once a plan has been carried out.
type layout struct {
	cluster    Cluster
	partitions []*partition
	topics     int
	brokers    map[int]*broker
	// pool is the live brokers that are not draining, by id.
	pool []*broker
}

// partition has its record as it stands, and the holders that are planned.
type partition struct {
	meta.TopicPartition
	topic int // numbers the topics from 0
	// holders starts with the preferred leader.
	holders []*broker
}

// duty is what is evened out: holding a copy, or being the preferred leader.
type duty int

const (
	copies duty = iota
	leaders
)

type broker struct {
	id   int
	rack string
	// pooled is whether it is in the pool, and open whether it takes more, too.
	pooled, open bool
	total        [2]int         // by duty
	byTopic      [][2]int       // by topic, then duty
	held         [][]*partition // by topic
}

func newLayout(c Cluster) *layout {
	l := &layout{cluster: c, brokers: map[int]*broker{}}
	topics := map[string]int{}
	for _, p := range c.Partitions {
		if _, seen := topics[p.Topic.ID]; !seen {
			topics[p.Topic.ID] = len(topics)
		}
		l.partitions = append(l.partitions, &partition{TopicPartition: p, topic: topics[p.Topic.ID]})
	}
	l.topics = len(topics)
	for _, id := range slices.Sorted(maps.Keys(c.Live)) {
		if !unwanted(id, c.Brokers) {
			b := l.broker(id)
			b.pooled, b.open = true, c.Live[id].Available()
			l.pool = append(l.pool, b)
		}
	}
	for _, p := range l.partitions {
		l.place(p, p.TargetReplicas())
	}
	return l
}

func (l *layout) broker(id int) *broker {
	if l.brokers[id] == nil {
		l.brokers[id] = &broker{id: id, rack: l.cluster.Brokers[id].Rack, byTopic: make([][2]int, l.topics), held: make([][]*partition, l.topics)}
	}
	return l.brokers[id]
}

func (l *layout) place(p *partition, ids []int) {
	holders := make([]*broker, len(ids))
	for i, id := range ids {
		holders[i] = l.broker(id)
	}
	p.assign(holders)
}

// assign replaces the holders, and keeps the brokers' counts.
func (p *partition) assign(holders []*broker) {
	for _, b := range p.holders {
		b.held[p.topic] = slices.DeleteFunc(b.held[p.topic], func(held *partition) bool { return held == p })
	}
	p.count(-1)
	p.holders = holders
	p.count(+1)
	for _, b := range p.holders {
		b.held[p.topic] = append(b.held[p.topic], p)
	}
}

func (p *partition) count(n int) {
	for rank, b := range p.holders {
		b.total[copies] += n
		b.byTopic[p.topic][copies] += n
		if rank == 0 {
			b.total[leaders] += n
			b.byTopic[p.topic][leaders] += n
		}
	}
}

// pass gives from's place among the holders to another broker. If that is a
// holder too, they change places.
func (p *partition) pass(from, to *broker) {
	holders := slices.Clone(p.holders)
	if rank := slices.Index(holders, to); rank >= 0 {
		holders[rank] = from
	}
	holders[slices.Index(p.holders, from)] = to
	p.assign(holders)
}

func (p *partition) heldBy(b *broker) bool { return slices.Contains(p.holders, b) }

// crowding counts the holders in b's rack, apart from one.
func (p *partition) crowding(b, apart *broker) (n int) {
	for _, holder := range p.holders {
		if holder != apart && holder.rack == b.rack {
			n++
		}
	}
	return n
}

// effort ranks what it takes for b to have a whole copy: nothing, catching up,
// or a move.
func (p *partition) effort(b *broker) int {
	switch {
	case p.InSync(b.id):
		return 0
	case slices.Contains(p.Replicas, b.id):
		return 1
	}
	return 2
}

func (p *partition) target() []int {
	ids := make([]int, len(p.holders))
	for i, b := range p.holders {
		ids[i] = b.id
	}
	return ids
}

func (l *layout) changes() (changed []meta.TopicPartition) {
	for _, p := range l.partitions {
		if target := p.target(); !slices.Equal(target, p.TargetReplicas()) {
			next := p.TopicPartition
			next.Partition = p.WithTarget(target)
			changed = append(changed, next)
		}
	}
	return changed
}
