package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// waitTimeout is how long a test waits for something that should happen.
const waitTimeout = 30 * time.Second

// testCluster is a cluster of real brokers in this process, on a real etcd. In its methods, the
// parameter via is the id of the broker to call.
type testCluster struct {
	testing.TB
	log   slog.Handler
	etcd  string
	nodes map[int]*node
}

// node holds a broker together with the configuration and the proxies that are kept when it
// restarts.
type node struct {
	// Broker is nil while the broker is stopped.
	*Broker
	config Config
	server *http.Server
	// inbound carries the calls from other brokers, and toEtcd carries this broker's calls to
	// etcd.
	inbound, toEtcd *link
	// intercept, if set, receives every call from another broker, together with the real
	// handler.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request, http.Handler)]
}

// newTestCluster marks the test as parallel, and starts etcd and brokers 1 to n.
func newTestCluster(t *testing.T, n int) *testCluster {
	t.Helper()
	t.Parallel()
	return startTestCluster(t, n, slog.NewTextHandler(t.Output(), nil))
}

// startTestCluster starts etcd and brokers 1 to n. Benchmarks call it directly.
func startTestCluster(t testing.TB, n int, log slog.Handler) *testCluster {
	t.Helper()
	etcd, err := StartEtcd(t.Context(), t.TempDir(), "http://127.0.0.1:0", nil)
	must(t, err)
	t.Cleanup(func() { must(t, etcd.Close()) })
	tc := &testCluster{TB: t, log: log, etcd: etcd.Endpoints()[0], nodes: map[int]*node{}}
	for id := 1; id <= n; id++ {
		tc.add(id)
		tc.start(id)
	}
	return tc
}

func (tc *testCluster) add(id int) {
	n := &node{inbound: newLink(tc.TB, ""), toEtcd: newLink(tc.TB, strings.TrimPrefix(tc.etcd, "http://"))}
	n.config = Config{
		ID: id, DataDir: tc.TempDir(), Advertise: n.inbound.url(),
		Etcd:     EtcdConfig{Endpoints: []string{n.toEtcd.url()}},
		LeaseTTL: 3 * time.Second, MaxLag: 2 * time.Second,
		Logger: slog.New(tc.log).With("broker", id),
	}
	tc.nodes[id] = n
	tc.Cleanup(func() { n.close(tc.TB) })
}

func (tc *testCluster) start(ids ...int) {
	tc.Helper()
	for _, id := range ids {
		n, listener := tc.nodes[id], listen(tc.TB)
		n.inbound.point(listener.Addr().String())
		n.inbound.heal()
		n.toEtcd.heal()
		broker, err := Start(tc.Context(), n.config)
		must(tc.TB, err)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if intercept := n.intercept.Load(); intercept != nil {
				(*intercept)(w, req, broker.PeerHandler())
				return
			}
			broker.PeerHandler().ServeHTTP(w, req)
		})}
		go func() { _ = server.Serve(listener) }()
		n.Broker, n.server = broker, server
	}
}

func (n *node) close(t testing.TB) {
	if n.Broker != nil {
		n.inbound.cut()
		must(t, n.server.Close())
		must(t, n.Close())
		n.Broker = nil
	}
}

// stop shuts brokers down as SIGTERM does.
func (tc *testCluster) stop(ids ...int) {
	tc.Helper()
	for _, id := range ids {
		must(tc.TB, tc.nodes[id].HandOver(tc.ctx()))
		tc.nodes[id].close(tc.TB)
	}
}

// kill stops brokers as a crash would. They notify nobody, and their etcd leases are left to
// expire.
func (tc *testCluster) kill(ids ...int) {
	for _, id := range ids {
		tc.nodes[id].toEtcd.cut()
		tc.nodes[id].inbound.cut()
	}
	for _, id := range ids {
		tc.nodes[id].close(tc.TB)
	}
}

func (tc *testCluster) ctx() context.Context { return tc.ctxWithTimeout(waitTimeout) }

func (tc *testCluster) ctxWithTimeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tc.Context(), d)
	tc.Cleanup(cancel)
	return ctx
}

func (tc *testCluster) eventually(what string, ok func() bool) {
	tc.Helper()
	for deadline := time.Now().Add(waitTimeout); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tc.Fatalf("gave up waiting until %s", what)
		}
	}
}

// create creates a topic through the running broker with the lowest id. On a new cluster,
// partition 0 is led by broker 1.
func (tc *testCluster) create(name string, partitions, replicas int) Topic {
	tc.Helper()
	topic, err := tc.nodes[tc.running()[0]].CreateTopic(tc.ctx(), name, TopicSettings{Partitions: &partitions, Replicas: &replicas})
	must(tc.TB, err)
	return topic
}

