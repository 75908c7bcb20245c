package replica

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
)

// replicaHost is what a Replica needs from the broker that runs it. A Replica may call these
// methods while it holds its locks, so they must not block or call back into it. The exception is
// stillLeads.
type replicaHost interface {
	// clusterState returns the current time and the state of the other brokers.
	clusterState() isr.ClusterState
	// reviewSoon wakes the isrReviewer, which writes the replicas' proposed changes to etcd.
	reviewSoon()
	// refetch queues the replica's next fetch for sending to the given leader.
	refetch(leader int, r *Replica)
	// startHook starts Config.OnLead for a leadership that has just begun. The replica
	// calls stop when that leadership ends.
	startHook(r *Replica, l *leadership) (stop func())
	// stillLeads is a stillLeadsFunc.
	stillLeads(context.Context, meta.PartitionKey, meta.Partition) bool
}

// brokerHost is the host of the replicas in a running broker.
type brokerHost struct {
	clusterObserver
	*leaderHooks
	node      *localNode
	fetchers  *fetchers
	reviewDue wakeSignal
}

func (h *brokerHost) reviewSoon() { h.reviewDue.raise() }

func (h *brokerHost) refetch(leader int, r *Replica) { h.fetchers.refetch(leader, r) }

func (h *brokerHost) stillLeads(ctx context.Context, key meta.PartitionKey, state meta.Partition) bool {
	return h.node.stillLeads(ctx, key, state)
}

// clusterObserver collects the facts about the cluster that package isr bases its
// decisions on.
type clusterObserver struct {
	maxLag   time.Duration
	cache    *metastore.Cache
	member   *member.Member
	contacts *brokerContacts
}

func (o *clusterObserver) clusterState() isr.ClusterState {
	now := time.Now()
	return isr.ClusterState{
		Now: now, MaxLag: o.maxLag, LeaseTTL: o.member.LeaseTTL(), TakeoverWait: takeoverWait,
		Live:         o.cache.View().Live,
		Contacts:     o.contacts.all(),
		Registration: o.member.ActiveRegistration(now),
	}
}

// recordRegistrations tells contacts about the brokers that are live in the current view.
// Only the reviewer's goroutine may call it.
func (o *clusterObserver) recordRegistrations() { o.contacts.recordRegistrations(o.cache.View().Live) }
