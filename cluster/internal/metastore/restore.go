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
func (k keys) restoring() string { return string(k) + "/restore/" }

func (k keys) restore() string   { return k.restoring() + "file" }     // upload
func (k keys) reporters() string { return k.restoring() + "brokers/" } // <id>: upload, on a lease
func (k keys) finisher() string  { return k.restoring() + "finisher" } // its revision fences Finish

// restored is the key that holds the time of the last restore. It stays after the restore has
// finished.
func (k keys) restored() string { return string(k) + "/restored" } // restored

type restored struct {
	At int64 `json:"restored_at"`
}

// parts is the prefix of the numbered keys that hold the bytes of the upload at key.
func (k keys) parts(key string) string {
	return k.restoring() + "parts/" + key[len(k.restoring()):] + "/"
}

// upload is the record of a value that may be too large for one transaction.
type upload struct {
	Complete bool `json:"complete"`
}

// chunkBytes keeps a transaction inside etcd's default limit of 1.5 MiB.
const chunkBytes = 512 << 10

// Import leaves a cluster's exported file for its brokers to restore, under a
// new peer secret. The prefix must be empty, or hold an import of the same
// cluster that has not been restored yet, which this one replaces.
func (c *Client) Import(ctx context.Context, clusterID string, level meta.Level, file []byte) error {
	fresh := meta.Cluster{Format: level, ID: clusterID, PeerSecret: rand.Text()}
	empty := when(Unchanged(c.keys.cluster(), 0), noneUnder(c.keys.state()), noneUnder(c.keys.groups()), noneUnder(c.keys.restoring()))
	if _, err := c.write(ctx, empty, Put(c.keys.cluster(), fresh), Put(c.keys.restore(), upload{})); err != nil && !errors.Is(err, ErrConflict) {
		return err
	}
	cluster, err := c.Cluster(ctx, false)
	if err != nil {
		return err
	}
	revision, err := c.get(ctx, c.keys.restore(), &upload{})
	if err != nil {
		return err
	} else if revision == 0 || cluster.ID != clusterID {
		return c.errOccupied(ctx, cluster.ID, clusterID)
	}
	// Earlier inventories are deleted, because they were made for another file and the data
	// folders may have been replaced since.
	cluster.Format = level
	revision, err = c.write(ctx, when(Unchanged(c.keys.restore(), revision)),
		Put(c.keys.cluster(), cluster), Put(c.keys.restore(), upload{}), clientv3.OpDelete(c.keys.reporters(), clientv3.WithPrefix()))
	if err == nil {
		_, err = c.upload(ctx, c.keys.restore(), file, when(Unchanged(c.keys.restore(), revision)), nil)
	}
	if errors.Is(err, ErrConflict) {
		return fmt.Errorf("another import or a broker changed the keys under %q meanwhile", c.keys)
	}
	return err
}

func noneUnder(prefix string) clientv3.Cmp { return Unchanged(prefix, 0).WithPrefix() }

func (c *Client) errOccupied(ctx context.Context, held, wanted string) error {
	view, err := c.List(ctx)
	if err != nil {
		return err
	}
	what := "this cluster, " + held + ", already"
	switch {
	case held == "":
		what = "the remains of a cluster"
	case len(view.Live) > 0:
		what = "the running cluster " + held
	case held != wanted:
		what = "another cluster, " + held + ","
	}
	return fmt.Errorf("etcd holds %s under %q; import needs an empty etcd or an unused --etcd-prefix", what, c.keys)
}

// upload replaces the bytes at key. The comparisons in first must hold for its first transaction,
// and those in always for every transaction. It returns the revision of the last transaction.
func (c *Client) upload(ctx context.Context, key string, data []byte, first, always []clientv3.Cmp, options ...clientv3.OpOption) (revision int64, err error) {
	parts := c.keys.parts(key)
	begun, err := c.write(ctx, slices.Concat(first, always), Put(key, upload{}, options...), clientv3.OpDelete(parts, clientv3.WithPrefix()))
	if err != nil {
		return 0, err
	}
	var ops []clientv3.Op
	for part := range slices.Chunk(data, chunkBytes) {
		ops = append(ops, clientv3.OpPut(fmt.Sprintf("%s%06d", parts, len(ops)), string(part)))
	}
	return c.writeAll(ctx, append(when(Unchanged(key, begun)), always...), append(ops, Put(key, upload{Complete: true}, options...)))
}