func (tc *testCluster) running() (ids []int) {
	for id, n := range tc.nodes {
		if n.Broker != nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// state returns the metadata of partition 0, as a broker sees it.
func (tc *testCluster) state(via int, t Topic) meta.Partition {
	view := tc.nodes[via].cache.View()
	p := view.Partition(meta.PartitionKey{TopicID: t.ID})
	p.Leader = view.Leader(p)
	return p
}

// awaitSeen waits until every running broker sees the given broker as available.
func (tc *testCluster) awaitSeen(id int) {
	tc.Helper()
	for _, via := range tc.running() {
		tc.eventually(fmt.Sprint("broker ", via, " sees broker ", id), func() bool { return tc.nodes[via].cache.View().Live[id].Available() })
	}
}

func (tc *testCluster) awaitISR(via int, t Topic, isr ...int) {
	tc.Helper()
	tc.eventually(fmt.Sprint("the in-sync set is ", isr), func() bool { return slices.Equal(tc.state(via, t).ISR, isr) })
}

func (tc *testCluster) awaitInSync() {
	tc.Helper()
	for _, id := range tc.running() {
		tc.eventually(fmt.Sprint("broker ", id, " is in sync"), func() bool { return tc.nodes[id].Ready(true) == nil })
	}
}

func (tc *testCluster) folder(id int, t Topic) string {
	return filepath.Join(tc.nodes[id].config.DataDir, t.Name+"-0")
}

func partitionBatch(partition int, key string, values ...string) Share {
	var builder store.Builder
	for _, value := range values {
		builder.Add(&store.Record{Value: []byte(strconv.Quote(value))})
	}
	return Share{Partition: partition, Batch: builder.Finish(key), ExpectedOffset: store.AnyOffset}
}

// tryProduce produces one batch to partition 0, with an idempotency key unless key is empty,
// and returns the outcome.
func (tc *testCluster) tryProduce(via int, t Topic, key string, values ...string) Outcome {
	return tc.nodes[via].Produce(tc.ctx(), t, []Share{partitionBatch(0, key, values...)})[0]
}

func (tc *testCluster) produce(via int, t Topic, values ...string) {
	tc.Helper()
	must(tc.TB, tc.tryProduce(via, t, "", values...).Err)
}

func values(batches []byte) (all []string) {
	for batch := range store.Batches(batches) {
		for record := range batch.Records() {
			all = append(all, strings.Trim(string(record.Value), `"`))
		}
	}
	return all
}

func query(partition int, offset int64) ReadQuery {
	return ReadQuery{Position: Position{Partition: partition, Offset: offset}, MaxBytes: 1 << 20, Window: store.AllTime}
}

// readAll returns a partition's committed values.
func (tc *testCluster) readAll(via int, t Topic, partition int) (all []string) {
	tc.Helper()
	bounds := tc.nodes[via].Bounds(tc.ctx(), t, []int{partition})[0]
	must(tc.TB, bounds.Err)
	for offset := bounds.Start; offset < bounds.End; {
		chunk, err := tc.nodes[via].Read(tc.ctx(), t, query(partition, offset), nil)
		must(tc.TB, err)
		all, offset = append(all, values(chunk.Batches)...), chunk.Next
	}
	return all
}

func (tc *testCluster) wantRecords(via int, t Topic, want ...string) {
	tc.Helper()
	if got := tc.readAll(via, t, 0); !slices.Equal(got, want) {
		tc.Fatalf("broker %d reads %q, want %q", via, got, want)
	}
}

// awaitOnDisk waits until a broker's files for partition 0 hold exactly these values.
func (tc *testCluster) awaitOnDisk(id int, t Topic, want ...string) {
	tc.Helper()
	tc.eventually(fmt.Sprintf("broker %d has %d values on disk", id, len(want)), func() bool {
		var got []string
		findings, err := store.Inspect(tc.folder(id, t), func(_ string, _ int64, b store.Batch) error {
			got = append(got, values(b)...)
			return nil
		})
		return err == nil && len(findings) == 0 && slices.Equal(got, want)
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t testing.TB, err error, code apierr.Code) {
	t.Helper()
	if !apierr.Is(err, code) {
		t.Fatalf("got %#v, want %s", apierr.From(err), code)
	}
}

// skipIfShort skips a slow test under -short, such as one that waits for an etcd lease to expire.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow test; run without -short")
	}
}
