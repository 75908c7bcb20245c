package cluster

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestTopicChangeShowsThroughEveryBrokerAtOnce(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	// 150 partitions need more keys than fit in one etcd transaction.
	tc.create("orders", 150, 1)
	_, err := tc.nodes[2].AlterTopic(tc.ctx(), "orders", TopicSettings{Partitions: new(300)})
	must(t, err)
	for id, n := range tc.nodes {
		topic, err := n.Topic("orders")
		must(t, err)
		if n.Status().Brokers[id-1].Leaders != 100 {
			t.Fatalf("broker %d sees %+v, want 100 leaders each", id, n.Status())
		}
		for _, bounds := range n.Peek(tc.ctx(), topic, []int{297, 298, 299}) {
			must(t, bounds.Err)
		}
	}
	must(t, tc.nodes[3].DeleteTopic(tc.ctx(), "orders"))
	for _, n := range tc.nodes {
		_, err := n.Topic("orders")
		wantCode(t, err, apierr.TopicNotFound)
	}
}

func TestTopicChangeWaitsForABrokerThatIsBehind(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	slow := tc.nodes[2]
	slow.toEtcd.cut()
	intercept := func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		// The broker can reach etcd again only once another broker is waiting for it.
		slow.toEtcd.heal()
		next.ServeHTTP(w, req)
	}
	slow.intercept.Store(&intercept)
	tc.create("orders", 1, 1)
	_, err := slow.Topic("orders")
	must(t, err)
}

func TestOneOfManyCreationsOfANameWins(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	var created atomic.Int32
	var calls sync.WaitGroup
	for i, name := range []string{"logs", "Logs", "logs", "LOGS", "logs", "Logs"} {
		calls.Go(func() {
			_, err := tc.nodes[i%3+1].CreateTopic(tc.ctx(), name, TopicSettings{Partitions: new(70), Replicas: new(1)})
			if err == nil {
				created.Add(1)
			} else if !apierr.Is(err, apierr.TopicExists) {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if created.Load() != 1 {
		t.Fatalf("%d creations succeeded", created.Load())
	}
	tc.eventually("the losers' keys are gone", func() bool { return len(tc.nodes[1].cache.View().AbandonedTopics()) == 0 })
}

func TestTopicRecreatedWhileABrokerIsDownHasNoOldRecords(t *testing.T) {
	tc := newTestCluster(t, 3)
	old := tc.create("orders", 1, 3)
	tc.produce(1, old, "old")
	tc.stop(1)
	must(t, tc.nodes[2].DeleteTopic(tc.ctx(), "orders"))
	topic := tc.create("orders", 1, 2)
	tc.produce(2, topic, "new")
	wantCode(t, tc.tryProduce(2, old, "", "late").Err, apierr.TopicReplaced)
	if len(tc.nodes[2].cache.View().Deleted) != 1 {
		t.Fatal("the order to delete is gone before broker 1 has carried it out")
	}

	tc.start(1)
	tc.wantRecords(1, topic, "new")
	tc.eventually("the order is carried out", func() bool { return len(tc.nodes[2].cache.View().Deleted) == 0 })
	if _, err := os.Stat(tc.folder(1, old)); !os.IsNotExist(err) {
		t.Fatalf("the old folder: %v", err)
	}
}

func TestDeletingATopicEndsItsCalls(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	var calls sync.WaitGroup
	for id, n := range tc.nodes {
		calls.Go(func() {
			var err error
			for err == nil {
				err = tc.tryProduce(id, topic, "", "a").Err
			}
			if !apierr.Is(err, apierr.TopicNotFound) {
				t.Errorf("producing through broker %d: %#v", id, apierr.From(err))
			}
		})
		calls.Go(func() {
			ctx := tc.ctx()
			for n.Await(ctx, topic, []Position{{Partition: 0, Offset: 0}}) != nil && len(n.Topics()) > 0 {
				time.Sleep(time.Millisecond)
			}
			if ctx.Err() != nil {
				t.Errorf("broker %d went on waiting", id)
			}
		})
	}
	tc.awaitProgress(1, topic)
	must(t, tc.nodes[2].DeleteTopic(tc.ctx(), "orders"))
	calls.Wait()
}

func TestBadSettingsAreRefusedWithTheirCause(t *testing.T) {
	tc := newTestCluster(t, 1)
	one := new(1)
	for _, c := range []struct {
		name     string
		settings TopicSettings
		want     string
	}{
		{"..", TopicSettings{}, "start with a letter or digit"},
		{"a/b", TopicSettings{}, "may hold only"},
		{strings.Repeat("a", 201), TopicSettings{}, "1 to 200"},
		{"t", TopicSettings{Partitions: new(1025)}, "partitions must be from 1 to 1024"},
		{"t", TopicSettings{Replicas: new(0)}, "replicas must be"},
		{"t", TopicSettings{Replicas: new(2)}, "number of live brokers is 1"},
		{"t", TopicSettings{Replicas: one, MinInSync: new(2)}, "min_in_sync"},
		{"t", TopicSettings{Retention: new(time.Microsecond)}, "retention must be"},
		{"t", TopicSettings{RetentionBytes: new(int64(-1))}, "retention_bytes"},
		{"t", TopicSettings{SegmentBytes: new(int64(4095))}, "segment_bytes must be from 4096"},
		{"t", TopicSettings{MaxRecordBytes: new(0)}, "max_record_bytes"},
	} {
		if _, err := tc.nodes[1].CreateTopic(tc.ctx(), c.name, c.settings); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if topics := tc.nodes[1].Topics(); len(topics) != 0 {
		t.Fatalf("created %v", topics)
	}
	tc.create("t", 2, 1)
	_, err := tc.nodes[1].AlterTopic(tc.ctx(), "t", TopicSettings{Partitions: one})
	wantCode(t, err, apierr.InvalidRequest)
}
