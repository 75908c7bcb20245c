package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/consumer"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
)

// countGroupCallsToEtcd gives a broker's groups an etcd client of their own, and counts its calls.
func (tc *testCluster) countGroupCallsToEtcd(id int) *atomic.Int64 {
	calls, b := new(atomic.Int64), tc.nodes[id]
	count := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		calls.Add(1)
		return invoke(ctx, method, request, reply, conn, options...)
	}
	client, err := metastore.Connect(metastore.Options{Endpoints: []string{tc.etcd}, Prefix: "/millrace", Shortcut: count})
	must(tc.TB, err)
	tc.Cleanup(func() { must(tc.TB, client.Close()) })
	*b.consumerGroups = *consumer.NewService(group.New(group.Config{Client: client, Cache: b.cache}), client, b.topicClient, nil)
	return calls
}

// countPeerCalls counts the calls of a method that a broker receives from the others.
func (tc *testCluster) countPeerCalls(id int, method string) *atomic.Int64 {
	calls := new(atomic.Int64)
	tc.nodes[id].intercept.Store(new(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/"+method) {
			calls.Add(1)
		}
		next.ServeHTTP(w, r)
	}))
	return calls
}

func TestListsAndScrapesDoNotMakeACallForEachGroupOrTopic(t *testing.T) {
	tc := newTestCluster(t, 2)
	const topicCount, groupsPerTopic = 10, 13
	var topics []Topic
	var resets errgroup.Group
	for i := range topicCount {
		topic := tc.create(fmt.Sprint("t", i), 2, 1)
		tc.produce(1, topic, "a", "b")
		topics = append(topics, topic)
		for n := range groupsPerTopic {
			resets.Go(func() error {
				_, err := tc.nodes[1].ResetGroup(t.Context(), topic, fmt.Sprintf("g%02d", n), Reset{Offsets: map[int]int64{0: int64(n % 3)}})
				return err
			})
		}
	}
	must(t, resets.Wait())
	toEtcd, toLeader := tc.countGroupCallsToEtcd(1), tc.countPeerCalls(2, "bounds")
	wantCalls := func(what string, etcd, leader int64) {
		t.Helper()
		if e, l := toEtcd.Swap(0), toLeader.Swap(0); e != etcd || l != leader {
			t.Errorf("%s made %d calls to etcd and %d to the other leader, want %d and %d", what, e, l, etcd, leader)
		}
	}

	listed := 0
	for g, err := range tc.nodes[1].ListGroups(tc.ctx(), GroupQuery{Topics: topics}) {
		must(t, err)
		n := listed % groupsPerTopic
		oldest, known := g.OldestUnread()
		if g.Topic != topics[listed/groupsPerTopic].Name || g.Name != fmt.Sprintf("g%02d", n) || !known || *g.Lag() != int64(2-n%3) || (oldest == nil) != (n%3 == 2) {
			t.Fatalf("group %d of the list is %+v", listed, g)
		}
		listed++
	}
	wantCalls("the list", 4, 1) // One call lists the names, and each of the others reads up to 64 groups.

	registry, scraped := prometheus.NewRegistry(), 0
	registry.MustRegister(tc.nodes[1].Metrics(tc.ctx(), nil, topics))
	families, err := registry.Gather()
	must(t, err)
	for _, family := range families {
		if family.GetName() == "millrace_group_oldest_unread_age_seconds" {
			scraped = len(family.GetMetric())
		}
	}
	wantCalls("the scrape", 4, 0)
	if want := topicCount * groupsPerTopic; listed != want || scraped != want {
		t.Errorf("%d groups were listed and %d scraped, want %d", listed, scraped, want)
	}
}

func TestGroupShowsItsLastCommitAndItsOldestUnreadRecord(t *testing.T) {
	t.Parallel()
	tc := startTestCluster(t, 0, slog.NewTextHandler(t.Output(), nil))
	var clock atomic.Int64
	start := time.Now().UnixMilli()
	clock.Store(start)
	tc.add(1)
	tc.nodes[1].config.Machine.Now = func() time.Time { return time.UnixMilli(clock.Load()) }
	tc.start(1)
	gc := tc.withGroup(2, 1)
	// want takes milliseconds after start, or 0 for none.
	want := func(oldestUnread, lastCommit int64) {
		t.Helper()
		since := func(at *int64) int64 {
			if at == nil {
				return 0
			}
			return *at - start
		}
		g := gc.describe(1)
		if oldest, known := g.OldestUnread(); !known || since(oldest) != oldestUnread || since(g.LastCommit()) != lastCommit {
			t.Fatalf("got %d (known: %t) and %d, want %d and %d", since(oldest), known, since(g.LastCommit()), oldestUnread, lastCommit)
		}
	}

	clock.Store(start + 1)
	gc.produceTo(1, 1, "a")
	first := gc.poll(1, "w", "")
	clock.Store(start + 2)
	gc.produceTo(1, 0, "b")
	want(1, 0)
	clock.Store(start + 3)
	second := gc.poll(1, "w", first.Ack)
	want(2, 3)
	clock.Store(start + 4)
	gc.ack(1, second)
	want(0, 4)

	clock.Store(start + 5) // None of the following is a commit.
	gc.ack(1, second)
	gc.leave("w")
	gc.poll(1, "other", "")
	gc.rewind()
	want(1, 4)
	tc.restore(tc.export())
	gc.rewind()
	gc.poll(1, "w", "")
	want(1, 4)
}
