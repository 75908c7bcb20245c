package metastore

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// RaiseLevel sets the cluster's feature level in one transaction. It returns
// ErrConflict if, since the view, a broker has become known, a registration has
// begun, changed or ended, or the level has been raised.
//
// The transaction has one comparison for each broker and three more, so etcd's
// default limit of 128 allows for 125 brokers.
func (c *Client) RaiseLevel(ctx context.Context, view *meta.View, level meta.Level) (revision int64, err error) {
	cluster, clusterRevision, err := c.readCluster(ctx)
	if err != nil {
		return 0, err
	}
	unchangedUnder := func(kind string) clientv3.Cmp {
		return clientv3.Compare(clientv3.ModRevision(c.keys.statePrefix()+kind+"/"), "<", view.Revision+1).WithPrefix()
	}
	compare := conditions(Unchanged(c.keys.cluster(), clusterRevision), unchangedUnder(meta.KindBrokers), unchangedUnder(meta.KindLive))
	// A comparison over a prefix does not notice a deleted key, so each registration needs its own.
	for id, live := range view.Live {
		compare = append(compare, Unchanged(c.keys.liveBroker(id), live.Revision))
	}
	cluster.Format = level
	return c.write(ctx, compare, c.keys.putClusterOps(cluster)...)
}

// readCluster returns the cluster's record and its revision, or zero values if
// there is none. It fails if this release does not support the cluster's level.
func (c *Client) readCluster(ctx context.Context) (cluster meta.Cluster, revision int64, err error) {
	if revision, err = c.get(ctx, c.keys.cluster(), &cluster); err != nil {
		return meta.Cluster{}, 0, err
	}
	return cluster, revision, cluster.Format.CheckSupported()
}

// putClusterOps returns the writes that store the cluster's record and its feature
// level. They must be part of one transaction, so that the two always agree.
func (k etcdKeys) putClusterOps(cluster meta.Cluster) []clientv3.Op {
	levelKey := k.statePrefix() + meta.LevelKey
	if cluster.Format <= meta.Level1 {
		return []clientv3.Op{Put(k.cluster(), cluster), clientv3.OpDelete(levelKey)}
	}
	return []clientv3.Op{Put(k.cluster(), cluster), Put(levelKey, meta.ClusterLevel{Level: cluster.Format})}
}
