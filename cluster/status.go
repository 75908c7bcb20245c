package cluster

import (
	"maps"
	"slices"
)

// Status describes the cluster as this broker sees it.
func (b *Broker) Status() Status {
	view := b.cache.View()
	status := Status{ID: b.clusterID, Controller: view.Controller.Broker}
	leaders, replicas := map[int]int{}, map[int]int{}
	for p := range view.Partitions() {
		leader, working := view.Leader(p.Partition), view.LiveInSync(p.Partition)
		leaders[leader]++
		for _, id := range p.Replicas {
			replicas[id]++
		}
		if working < len(p.OriginalReplicas()) {
			status.UnderReplicatedPartitions++
		}
		if leader != 0 && working < p.MinInSync() {
			status.ReadOnlyPartitions++
		}
	}
	status.OfflinePartitions = leaders[0]
	for _, id := range slices.Sorted(maps.Keys(view.Brokers)) {
		_, alive := view.Live[id]
		status.Brokers = append(status.Brokers, BrokerStatus{
			ID: id, URL: view.Brokers[id].URL, Rack: view.Brokers[id].Rack,
			Alive: alive, Draining: view.Brokers[id].Draining, Leaders: leaders[id], Replicas: replicas[id],
		})
	}
	return status
}
