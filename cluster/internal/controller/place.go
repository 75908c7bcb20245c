package controller

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Place lays out count new partitions of a topic over the brokers, of which
// there must be at least topic.Replicas. A partition's replicas go to as many
// racks as there are. Within that, the topic's own leaders and replicas are
// spread evenly, since its partitions are busy together, and what does not
// divide goes to the brokers that hold least.
func Place(view *meta.View, brokers []int, topic meta.Topic, count int) []meta.Partition {
	loads := map[int]*load{}
	for _, id := range brokers {
		loads[id] = &load{id: id, rack: view.Brokers[id].Rack, seconds: map[int]int{}}
	}
	for p := range view.Partitions() {
		for rank, id := range p.Replicas {
			if l := loads[id]; l != nil {
				l.add(rank == 0, p.Topic.ID == topic.ID)
			}
		}
	}
	partitions := make([]meta.Partition, count)
	for i, replicas := range layOut(slices.Collect(maps.Values(loads)), count, topic.Replicas) {
		p := meta.Partition{Replicas: replicas, ISR: slices.Sorted(slices.Values(replicas))}
		partitions[i] = p.WithLeader(replicas[0], view.Live[replicas[0]].Registration)
	}
	return partitions
}

// load is what one broker holds, of the topic being placed and in all.
type load struct {
	id         int
	rack       string
	topic, all struct{ leaders, replicas int }
	// seconds counts how often each other broker is next in line after this
	// one, so that a failure's leaderships do not all fall on one survivor.
	seconds map[int]int
}

func (l *load) add(leader, ofTopic bool) {
	leaders := 0
	if leader {
		leaders = 1
	}
	l.all.leaders, l.all.replicas = l.all.leaders+leaders, l.all.replicas+1
	if ofTopic {
		l.topic.leaders, l.topic.replicas = l.topic.leaders+leaders, l.topic.replicas+1
	}
}

func layOut(loads []*load, count, replicas int) [][]int {
	// All leaders are chosen first, so that followers can fill in around them.
	chosen := make([][]*load, count)
	for i := range chosen {
		leader := least(loads, func(l *load) []int { return []int{l.topic.leaders, l.all.leaders, l.all.replicas} })
		leader.add(true, true)
		chosen[i] = []*load{leader}
	}
	layout := make([][]int, count)
	for i, holders := range chosen {
		for len(holders) < replicas {
			follower := nextFollower(loads, holders)
			follower.add(false, true)
			holders = append(holders, follower)
		}
		chosen[i] = holders
	}
	level(loads, chosen)
	for i, holders := range chosen {
		layout[i] = lineUp(holders)
	}
	return layout
}

func nextFollower(loads, holders []*load) *load {
	return least(loads, func(l *load) []int {
		return []int{crowding(l, holders), l.topic.replicas, l.all.replicas}
	})
}

// crowding grows with the holders in l's rack, and is largest if l is one.
func crowding(l *load, holders []*load) int {
	if slices.Contains(holders, l) {
		return len(holders) + 1
	}
	n := 0
	for _, holder := range holders {
		if holder.rack == l.rack {
			n++
		}
	}
	return n
}

// level mends what choosing one at a time leaves uneven, as when the emptiest
// broker leads the last partition and so cannot follow it.
func level(loads []*load, chosen [][]*load) {
	for moved := true; moved; {
		moved = false
		for _, holders := range chosen {
			for rank := 1; rank < len(holders); rank++ {
				from, others := holders[rank], slices.Delete(slices.Clone(holders), rank, rank+1)
				to := nextFollower(loads, others)
				if to.topic.replicas+1 < from.topic.replicas {
					from.topic.replicas, from.all.replicas = from.topic.replicas-1, from.all.replicas-1
					to.add(false, true)
					holders[rank], moved = to, true
				}
			}
		}
	}
}

// lineUp returns the holders' ids in order of succession.
func lineUp(holders []*load) []int {
	if leader, followers := holders[0], holders[1:]; len(followers) > 0 {
		second := slices.Index(followers, least(followers, func(l *load) []int { return []int{leader.seconds[l.id]} }))
		followers[0], followers[second] = followers[second], followers[0]
		leader.seconds[followers[0].id]++
	}
	ids := make([]int, len(holders))
	for i, holder := range holders {
		ids[i] = holder.id
	}
	return ids
}

// least returns the load with the lowest rank, and of those the lowest id.
func least(loads []*load, rank func(*load) []int) *load {
	return slices.MinFunc(loads, func(a, b *load) int {
		return slices.Compare(append(rank(a), a.id), append(rank(b), b.id))
	})
}
