package cluster

import (
	"context"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// checkFolderIdentity returns an error if the data folder belongs to another broker id, or if it
// belongs to an external etcd and the configuration asks for the embedded one.
func checkFolderIdentity(stored store.Identity, c Config) error {
	switch {
	case stored.ClusterID == "":
		return nil
	case stored.BrokerID != c.ID:
		return fmt.Errorf("the data folder %q belongs to broker %d, not %d; start with --id %d or use another folder", c.DataDir, stored.BrokerID, c.ID, stored.BrokerID)
	case stored.ExternalEtcd && !c.Etcd.external():
		return fmt.Errorf("the data folder %q belongs to a cluster on an external etcd; start with --etcd", c.DataDir)
	}
	return nil
}

// recordOrCheckClusterID records the cluster's id in a new data folder, and checks that a used
// folder belongs to the cluster in etcd. Without the check, a broker that was pointed at the wrong
// etcd would take all of its logs for those of unknown topics.
func (b *Broker) recordOrCheckClusterID(ctx context.Context, dir *store.Dir) (cluster meta.Cluster, err error) {
	c, was := b.config, dir.Identity()
	err = b.retryWhileEtcdUnavailable(ctx, func() (err error) {
		cluster, err = b.client.Cluster(ctx, was.ClusterID == "")
		return err
	})
	switch {
	case err != nil:
		return cluster, err
	case cluster.ID == "":
		return cluster, fmt.Errorf("the data folder %q belongs to cluster %s, but etcd holds no cluster under %q; check --etcd and --etcd-prefix, and if etcd's data is lost, stop every broker and run millrace cluster recover", c.DataDir, was.ClusterID, c.Etcd.Prefix)
	case was.ClusterID != "" && was.ClusterID != cluster.ID:
		return cluster, fmt.Errorf("the data folder %q belongs to cluster %s, but etcd holds cluster %s under %q; check --etcd and --etcd-prefix", c.DataDir, was.ClusterID, cluster.ID, c.Etcd.Prefix)
	}
	if now := (store.Identity{FolderID: was.FolderID, ClusterID: cluster.ID, BrokerID: c.ID, ExternalEtcd: was.ExternalEtcd}); now != was {
		err = dir.SetIdentity(now)
	}
	return cluster, err
}
