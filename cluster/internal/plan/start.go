package plan

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// MaxBootstrapping is the most new replicas that may be copying to one broker at a time. With a
// small number, some moves finish early and free space on their old brokers. Without a limit,
// they would share the bandwidth and all finish late.
const MaxBootstrapping = 8

// StartMoves adds the replicas that the partitions' targets call for, on the brokers that are ready
// for them. A broker that still has to delete an earlier replica of the partition is not ready.
// Otherwise it might reuse that outdated folder, or delete the folder while the new replica is
// using it.
func StartMoves(c Cluster) (changed []meta.TopicPartition) {
	// A partition without a leader copies nothing, so it does not count against MaxBootstrapping.
	var active []*meta.TopicPartition
	for i := range c.Partitions {
		if p := &c.Partitions[i]; p.Moving() && p.Leader != 0 && c.Live[p.Leader].Registration == p.LeaderRegistration {
			active = append(active, p)
		}
	}
	bootstrapping := map[int]int{}
	for _, p := range active {
		for _, id := range p.Target {
			bootstrapping[id] += oneIf(p.Bootstrapping(id))
		}
	}
	for _, p := range active {
		next := *p
		for _, id := range p.Target {
			ready := c.Live[id].Available() && !drainingOrUnknown(id, c.Brokers) && bootstrapping[id] < MaxBootstrapping
			if ready && !slices.Contains(p.Replicas, id) && !slices.Contains(p.Dropped, id) {
				next.Partition = next.WithReplica(id)
				bootstrapping[id]++
			}
		}
		if len(next.Replicas) > len(p.Replicas) {
			changed = append(changed, next)
		}
	}
	return changed
}
