package metastore

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

var discard = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newClient(t *testing.T) (context.Context, *Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	etcd := must(embedded.Start(ctx, t.TempDir(), "", 0, discard))
	client := must(Connect(Options{Endpoints: etcd.Endpoints(), Prefix: "/test"}))
	t.Cleanup(func() {
		cancel()
		if err := errors.Join(client.Close(), etcd.Close()); err != nil {
			t.Error(err)
		}
	})
	return ctx, client
}

func create(ctx context.Context, c *Client, name string, partitions int) meta.Topic {
	topic := meta.Topic{Name: name, ID: meta.NewID(), Partitions: partitions, Replicas: 2}
	topic.Revision = must(c.CreateTopic(ctx, topic, slices.Repeat([]meta.Partition{{Replicas: []int{1, 2}, ISR: []int{1}, Leader: 1}}, partitions)))
	return topic
}

func register(ctx context.Context, c *Client, id int) meta.Live {
	live := meta.Live{Registration: must(c.GrantLease(ctx, time.Minute))}
	live.Revision = must(c.Register(ctx, id, meta.Broker{}, meta.Broker{}, live))
	return live
}

func applied(ctx context.Context, c *Client, change meta.PartitionChange) bool {
	return must(c.ChangePartitions(ctx, change))[0] != 0
}

func TestReplacedControllerCannotWrite(t *testing.T) {
	ctx, c := newClient(t)
	key := meta.PartitionKey{TopicID: create(ctx, c, "orders", 1).ID}
	term := func(id int) int64 {
		live := register(ctx, c, id)
		if err := c.CampaignForController(ctx, id, live.Registration); err != nil {
			t.Fatal(err)
		}
		return must(c.ReadView(ctx)).Controller.Term
	}
	old := term(1)
	if err := c.CampaignForController(ctx, 3, register(ctx, c, 3).Registration); !errors.Is(err, ErrConflict) {
		t.Fatalf("a second controller's campaign: %v", err)
	}
	if err := c.RevokeLease(ctx, must(c.ReadView(ctx)).Controller.Registration); err != nil {
		t.Fatal(err)
	}
	current := term(2)
	next := must(c.Partition(ctx, key)).WithLeader(2, 2)
	if applied(ctx, c, meta.PartitionChange{Key: key, Next: next, Term: old}) || !applied(ctx, c, meta.PartitionChange{Key: key, Next: next, Term: current}) {
		t.Fatal("only the present controller's write should be applied")
	}
}

func TestWritingTheOldRecordBackClosesAnOpenWrite(t *testing.T) {
	ctx, c := newClient(t)
	key := meta.PartitionKey{TopicID: create(ctx, c, "orders", 1).ID}
	old := must(c.Partition(ctx, key))
	late := old
	late.ISR = []int{1, 2}
	if !applied(ctx, c, meta.PartitionChange{Key: key, Next: old}) || applied(ctx, c, meta.PartitionChange{Key: key, Next: late}) {
		t.Fatal("the late write should be refused after the closing one")
	}
}

func TestChangeThatTrustsAnEndedRegistrationIsRefused(t *testing.T) {
	ctx, c := newClient(t)
	key := meta.PartitionKey{TopicID: create(ctx, c, "orders", 1).ID}
	before := register(ctx, c, 2)
	if err := c.RevokeLease(ctx, before.Registration); err != nil {
		t.Fatal(err)
	}
	after := register(ctx, c, 2)
	join := meta.PartitionChange{Key: key, Next: must(c.Partition(ctx, key)), Promotes: 2, PromotesRevision: before.Revision}
	if applied(ctx, c, join) {
		t.Fatal("applied on the word of the previous process")
	}
	if join.PromotesRevision = after.Revision; !applied(ctx, c, join) {
		t.Fatal("refused for the present process")
	}
}

