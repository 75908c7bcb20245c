package plan

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// plannedLayout is a cluster as it will be once a plan has been carried out.
type plannedLayout struct {
	cluster    Cluster
	partitions []*plannedPartition
	// topics is the number of topics in the cluster, and so the length of each broker's per-topic
	// slices.
	topics  int
	brokers map[int]*plannedBroker
	// usable holds the live brokers that are not draining, sorted by id.
	usable []*plannedBroker
}

// plannedPartition combines a partition's current metadata with the brokers that are planned for it.
type plannedPartition struct {
	meta.TopicPartition
	// topic is the index of the partition's topic in the brokers' byTopic and held slices.
	topic int
	// planned holds the brokers that are to have a replica. The first is the preferred leader.
	planned []*plannedBroker
}

// balanceMetric selects what is counted and balanced across brokers: replicas or preferred leaders.
type balanceMetric int

const (
	replicaCount balanceMetric = iota
	leaderCount
)

// plannedBroker holds what the plan so far places on one broker.
type plannedBroker struct {
	id   int
	rack string
	// usable is whether the broker is live and not draining. acceptsMore is whether it is also
	// neither full nor stopping.
	usable, acceptsMore bool
	// total counts the replicas and the preferred leaders that are planned on this broker. Its
	// index is a balanceMetric, which selects one of the two.
	total [2]int
	// byTopic holds the same two counts as total, separately for each topic.
	byTopic [][2]int
	// held lists the partitions that are planned on this broker, by topic.
	held [][]*plannedPartition
}

func newLayout(c Cluster) *plannedLayout {
	l := &plannedLayout{cluster: c, brokers: map[int]*plannedBroker{}}
	topics := map[string]int{}
	for _, p := range c.Partitions {
		if _, seen := topics[p.Topic.ID]; !seen {
			topics[p.Topic.ID] = len(topics)
		}
		l.partitions = append(l.partitions, &plannedPartition{TopicPartition: p, topic: topics[p.Topic.ID]})
	}
	l.topics = len(topics)
	for _, id := range slices.Sorted(maps.Keys(c.Live)) {
		if !drainingOrUnknown(id, c.Brokers) {
			b := l.getOrAddBroker(id)
			b.usable, b.acceptsMore = true, c.Live[id].Available()
			l.usable = append(l.usable, b)
		}
	}
	for _, p := range l.partitions {
		l.setPlannedIDs(p, p.TargetReplicas())
	}
	return l
}

func (l *plannedLayout) getOrAddBroker(id int) *plannedBroker {
	if l.brokers[id] == nil {
		l.brokers[id] = &plannedBroker{id: id, rack: l.cluster.Brokers[id].Rack, byTopic: make([][2]int, l.topics), held: make([][]*plannedPartition, l.topics)}
	}
	return l.brokers[id]
}

func (l *plannedLayout) setPlannedIDs(p *plannedPartition, ids []int) {
	planned := make([]*plannedBroker, len(ids))
	for i, id := range ids {
		planned[i] = l.getOrAddBroker(id)
	}
	p.setPlanned(planned)
}

// setPlanned replaces the partition's planned brokers, and updates those brokers' counts.
func (p *plannedPartition) setPlanned(planned []*plannedBroker) {
	for _, b := range p.planned {
		b.held[p.topic] = slices.DeleteFunc(b.held[p.topic], func(held *plannedPartition) bool { return held == p })
	}
	p.addToCounts(-1)
	p.planned = planned
	p.addToCounts(+1)
	for _, b := range p.planned {
		b.held[p.topic] = append(b.held[p.topic], p)
	}
}

// addToCounts adds n to the counts of each of the partition's planned brokers.
func (p *plannedPartition) addToCounts(n int) {
	for rank, b := range p.planned {
		b.total[replicaCount] += n
		b.byTopic[p.topic][replicaCount] += n
		if rank == 0 {
			b.total[leaderCount] += n
			b.byTopic[p.topic][leaderCount] += n
		}
	}
}

// replaceOrSwap puts broker to in the position that broker from has among the planned brokers. If to
// is already planned, the two swap positions.
func (p *plannedPartition) replaceOrSwap(from, to *plannedBroker) {
	planned := slices.Clone(p.planned)
	if rank := slices.Index(planned, to); rank >= 0 {
		planned[rank] = from
	}
	planned[slices.Index(p.planned, from)] = to
	p.setPlanned(planned)
}

func (p *plannedPartition) plannedOn(b *plannedBroker) bool { return slices.Contains(p.planned, b) }

// replicasInRack counts the planned brokers that are in b's rack, without counting except.
func (p *plannedPartition) replicasInRack(b, except *plannedBroker) (n int) {
	for _, other := range p.planned {
		if other != except && other.rack == b.rack {
			n++
		}
	}
	return n
}

// copyCost ranks how much copying b needs to have a complete replica. It is 0 if b is in sync, 1
// if b must catch up, and 2 if b has no replica.
func (p *plannedPartition) copyCost(b *plannedBroker) int {
	switch {
	case p.InSync(b.id):
		return 0
	case slices.Contains(p.Replicas, b.id):
		return 1
	}
	return 2
}

func (p *plannedPartition) plannedIDs() []int {
	ids := make([]int, len(p.planned))
	for i, b := range p.planned {
		ids[i] = b.id
	}
	return ids
}

// changedPartitions returns the partitions whose planned brokers differ from their current target,
// each with its new target.
func (l *plannedLayout) changedPartitions() (changed []meta.TopicPartition) {
	for _, p := range l.partitions {
		if target := p.plannedIDs(); !slices.Equal(target, p.TargetReplicas()) {
			next := p.TopicPartition
			next.Partition = p.WithTarget(target)
			changed = append(changed, next)
		}
	}
	return changed
}
