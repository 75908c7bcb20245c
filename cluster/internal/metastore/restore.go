package metastore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// An import does not write the metadata itself. It stores its file under <prefix>/restore/, and
// each broker that starts adds an inventory of its data folder, which lasts while that broker
// runs. The broker that adds the last inventory writes the metadata and removes these keys. No
// broker joins the cluster before then.
func (k etcdKeys) restorePrefix() string { return string(k) + "/restore/" }

func (k etcdKeys) importedFile() string      { return k.restorePrefix() + "file" }     // This key holds an uploadRecord.
func (k etcdKeys) inventoriesPrefix() string { return k.restorePrefix() + "brokers/" } // Each broker's id under it holds an uploadRecord.
func (k etcdKeys) restoreFinisher() string   { return k.restorePrefix() + "finisher" } // Writing it makes an earlier Finish fail.

// lastRestoreTime is the key that holds the time of the last restore. It stays after the restore has
// finished.
func (k etcdKeys) lastRestoreTime() string { return string(k) + "/restored" }

type restoreTimeRecord struct {
	At int64 `json:"restored_at"`
}

// uploadPartsPrefix is the prefix of the numbered keys that hold the bytes of the upload at key.
func (k etcdKeys) uploadPartsPrefix(key string) string {
	return k.restorePrefix() + "parts/" + key[len(k.restorePrefix()):] + "/"
}

// uploadRecord is the record of a value that may be too large for one transaction.
type uploadRecord struct {
	Complete bool `json:"complete"`
	// Rebuilt is set in the record of the imported file once rebuiltFile takes that file's place.
	Rebuilt bool `json:"rebuilt,omitzero"`
}

// chunkBytes keeps a transaction inside etcd's default limit of 1.5 MiB.
const chunkBytes = 512 << 10

// StageImport leaves a cluster's exported file for its brokers to restore, under a
// new peer secret. The prefix must be empty, or hold an import of the same
// cluster that has not been restored yet, which this one replaces.
func (c *Client) StageImport(ctx context.Context, clusterID string, level meta.Level, file []byte) error {
	fresh := meta.Cluster{Format: level, ID: clusterID, PeerSecret: rand.Text()}
	empty := conditions(Unchanged(c.keys.cluster(), 0), noKeysUnder(c.keys.statePrefix()), noKeysUnder(c.keys.groupsPrefix()), noKeysUnder(c.keys.restorePrefix()))
	if _, err := c.write(ctx, empty, Put(c.keys.cluster(), fresh), Put(c.keys.importedFile(), uploadRecord{})); err != nil && !errors.Is(err, ErrConflict) {
		return err
	}
	cluster, err := c.Cluster(ctx, false)
	if err != nil {
		return err
	}
	revision, err := c.get(ctx, c.keys.importedFile(), &uploadRecord{})
	if err != nil {
		return err
	} else if revision == 0 || cluster.ID != clusterID {
		return c.errPrefixInUse(ctx, cluster.ID, clusterID)
	}
	// Earlier inventories are deleted, because they were made for another file and the data
	// folders may have been replaced since.
	cluster.Format = level
	revision, err = c.write(ctx, conditions(Unchanged(c.keys.importedFile(), revision)),
		Put(c.keys.cluster(), cluster), Put(c.keys.importedFile(), uploadRecord{}), clientv3.OpDelete(c.keys.inventoriesPrefix(), clientv3.WithPrefix()))
	if err == nil {
		_, err = c.putLargeValue(ctx, c.keys.importedFile(), file, conditions(Unchanged(c.keys.importedFile(), revision)), nil)
	}
	if errors.Is(err, ErrConflict) {
		return fmt.Errorf("another import or a broker changed the keys under %q meanwhile", c.keys)
	}
	return err
}

func noKeysUnder(prefix string) clientv3.Cmp { return Unchanged(prefix, 0).WithPrefix() }

