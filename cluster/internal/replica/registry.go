package replica

import (
	"maps"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// replicaRegistry holds the replicas whose logs are open. It is safe for concurrent use.
type replicaRegistry struct {
	mu    sync.RWMutex
	byKey map[meta.PartitionKey]*Replica
}

func newRegistry() *replicaRegistry { return &replicaRegistry{byKey: map[meta.PartitionKey]*Replica{}} }

// get returns the partition's replica, or nil if none is open on this broker.
func (g *replicaRegistry) get(key meta.PartitionKey) *Replica {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.byKey[key]
}

// all returns the open replicas in a new slice, in no particular order.
func (g *replicaRegistry) all() []*Replica {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Values(g.byKey))
}

func (g *replicaRegistry) add(r *Replica) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byKey[r.partitionKey()] = r
}

func (g *replicaRegistry) remove(key meta.PartitionKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.byKey, key)
}
