package controller

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Place assigns count new partitions of a topic to the brokers, of which there must be at least
// topic.Replicas. Each partition's replicas are spread over as many racks as possible. Within
// that rule, the topic's own leaders and replicas are spread evenly, because its partitions tend
// to be busy at the same time. Any remainder goes to the brokers that hold the least overall.
func Place(view *meta.View, brokers []int, topic meta.Topic, count int) []meta.Partition {
	loads := map[int]*brokerLoad{}
	for _, id := range brokers {
		loads[id] = &brokerLoad{id: id, rack: view.Brokers[id].Rack, successorCounts: map[int]int{}}
	}
	for p := range view.Partitions() {
		for rank, id := range p.Replicas {
			if l := loads[id]; l != nil {
				l.countReplica(rank == 0, p.Topic.ID == topic.ID)
			}
		}
	}
	partitions := make([]meta.Partition, count)
	for i, replicas := range assignReplicas(slices.Collect(maps.Values(loads)), count, topic.Replicas) {
		p := meta.Partition{Replicas: replicas, ISR: slices.Sorted(slices.Values(replicas))}
		partitions[i] = p.WithLeader(replicas[0], view.Live[replicas[0]].Registration)
	}
	return partitions
}

// brokerLoad counts one broker's leaders and replicas, both for the topic being placed and for
// all topics.
type brokerLoad struct {
	id         int
	rack       string
	topic, all struct{ leaders, replicas int }
	// successorCounts holds, for each other broker, how many of this broker's partitions it would
	// take over. Keeping these even spreads the load if this broker fails.
	successorCounts map[int]int
}

func (l *brokerLoad) countReplica(leader, ofTopic bool) {
	leaders := 0
	if leader {
		leaders = 1
	}
	l.all.leaders, l.all.replicas = l.all.leaders+leaders, l.all.replicas+1
	if ofTopic {
		l.topic.leaders, l.topic.replicas = l.topic.leaders+leaders, l.topic.replicas+1
	}
}

// assignReplicas returns the broker ids for each of count partitions, with the leader first.
func assignReplicas(loads []*brokerLoad, count, replicas int) [][]int {
	// All the leaders are chosen first, so that the choice of followers can even out the totals.
	chosen := make([][]*brokerLoad, count)
	for i := range chosen {
		leader := lowestRanked(loads, func(l *brokerLoad) []int { return []int{l.topic.leaders, l.all.leaders, l.all.replicas} })
		leader.countReplica(true, true)
		chosen[i] = []*brokerLoad{leader}
	}
	layout := make([][]int, count)
	for i, replicaSet := range chosen {
		for len(replicaSet) < replicas {
			follower := bestFollowerToAdd(loads, replicaSet)
			follower.countReplica(false, true)
			replicaSet = append(replicaSet, follower)
		}
		chosen[i] = replicaSet
	}
	evenOutFollowers(loads, chosen)
	for i, replicaSet := range chosen {
		layout[i] = idsInFailoverOrder(replicaSet)
	}
	return layout
}

// bestFollowerToAdd returns the best broker to add to replicaSet.
func bestFollowerToAdd(loads, replicaSet []*brokerLoad) *brokerLoad {
	return lowestRanked(loads, func(l *brokerLoad) []int {
		return []int{rackPenalty(l, replicaSet), l.topic.replicas, l.all.replicas}
	})
}

// rackPenalty returns how many brokers of replicaSet are in l's rack. If l is itself in
// replicaSet, the result is higher than for any broker that is not.
func rackPenalty(l *brokerLoad, replicaSet []*brokerLoad) int {
	if slices.Contains(replicaSet, l) {
		return len(replicaSet) + 1
	}
	n := 0
	for _, other := range replicaSet {
		if other.rack == l.rack {
			n++
		}
	}
	return n
}

// evenOutFollowers moves followers from brokers with many of the topic's replicas to brokers with
// few. Choosing one follower at a time can leave the counts uneven, for example when the emptiest
// broker leads the last partition and so cannot also follow it.
func evenOutFollowers(loads []*brokerLoad, chosen [][]*brokerLoad) {
	for moved := true; moved; {
		moved = false
		for _, replicaSet := range chosen {
			for rank := 1; rank < len(replicaSet); rank++ {
				from, others := replicaSet[rank], slices.Delete(slices.Clone(replicaSet), rank, rank+1)
				to := bestFollowerToAdd(loads, others)
				if to.topic.replicas+1 < from.topic.replicas {
					from.topic.replicas, from.all.replicas = from.topic.replicas-1, from.all.replicas-1
					to.countReplica(false, true)
					replicaSet[rank], moved = to, true
				}
			}
		}
	}
}

// idsInFailoverOrder returns the ids of replicaSet with the leader first. The second is the follower
// that so far would take over the fewest of that leader's partitions.
func idsInFailoverOrder(replicaSet []*brokerLoad) []int {
	if leader, followers := replicaSet[0], replicaSet[1:]; len(followers) > 0 {
		successor := slices.Index(followers, lowestRanked(followers, func(l *brokerLoad) []int { return []int{leader.successorCounts[l.id]} }))
		followers[0], followers[successor] = followers[successor], followers[0]
		leader.successorCounts[followers[0].id]++
	}
	ids := make([]int, len(replicaSet))
	for i, l := range replicaSet {
		ids[i] = l.id
	}
	return ids
}

// lowestRanked returns the broker with the lowest rank. Ranks are compared element by element,
// and the lower id wins a tie.
func lowestRanked(loads []*brokerLoad, rank func(*brokerLoad) []int) *brokerLoad {
	return slices.MinFunc(loads, func(a, b *brokerLoad) int {
		return slices.Compare(append(rank(a), a.id), append(rank(b), b.id))
	})
}