func (c *Client) errPrefixInUse(ctx context.Context, heldClusterID, wantedClusterID string) error {
	view, err := c.ReadView(ctx)
	if err != nil {
		return err
	}
	what := "this cluster, " + heldClusterID + ", already"
	switch {
	case heldClusterID == "":
		what = "the remains of a cluster"
	case len(view.Live) > 0:
		what = "the running cluster " + heldClusterID
	case heldClusterID != wantedClusterID:
		what = "another cluster, " + heldClusterID + ","
	}
	return fmt.Errorf("etcd holds %s under %q; import needs an empty etcd or an unused --etcd-prefix", what, c.keys)
}

// putLargeValue replaces the bytes at key. The comparisons in firstTxnGuard must hold for its first
// transaction, and those in everyTxnGuard for every transaction. It returns the revision of the last
// transaction.
func (c *Client) putLargeValue(ctx context.Context, key string, data []byte, firstTxnGuard, everyTxnGuard []clientv3.Cmp, options ...clientv3.OpOption) (revision int64, err error) {
	parts := c.keys.uploadPartsPrefix(key)
	begun, err := c.write(ctx, slices.Concat(firstTxnGuard, everyTxnGuard), Put(key, uploadRecord{}, options...), clientv3.OpDelete(parts, clientv3.WithPrefix()))
	if err != nil {
		return 0, err
	}
	var ops []clientv3.Op
	for part := range slices.Chunk(data, chunkBytes) {
		ops = append(ops, clientv3.OpPut(fmt.Sprintf("%s%06d", parts, len(ops)), string(part)))
	}
	return c.writeInSeveralTxns(ctx, append(conditions(Unchanged(key, begun)), everyTxnGuard...), append(ops, Put(key, uploadRecord{Complete: true}, options...)))
}

// writeInSeveralTxns runs ops in order, in as many transactions as etcd's limits need.
func (c *Client) writeInSeveralTxns(ctx context.Context, guard []clientv3.Cmp, ops []clientv3.Op) (revision int64, err error) {
	for len(ops) > 0 {
		n := 0
		for size := 0; n < min(len(ops), chunkOps) && size < chunkBytes; n++ {
			size += len(ops[n].KeyBytes()) + len(ops[n].ValueBytes())
		}
		if revision, err = c.write(ctx, guard, ops[:n]...); err != nil {
			return 0, err
		}
		ops = ops[n:]
	}
	return revision, nil
}

