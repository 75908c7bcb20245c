// Package monitor reports on a broker and its cluster: status, readiness,
// recent traffic and Prometheus metrics. It changes nothing.
package monitor

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Health reports the state of the cluster and of this broker's replicas.
type Health struct {
	clusterID string
	member    *member.Member
	cache     *metastore.Cache
	caughtUp  func(meta.PartitionKey) bool
	// metadataRole returns a broker's part in the embedded etcd.
	metadataRole func(broker int) meta.MetadataRole
}

// NewHealth returns a Health. caughtUp reports whether this broker's replica of
// a partition has caught up with its leader since the broker started.
func NewHealth(clusterID string, m *member.Member, cache *metastore.Cache, caughtUp func(meta.PartitionKey) bool, metadataRole func(broker int) meta.MetadataRole) *Health {
	return &Health{clusterID: clusterID, member: m, cache: cache, caughtUp: caughtUp, metadataRole: metadataRole}
}

// Status describes the whole cluster. Each queue's log counts as a partition.
type Status struct {
	ID                        string
	Controller                int // 0 if there is no controller
	Brokers                   []BrokerStatus
	OfflinePartitions         int
	UnderReplicatedPartitions int
	// ReadOnlyPartitions have a leader, but too few live in-sync replicas to take writes.
	ReadOnlyPartitions int
	// FeatureLevel is the cluster's feature level. A broker must support it to join.
	FeatureLevel int
}

// BrokerStatus describes a known broker, with the number of partitions that it leads and of
// replicas that it holds.
type BrokerStatus struct {
	ID                int
	URL, Rack         string
	Alive, Draining   bool
	Leaders, Replicas int
	// FeatureLevel is the highest feature level that the broker supports, or 0 if it is down.
	FeatureLevel int
	// MetadataRole is the broker's part in the embedded etcd: "voter", "learner" or "none".
	MetadataRole string
}

// Status describes the cluster as this broker sees it.
func (h *Health) Status() Status {
	view := h.cache.View()
	status := Status{ID: h.clusterID, Controller: view.Controller.Broker, FeatureLevel: int(view.Level)}
	leaders, replicas := map[int]int{}, map[int]int{}
	for p := range view.Partitions() {
		leader, working := view.Leader(p.Partition), view.CountLiveInSync(p.Partition)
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
		live, alive := view.Live[id]
		status.Brokers = append(status.Brokers, BrokerStatus{
			ID: id, URL: view.Brokers[id].URL, Rack: view.Brokers[id].Rack,
			Alive: alive, Draining: view.Brokers[id].Draining, Leaders: leaders[id], Replicas: replicas[id],
			FeatureLevel: int(live.Level), MetadataRole: string(h.metadataRole(id)),
		})
	}
	return status
}

// MetadataOutdated returns nil unless etcd holds older metadata than the broker has used, as it
// does after a restore from a snapshot. The broker then serves nothing and deletes nothing until
// it is restarted, and the error says how to recover.
func (h *Health) MetadataOutdated() error { return h.member.Client.Outdated() }

// Ready returns nil while the broker is serving. With inSync, each of its replicas must also
// have caught up, which makes it safe to stop another broker. A replica that a move is still
// copying is ignored, because no acknowledgement depends on it yet.
func (h *Health) Ready(inSync bool) error {
	if err := h.MetadataOutdated(); err != nil {
		return err
	}
	if h.member.Stopping() {
		return apierr.New(apierr.LeaderUnavailable, "broker %d is shutting down", h.member.ID)
	}
	if !inSync {
		return nil
	}
	if err := h.member.CheckConnected(); err != nil {
		return err
	}
	view, behind := h.cache.View(), 0
	for p := range view.Partitions() {
		if slices.Contains(p.Replicas, h.member.ID) && !p.Bootstrapping(h.member.ID) &&
			(!p.InSync(h.member.ID) || view.Leader(p.Partition) == 0 || !h.caughtUp(p.Key)) {
			behind++
		}
	}
	if behind > 0 {
		return apierr.New(apierr.NotEnoughReplicas, "%d of broker %d's replicas have not caught up", behind, h.member.ID)
	}
	return nil
}
