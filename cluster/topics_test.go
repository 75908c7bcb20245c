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
	r := newRig(t, 3)
	r.create("orders", 150, 1) // more keys than one transaction takes
	_, err := r.nodes[2].AlterTopic(r.ctx(), "orders", TopicSettings{Partitions: new(300)})
	must(t, err)
	for id, n := range r.nodes {
		topic, err := n.Topic("orders")
		must(t, err)
		if n.Status().Brokers[id-1].Leaders != 100 {
			t.Fatalf("broker %d sees %+v, want 100 leaders each", id, n.Status())
		}
		for _, bounds := range n.Peek(r.ctx(), topic, []int{297, 298, 299}) {
			must(t, bounds.Err)
		}
	}
	must(t, r.nodes[3].DeleteTopic(r.ctx(), "orders"))
	for _, n := range r.nodes {
		_, err := n.Topic("orders")
		wantCode(t, err, apierr.TopicNotFound)
	}
}

func TestTopicChangeWaitsForABrokerThatIsBehind(t *testing.T) {
	r := newRig(t, 2)
	slow := r.nodes[2]
	slow.toEtcd.cut()
	intercept := func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		slow.toEtcd.heal() // it catches up only once it is waited for
		next.ServeHTTP(w, req)
	}
	slow.intercept.Store(&intercept)
	r.create("orders", 1, 1)
	_, err := slow.Topic("orders")
	must(t, err)
}

func TestOneOfManyCreationsOfANameWins(t *testing.T) {
	r := newRig(t, 3)
	var created atomic.Int32
	var calls sync.WaitGroup
	for i, name := range []string{"logs", "Logs", "logs", "LOGS", "logs", "Logs"} {
		calls.Go(func() {
			_, err := r.nodes[i%3+1].CreateTopic(r.ctx(), name, TopicSettings{Partitions: new(70), Replicas: new(1)})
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
	r.eventually("the losers' keys are gone", func() bool { return len(r.nodes[1].cache.View().AbandonedTopics()) == 0 })
}

func TestTopicMadeAnewWhileABrokerIsDownShowsNothingOld(t *testing.T) {
	r := newRig(t, 3)
	old := r.create("orders", 1, 3)
	r.produce(1, old, "old")
	r.stop(1)
	must(t, r.nodes[2].DeleteTopic(r.ctx(), "orders"))
	topic := r.create("orders", 1, 2)
	r.produce(2, topic, "new")
	wantCode(t, r.try(2, old, "", "late").Err, apierr.TopicReplaced)
	if len(r.nodes[2].cache.View().Deleted) != 1 {
		t.Fatal("the order to delete is gone before broker 1 has carried it out")
	}

	r.start(1)
	r.expect(1, topic, "new")
	r.eventually("the order is carried out", func() bool { return len(r.nodes[2].cache.View().Deleted) == 0 })
	if _, err := os.Stat(r.folder(1, old)); !os.IsNotExist(err) {
		t.Fatalf("the old folder: %v", err)
	}
}

func TestDeletingATopicEndsItsCalls(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	var calls sync.WaitGroup
	for id, n := range r.nodes {
		calls.Go(func() {
			var err error
			for err == nil {
				err = r.try(id, topic, "", "a").Err
			}
			if !apierr.Is(err, apierr.TopicNotFound) {
				t.Errorf("producing through broker %d: %#v", id, apierr.From(err))
			}
		})
		calls.Go(func() {
			ctx := r.ctx()
			for n.Await(ctx, topic, []Position{{Partition: 0, Offset: 0}}) != nil && len(n.Topics()) > 0 {
				time.Sleep(time.Millisecond)
			}
			if ctx.Err() != nil {
				t.Errorf("broker %d went on waiting", id)
			}
		})
	}
	r.awaitProgress(1, topic)
	must(t, r.nodes[2].DeleteTopic(r.ctx(), "orders"))
	calls.Wait()
}

func TestBadSettingsAreRefusedWithTheirCause(t *testing.T) {
	r := newRig(t, 1)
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
		if _, err := r.nodes[1].CreateTopic(r.ctx(), c.name, c.settings); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if topics := r.nodes[1].Topics(); len(topics) != 0 {
		t.Fatalf("created %v", topics)
	}
	r.create("t", 2, 1)
	_, err := r.nodes[1].AlterTopic(r.ctx(), "t", TopicSettings{Partitions: one})
	wantCode(t, err, apierr.InvalidRequest)
}