// getLargeValue returns the bytes at key, or ErrConflict unless guard holds.
func (c *Client) getLargeValue(ctx context.Context, key string, guard []clientv3.Cmp) (data []byte, err error) {
	reply, err := c.Txn(ctx, guard, clientv3.OpGet(c.keys.uploadPartsPrefix(key), clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		data = append(data, kv.Value...)
	}
	return data, nil
}

// Restore is the state of an import that is waiting for the brokers, at the time when it was read.
// Its methods return ErrConflict once the import has been finished or replaced.
type Restore struct {
	// Reported has each broker that has begun an inventory, and whether that is complete.
	Reported map[int]bool
	// Last is the broker that reported last, at LastRevision.
	Last         int
	LastRevision int64
	// Revision identifies the import. A repeated import has a different one.
	Revision int64
	// Rebuilt is true once ContinueWithRebuiltFile has succeeded.
	Rebuilt bool

	client *Client
}

// PendingRestore returns the import that awaits the brokers, or nil.
func (c *Client) PendingRestore(ctx context.Context) (*Restore, error) {
	reply, err := c.Txn(ctx, nil, clientv3.OpGet(c.keys.importedFile()), clientv3.OpGet(c.keys.inventoriesPrefix(), clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	r := &Restore{client: c, Reported: map[int]bool{}}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		var file uploadRecord
		if json.Unmarshal(kv.Value, &file) != nil || !file.Complete {
			return nil, fmt.Errorf("etcd holds an unfinished import under %q; run millrace metadata import, or millrace cluster recover, again", c.keys)
		}
		r.Revision, r.Rebuilt = kv.ModRevision, file.Rebuilt
	}
	if r.Revision == 0 {
		return nil, nil
	}
	for _, kv := range reply.Responses[1].GetResponseRange().Kvs {
		var inventory uploadRecord
		id, err := strconv.Atoi(string(kv.Key[len(c.keys.inventoriesPrefix()):]))
		if err := errors.Join(err, json.Unmarshal(kv.Value, &inventory)); err != nil {
			return nil, fmt.Errorf("etcd key %q: %w", kv.Key, err)
		}
		r.Reported[id] = inventory.Complete
		if kv.ModRevision > r.LastRevision {
			r.Last, r.LastRevision = id, kv.ModRevision
		}
	}
	return r, nil
}

// RestoredAt returns the time that was passed to Finish, or 0 if the metadata is not from an
// import.
func (c *Client) RestoredAt(ctx context.Context) (int64, error) {
	var record restoreTimeRecord
	_, err := c.get(ctx, c.keys.lastRestoreTime(), &record)
	return record.At, err
}

// importUnchanged returns comparisons that hold until this import is finished or replaced.
func (r *Restore) importUnchanged() []clientv3.Cmp {
	return conditions(Unchanged(r.client.keys.importedFile(), r.Revision))
}

func (r *Restore) inventoryKey(broker int) string {
	return r.client.keys.inventoriesPrefix() + strconv.Itoa(broker)
}

// File returns the contents of the metadata file to restore.
func (r *Restore) File(ctx context.Context) ([]byte, error) {
	if r.Rebuilt {
		return r.client.getLargeValue(ctx, r.client.keys.rebuiltFile(), r.importUnchanged())
	}
	return r.client.getLargeValue(ctx, r.client.keys.importedFile(), r.importUnchanged())
}

// ReportInventory replaces a broker's inventory with one that is attached to the etcd lease, and
// returns the revision of the write.
func (r *Restore) ReportInventory(ctx context.Context, broker int, inventory []byte, lease meta.Registration) (revision int64, err error) {
	return r.client.putLargeValue(ctx, r.inventoryKey(broker), inventory, nil, r.importUnchanged(), clientv3.WithLease(clientv3.LeaseID(lease)))
}

// noReportAfter returns comparisons that hold while no inventory has been written after the
// revision.
func (r *Restore) noReportAfter(revision int64) []clientv3.Cmp {
	return append(r.importUnchanged(), clientv3.Compare(clientv3.ModRevision(r.client.keys.inventoriesPrefix()), "<", revision+1).WithPrefix())
}

// Inventory returns a broker's inventory. The broker that reported last calls it with the revision
// of its report, and gets ErrConflict if another broker has reported since.
func (r *Restore) Inventory(ctx context.Context, broker int, reportRevision int64) ([]byte, error) {
	return r.client.getLargeValue(ctx, r.inventoryKey(broker), r.noReportAfter(reportRevision))
}

// Finish writes s as the metadata and ends the restore. The broker that reported last calls it
// with the revision of its report. Finish first makes any earlier attempt fail, and deletes what
// that attempt wrote.
func (r *Restore) Finish(ctx context.Context, s meta.Snapshot, restoredAt, reportRevision int64) error {
	c, guard := r.client, r.noReportAfter(reportRevision)
	begun, err := c.write(ctx, guard, Put(c.keys.restoreFinisher(), struct{}{}), Put(c.keys.lastRestoreTime(), restoreTimeRecord{restoredAt}),
		clientv3.OpDelete(c.keys.statePrefix(), clientv3.WithPrefix()), clientv3.OpDelete(c.keys.groupsPrefix(), clientv3.WithPrefix()))
	if err != nil {
		return err
	}
	cluster, _, err := c.readCluster(ctx)
	if err != nil {
		return err
	}
	cluster.Format, guard = max(s.Level, meta.Level1), append(guard, Unchanged(c.keys.restoreFinisher(), begun))
	if _, err := c.writeInSeveralTxns(ctx, guard, c.keys.snapshotPuts(s, restoredAt)); err != nil {
		return err
	}
	_, err = c.write(ctx, guard, append(c.keys.putClusterOps(cluster), clientv3.OpDelete(c.keys.restorePrefix(), clientv3.WithPrefix()))...)
	return err
}
