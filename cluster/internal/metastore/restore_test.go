package metastore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// failingKV lets a given number of transactions through, and makes later ones fail with a
// cancelled context.
type failingKV struct {
	clientv3.KV
	left int
}

func (f *failingKV) Txn(ctx context.Context) clientv3.Txn {
	if f.left--; f.left < 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		cancel()
	}
	return f.KV.Txn(ctx)
}

// interrupting calls do repeatedly, making its first transaction fail, then its second, and so on
// until it succeeds. It calls check after each failure.
func interrupting(c *Client, do func() error, check func()) {
	whole := c.etcd.KV
	for n := 0; ; n++ {
		c.etcd.KV = &failingKV{whole, n}
		err := do()
		if c.etcd.KV = whole; err == nil {
			return
		}
		check()
	}
}

func TestAnInterruptedImportStartsNoBrokerAndMayBeRepeated(t *testing.T) {
	ctx, c := newClient(t)
	file := bytes.Repeat([]byte("0123456"), 300_000) // more than one transaction holds
	interrupting(c, func() error { return c.StageImport(ctx, "c1", meta.Level1, file) }, func() {
		_, err := c.PendingRestore(ctx)
		if must(c.Cluster(ctx, false)).ID != "" && (err == nil || !strings.Contains(err.Error(), "unfinished import")) {
			t.Fatalf("a broker would get %v", err)
		}
	})
	if !bytes.Equal(must(must(c.PendingRestore(ctx)).File(ctx)), file) {
		t.Error("the file has changed")
	}
}

func TestARepeatedImportForgetsTheInventories(t *testing.T) {
	ctx, c := newClient(t)
	for range 2 {
		if err := c.StageImport(ctx, "c1", meta.Level1, nil); err != nil {
			t.Fatal(err)
		}
		restore := must(c.PendingRestore(ctx))
		if len(restore.Reported) > 0 {
			t.Fatalf("%v count as having reported", restore.Reported)
		}
		must(restore.ReportInventory(ctx, 1, nil, 0))
	}
}

func TestARestoreEndsOnlyWithAllOfTheMetadata(t *testing.T) {
	ctx, c := newClient(t)
	// Too many keys for one transaction, and too many bytes for 64 of the groups.
	topic := meta.SavedTopic{
		Topic:     meta.Topic{Name: "orders", ID: "t1", Partitions: 600},
		Placement: slices.Repeat([]meta.Placement{{Replicas: []int{1}, ISR: []int{1}, Epoch: 7}}, 600), Groups: map[string][]int64{},
	}
	for i := range 64 {
		topic.Groups[strconv.Itoa(i)] = slices.Repeat([]int64{1 << 60}, 600)
	}
	topic.Placement[0] = meta.Placement{Replicas: []int{1, 2}, ISR: []int{1}, Epoch: 7, Losses: []meta.Loss{{Epoch: 7, Offset: 3}}, Target: []int{2}, Adding: []int{2}, Dropped: []int{3}}
	want := meta.Snapshot{Level: meta.Level2, ClusterID: "c1", Brokers: map[int]meta.Broker{1: {URL: "u", Draining: true}}, Topics: []meta.SavedTopic{topic}, Deleted: map[string]meta.Deletion{"t0": {Name: "old", Pending: []int{1}}}}
	if err := c.StageImport(ctx, "c1", meta.Level1, nil); err != nil {
		t.Fatal(err)
	}
	restore := must(c.PendingRestore(ctx))
	overtaken, revision := must(restore.ReportInventory(ctx, 2, nil, 0)), must(restore.ReportInventory(ctx, 1, nil, 0))
	if err := restore.Finish(ctx, want, 1, overtaken); !errors.Is(err, ErrConflict) {
		t.Fatalf("an earlier reporter got %v", err)
	}
	interrupting(c, func() error { return restore.Finish(ctx, want, 1, revision) }, func() {
		if must(c.PendingRestore(ctx)) == nil {
			t.Fatal("the restore has ended halfway")
		}
	})
	got := must(c.Snapshot(ctx))
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(meta.Topic{}, "Revision"), cmpopts.IgnoreFields(meta.Broker{}, "Revision")); diff != "" {
		t.Error(diff)
	}
}