// writeAll runs ops in order, in as many transactions as etcd's limits need.
func (c *Client) writeAll(ctx context.Context, guard []clientv3.Cmp, ops []clientv3.Op) (revision int64, err error) {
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

// download returns the bytes at key, or ErrConflict unless guard holds.
func (c *Client) download(ctx context.Context, key string, guard []clientv3.Cmp) (data []byte, err error) {
	reply, err := c.Txn(ctx, guard, clientv3.OpGet(c.keys.parts(key), clientv3.WithPrefix()))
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

	client *Client
}

// Restore returns the import that awaits the brokers, or nil.
func (c *Client) Restore(ctx context.Context) (*Restore, error) {
	reply, err := c.Txn(ctx, nil, clientv3.OpGet(c.keys.restore()), clientv3.OpGet(c.keys.reporters(), clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	r := &Restore{client: c, Reported: map[int]bool{}}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		var file upload
		if json.Unmarshal(kv.Value, &file) != nil || !file.Complete {
			return nil, fmt.Errorf("etcd holds an unfinished import under %q; run millrace metadata import again", c.keys)
		}
		r.Revision = kv.ModRevision
	}
	if r.Revision == 0 {
		return nil, nil
	}
	for _, kv := range reply.Responses[1].GetResponseRange().Kvs {
		var inventory upload
		id, err := strconv.Atoi(string(kv.Key[len(c.keys.reporters()):]))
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
	var record restored
	_, err := c.get(ctx, c.keys.restored(), &record)
	return record.At, err
}

// sameImport returns comparisons that hold until this import is finished or replaced.
func (r *Restore) sameImport() []clientv3.Cmp {
	return when(Unchanged(r.client.keys.restore(), r.Revision))
}

func (r *Restore) reporter(broker int) string {
	return r.client.keys.reporters() + strconv.Itoa(broker)
}

// File returns what was imported.
func (r *Restore) File(ctx context.Context) ([]byte, error) {
	return r.client.download(ctx, r.client.keys.restore(), r.sameImport())
}

// Report replaces a broker's inventory with one that is attached to the etcd lease, and returns
// the revision of the write.
func (r *Restore) Report(ctx context.Context, broker int, inventory []byte, lease meta.Registration) (revision int64, err error) {
	return r.client.upload(ctx, r.reporter(broker), inventory, nil, r.sameImport(), clientv3.WithLease(clientv3.LeaseID(lease)))
}

// noReportAfter returns comparisons that hold while no inventory has been written after the
// revision.
func (r *Restore) noReportAfter(revision int64) []clientv3.Cmp {
	return append(r.sameImport(), clientv3.Compare(clientv3.ModRevision(r.client.keys.reporters()), "<", revision+1).WithPrefix())
}

// Inventory returns a broker's inventory. The broker that reported last calls it with the revision
// of its report, and gets ErrConflict if another broker has reported since.
func (r *Restore) Inventory(ctx context.Context, broker int, revision int64) ([]byte, error) {
	return r.client.download(ctx, r.reporter(broker), r.noReportAfter(revision))
}

// Finish writes s as the metadata and ends the restore. The broker that reported last calls it
// with the revision of its report. Finish first makes any earlier attempt fail, and deletes what
// that attempt wrote.
func (r *Restore) Finish(ctx context.Context, s meta.Snapshot, restoredAt, revision int64) error {
	c, guard := r.client, r.noReportAfter(revision)
	begun, err := c.write(ctx, guard, Put(c.keys.finisher(), struct{}{}), Put(c.keys.restored(), restored{restoredAt}),
		clientv3.OpDelete(c.keys.state(), clientv3.WithPrefix()), clientv3.OpDelete(c.keys.groups(), clientv3.WithPrefix()))
	if err != nil {
		return err
	}
	cluster, _, err := c.readCluster(ctx)
	if err != nil {
		return err
	}
	cluster.Format, guard = max(s.Level, meta.Level1), append(guard, Unchanged(c.keys.finisher(), begun))
	if _, err := c.writeAll(ctx, guard, c.keys.puts(s)); err != nil {
		return err
	}
	_, err = c.write(ctx, guard, append(c.keys.putCluster(cluster), clientv3.OpDelete(c.keys.restoring(), clientv3.WithPrefix()))...)
	return err
}
