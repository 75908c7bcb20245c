package replica

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
)

// roleAssigner passes each partition's metadata to its open replica, which then leads or
// follows accordingly. It also keeps one fetcher running for each broker that is followed.
type roleAssigner struct {
	self      int
	replicas  *replicaRegistry
	fetchers  *fetchers
	reviewDue wakeSignal
	cache     *metastore.Cache
	member    *member.Member

	// mu is held while replicas are given their metadata or retired, and it guards assigned.
	mu sync.Mutex
	// assigned holds the revisions of the metadata that each replica was last given.
	assigned map[meta.PartitionKey]metadataRevisions
}

// metadataRevisions are the etcd revisions of a topic's key and of one of its partitions' keys.
type metadataRevisions struct{ topic, partition int64 }

// run assigns roles after every change of the view, until ctx ends. Failover depends on this
// loop, so it has its own goroutine, apart from the viewApplier's disk work, which can hang.
func (a *roleAssigner) run(ctx context.Context) {
	for {
		_, replaced := a.cache.Watch()
		a.assignAll(ctx)
		select {
		case <-replaced:
		case <-ctx.Done():
			return
		}
	}
}

// thisProcessElected reports whether this process was made the partition's leader. It is false if the
// election chose an earlier process with the same broker id.
func (a *roleAssigner) thisProcessElected(p meta.Partition) bool {
	return p.Leader == a.self && a.member.OwnsRegistration(p.LeaderRegistration)
}

// assignAll gives every open replica its role in the newest view. The fetchers that it
// starts stop when ctx ends.
func (a *roleAssigner) assignAll(ctx context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	view, leaders := a.cache.View(), map[int]bool{}
	for p := range view.Partitions() {
		r := a.replicas.get(p.Key)
		if r == nil {
			continue
		}
		if !slices.Contains(p.Replicas, a.self) {
			// A move has dropped this replica. It must not fetch in the next epoch.
			r.retire()
			continue
		}
		if leader := view.Leader(p.Partition); leader != 0 && leader != a.self {
			leaders[leader] = true
		}
		if current := (metadataRevisions{p.Topic.Revision, p.Revision}); a.assigned[p.Key] != current {
			a.assigned[p.Key] = current
			r.log.SetPolicy(storePolicyOf(p.Topic))
			r.assignRole(p.Partition, p.Topic, a.thisProcessElected(p.Partition))
		}
	}
	a.fetchers.setLeaders(ctx, leaders)
	a.reviewDue.raise()
}

// retireAndUnregister ends the role of the partition's replica, and removes the replica from the
// registry.
func (a *roleAssigner) retireAndUnregister(key meta.PartitionKey) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r := a.replicas.get(key); r != nil {
		r.retire()
	}
	delete(a.assigned, key)
	a.replicas.remove(key)
}
