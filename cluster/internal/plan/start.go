package plan

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// MaxFilling is how many copies may fill on one broker at a time. A few finish
// early, and free their sources' disks, where many would all finish last.
const MaxFilling = 8

// Start adds the replicas that targets call for, as far as their brokers are
// ready for them. A broker that has yet to delete its last copy of a partition
// is not: that folder must be neither trusted, nor deleted once it is in use.
func Start(c Cluster) (changed []meta.TopicPartition) {
	// Nothing flows from a partition without a leader, so it takes up no turn.
	var flowing []*meta.TopicPartition
	for i := range c.Partitions {
		if p := &c.Partitions[i]; p.Moving() && p.Leader != 0 && c.Live[p.Leader].Registration == p.LeaderRegistration {
			flowing = append(flowing, p)
		}
	}
	filling := map[int]int{}
	for _, p := range flowing {
		for _, id := range p.Target {
			filling[id] += oneIf(p.Bootstrapping(id))
		}
	}
	for _, p := range flowing {
		next := *p
		for _, id := range p.Target {
			ready := c.Live[id].Available() && !unwanted(id, c.Brokers) && filling[id] < MaxFilling
			if ready && !slices.Contains(p.Replicas, id) && !slices.Contains(p.Dropped, id) {
				next.Partition = next.WithReplica(id)
				filling[id]++
			}
		}
		if len(next.Replicas) > len(p.Replicas) {
			changed = append(changed, next)
		}
	}
	return changed
}
