package metastore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// A rebuild is a restore with one more round. In place of its first inventory, each broker reports the
// copy of the metadata in its data folder. The last one stores the newest under rebuiltFile, and the
// restore starts again with that file. The staged file stays, so that the rebuild can be repeated.
func (k etcdKeys) rebuiltFile() string { return k.restorePrefix() + "rebuilt" } // This key holds an uploadRecord.

// ErrBrokersRegistered is StageRebuild's error while a broker's etcd lease has not ended.
var ErrBrokersRegistered = errors.New("brokers are still registered in etcd; stop every broker, wait for --lease-ttl to pass, and try again")

// Remains is what an etcd still holds of a cluster that is to be rebuilt.
type Remains struct {
	// Snapshot has no ClusterID if etcd holds no cluster, and no brokers if it holds no usable metadata.
	meta.Snapshot
	Revision, RestoredAt int64
	// Counters has each data folder's counter, by folder id.
	Counters map[string]int64
	// StagedFile is the file of an import or a rebuild that still waits for the brokers, or nil.
	StagedFile []byte
}

// ReadRemains reads what etcd holds, even if that is nothing or a restore is under way.
func (c *Client) ReadRemains(ctx context.Context) (r Remains, err error) {
	cluster, err := c.Cluster(ctx, false)
	if err != nil || cluster.ID == "" {
		return r, err
	}
	if r.Snapshot, r.Revision, err = c.readSnapshot(ctx, cluster.ID, nil); err != nil {
		return r, err
	}
	if r.RestoredAt, err = c.RestoredAt(ctx); err != nil {
		return r, err
	}
	if r.Counters, err = c.readCounters(ctx); err != nil {
		return r, err
	}
	if finishing, err := c.get(ctx, c.keys.restoreFinisher(), &struct{}{}); err != nil {
		return r, err
	} else if finishing != 0 { // An interrupted restore has written only a part of the metadata.
		r.Snapshot = meta.Snapshot{ClusterID: cluster.ID}
	}
	var staged uploadRecord
	revision, err := c.get(ctx, c.keys.importedFile(), &staged)
	if err == nil && staged.Complete {
		r.StagedFile, err = c.getLargeValue(ctx, c.keys.importedFile(), conditions(Unchanged(c.keys.importedFile(), revision)))
	}
	return r, err
}

func (c *Client) readCounters(ctx context.Context) (map[string]int64, error) {
	prefix := c.keys.counterKey("")
	reply, err := c.Txn(ctx, nil, clientv3.OpGet(prefix, clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	counters := map[string]int64{}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		if counters[string(kv.Key[len(prefix):])], err = decodeCounter([]*mvccpb.KeyValue{kv}); err != nil {
			return nil, err
		}
	}
	return counters, nil
}

// StageRebuild is like StageImport, but the prefix may hold the cluster, as long as none of its brokers
// is registered. The cluster's keys stay until the restore finishes and replaces them.
func (c *Client) StageRebuild(ctx context.Context, clusterID string, level meta.Level, file []byte) error {
	held, revision, err := c.readCluster(ctx)
	if err != nil {
		return err
	} else if held.ID != "" && held.ID != clusterID {
		return fmt.Errorf("etcd holds another cluster, %s, under %q", held.ID, c.keys)
	}
	stopped := conditions(Unchanged(c.keys.cluster(), revision), noKeysUnder(c.keys.statePrefix()+meta.KindLive+"/"))
	_, err = c.write(ctx, stopped,
		Put(c.keys.cluster(), meta.Cluster{Format: level, ID: clusterID, PeerSecret: rand.Text()}), Put(c.keys.importedFile(), uploadRecord{}))
	if errors.Is(err, ErrConflict) {
		return ErrBrokersRegistered
	} else if err != nil {
		return err
	}
	return c.StageImport(ctx, clusterID, level, file)
}

// ContinueWithRebuiltFile makes file the one to restore and deletes all inventories, in one step. The
// broker that reported last calls it with the revision of its report.
func (r *Restore) ContinueWithRebuiltFile(ctx context.Context, file []byte, reportRevision int64) error {
	c, guard := r.client, r.noReportAfter(reportRevision)
	stored, err := c.putLargeValue(ctx, c.keys.rebuiltFile(), file, nil, guard)
	if err != nil {
		return err
	}
	_, err = c.write(ctx, append(guard, Unchanged(c.keys.rebuiltFile(), stored)),
		Put(c.keys.importedFile(), uploadRecord{Complete: true, Rebuilt: true}), clientv3.OpDelete(c.keys.inventoriesPrefix(), clientv3.WithPrefix()))
	return err
}