func TestLargeChangesKeepToEtcdsLimits(t *testing.T) {
	ctx, c := newClient(t)
	create(ctx, c, "orders", 1024)
	var changes []meta.PartitionChange
	for p := range must(c.ReadView(ctx)).Partitions() {
		changes = append(changes, meta.PartitionChange{Key: p.Key, Next: p.WithLeader(2, 2)})
	}
	changes[100].Next.Revision--
	revisions := must(c.ChangePartitions(ctx, changes...))
	if len(revisions) != 1024 || revisions[100] != 0 || slices.Contains(slices.Delete(revisions, 100, 101), 0) {
		t.Fatal("every change but the stale one should be applied")
	}
}

func TestCacheCatchesUpWithChangesThatWereCompacted(t *testing.T) {
	ctx, c := newClient(t)
	doomed := create(ctx, c, "doomed", 1)
	cache := must(NewCache(ctx, c, discard))
	must(c.DeleteTopic(ctx, doomed, []int{1}))
	missed := create(ctx, c, "missed", 1)
	must(c.etcd.Compact(ctx, missed.Revision, clientv3.WithCompactPhysical()))

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { cache.Run(ctx) })
	defer func() { cancel(); running.Wait() }()
	must(cache.AwaitRevision(ctx, missed.Revision))
	create(ctx, c, "later", 1)
	view := must(cache.Sync(ctx))
	if _, ok := view.Topic("doomed"); ok || len(view.Topics) != 2 {
		t.Fatalf("the view has %v", view.Topics)
	}
}

func TestHalfCreatedTopicIsInvisibleAndDiscarded(t *testing.T) {
	ctx, c := newClient(t)
	create(ctx, c, "whole", 2)
	lease := must(c.GrantLease(ctx, time.Minute))
	must(c.write(ctx, nil, Put(c.keys.topicDraft("half"), struct{}{}, clientv3.WithLease(clientv3.LeaseID(lease))), Put(c.keys.partition(meta.PartitionKey{TopicID: "half", Index: 0}), meta.Partition{})))
	if view := must(c.ReadView(ctx)); len(slices.Collect(view.Partitions())) != 2 || view.AbandonedTopics() != nil {
		t.Fatal("a creation under way should be neither visible nor abandoned")
	}
	if err := c.RevokeLease(ctx, lease); err != nil || !slices.Equal(must(c.ReadView(ctx)).AbandonedTopics(), []string{"half"}) {
		t.Fatalf("not abandoned once its draft has ended (%v)", err)
	}
	if err := c.DiscardAbandonedTopic(ctx, "half", 0); err != nil || must(c.ReadView(ctx)).AbandonedTopics() != nil {
		t.Fatalf("not discarded (%v)", err)
	}
}

func TestDataIsDeletedOnlyOnAnOrderInEtcd(t *testing.T) {
	ctx, c := newClient(t)
	topic := create(ctx, c, "orders", 1)
	removes := func(broker int) (removed bool) {
		if err := c.DeleteTopicDataIfOrdered(ctx, topic.ID, broker, func() error { removed = true; return nil }); err != nil {
			t.Fatal(err)
		}
		return removed
	}
	if removes(1) {
		t.Fatal("deleted without an order")
	}
	must(c.DeleteTopic(ctx, topic, []int{1, 2}))
	if !removes(1) || len(must(c.ReadView(ctx)).Deleted) != 1 || !removes(2) || len(must(c.ReadView(ctx)).Deleted) != 0 {
		t.Fatal("the order should last until both brokers have carried it out")
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	ctx, c := newClient(t)
	must(c.write(ctx, nil, Put(c.keys.cluster(), meta.Cluster{Format: meta.SupportedLevel + 1, ID: "future"})))
	if cluster, err := c.Cluster(ctx, true); err == nil {
		t.Fatalf("opened %+v", cluster)
	}
}

func TestUnreachableEtcdIsReportedWithTheCause(t *testing.T) {
	client := must(Connect(Options{Endpoints: []string{"unix://" + filepath.Join(t.TempDir(), "absent")}}))
	defer func() { _ = client.Close() }()
	if _, err := client.ReadView(t.Context()); !apierr.Is(err, apierr.MetadataUnavailable) || !strings.Contains(err.Error(), "dial unix") {
		t.Fatalf("got %v", err)
	}
}
