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

// patience is how long a test waits for something that should happen.
const patience = 30 * time.Second

// rig is a cluster of real brokers in this process, on a real etcd.
type rig struct {
	testing.TB
	log   slog.Handler
	etcd  string
	nodes map[int]*node
}

// node is one broker's place, which outlives its processes.
type node struct {
	*Broker // nil while it is down
	config  Config
	server  *http.Server
	// inbound carries other brokers' calls, and toEtcd the broker's own.
	inbound, toEtcd *link
	// intercept, if set, stands in front of the peer handler.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request, http.Handler)]
}

// newRig starts brokers 1 to n.
func newRig(t *testing.T, n int) *rig {
	t.Helper()
	t.Parallel()
	return startRig(t, n, slog.NewTextHandler(t.Output(), nil))
}

// startRig is newRig for benchmarks too.
func startRig(t testing.TB, n int, log slog.Handler) *rig {
	t.Helper()
	etcd, err := StartEtcd(t.Context(), t.TempDir(), "http://127.0.0.1:0", nil)
	must(t, err)
	t.Cleanup(func() { must(t, etcd.Close()) })
	r := &rig{TB: t, log: log, etcd: etcd.Endpoints()[0], nodes: map[int]*node{}}
	for id := 1; id <= n; id++ {
		r.add(id)
		r.start(id)
	}
	return r
}

func (r *rig) add(id int) {
	n := &node{inbound: newLink(r.TB, ""), toEtcd: newLink(r.TB, strings.TrimPrefix(r.etcd, "http://"))}
	n.config = Config{
		ID: id, DataDir: r.TempDir(), Advertise: n.inbound.url(),
		Etcd:     EtcdConfig{Endpoints: []string{n.toEtcd.url()}},
		LeaseTTL: 3 * time.Second, MaxLag: 2 * time.Second,
		Logger: slog.New(r.log).With("broker", id),
	}
	r.nodes[id] = n
	r.Cleanup(func() { n.close(r.TB) })
}

func (r *rig) start(ids ...int) {
	r.Helper()
	for _, id := range ids {
		n, listener := r.nodes[id], listen(r.TB)
		n.inbound.point(listener.Addr().String())
		n.inbound.heal()
		n.toEtcd.heal()
		broker, err := Start(r.Context(), n.config)
		must(r.TB, err)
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
func (r *rig) stop(ids ...int) {
	r.Helper()
	for _, id := range ids {
		must(r.TB, r.nodes[id].HandOver(r.ctx()))
		r.nodes[id].close(r.TB)
	}
}

// kill ends brokers without a word to anyone, leaving their leases to run out.
func (r *rig) kill(ids ...int) {
	for _, id := range ids {
		r.nodes[id].toEtcd.cut()
		r.nodes[id].inbound.cut()
	}
	for _, id := range ids {
		r.nodes[id].close(r.TB)
	}
}

func (r *rig) ctx() context.Context { return r.within(patience) }

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) eventually(what string, ok func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// create makes a topic through the lowest broker that is up. On a new cluster,
// partition 0 is led by broker 1.
func (r *rig) create(name string, partitions, replicas int) Topic {
	r.Helper()
	topic, err := r.nodes[r.up()[0]].CreateTopic(r.ctx(), name, TopicSettings{Partitions: &partitions, Replicas: &replicas})
	must(r.TB, err)
	return topic
}

func (r *rig) up() (ids []int) {
	for id, n := range r.nodes {
		if n.Broker != nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// state is partition 0's record, as a broker sees it.
func (r *rig) state(via int, t Topic) meta.Partition {
	view := r.nodes[via].cache.View()
	p := view.Partition(meta.PartitionKey{TopicID: t.ID})
	p.Leader = view.Leader(p)
	return p
}

// awaitSeen waits until every broker that is up knows that this one is.
func (r *rig) awaitSeen(id int) {
	r.Helper()
	for _, via := range r.up() {
		r.eventually(fmt.Sprint("broker ", via, " sees broker ", id), func() bool { return r.nodes[via].cache.View().Live[id].Available() })
	}
}

func (r *rig) awaitISR(via int, t Topic, isr ...int) {
	r.Helper()
	r.eventually(fmt.Sprint("the in-sync set is ", isr), func() bool { return slices.Equal(r.state(via, t).ISR, isr) })
}

func (r *rig) awaitInSync() {
	r.Helper()
	for _, id := range r.up() {
		r.eventually(fmt.Sprint("broker ", id, " is in sync"), func() bool { return r.nodes[id].Ready(true) == nil })
	}
}

func (r *rig) folder(id int, t Topic) string {
	return filepath.Join(r.nodes[id].config.DataDir, t.Name+"-0")
}

func share(partition int, key string, values ...string) Share {
	var builder store.Builder
	for _, value := range values {
		builder.Add(&store.Record{Value: []byte(strconv.Quote(value))})
	}
	return Share{Partition: partition, Batch: builder.Finish(key), ExpectedOffset: store.AnyOffset}
}

// try produces one batch to partition 0.
func (r *rig) try(via int, t Topic, key string, values ...string) Outcome {
	return r.nodes[via].Produce(r.ctx(), t, []Share{share(0, key, values...)})[0]
}

func (r *rig) produce(via int, t Topic, values ...string) {
	r.Helper()
	must(r.TB, r.try(via, t, "", values...).Err)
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
func (r *rig) readAll(via int, t Topic, partition int) (all []string) {
	r.Helper()
	bounds := r.nodes[via].Bounds(r.ctx(), t, []int{partition})[0]
	must(r.TB, bounds.Err)
	for offset := bounds.Start; offset < bounds.End; {
		chunk, err := r.nodes[via].Read(r.ctx(), t, query(partition, offset), nil)
		must(r.TB, err)
		all, offset = append(all, values(chunk.Batches)...), chunk.Next
	}
	return all
}

func (r *rig) expect(via int, t Topic, want ...string) {
	r.Helper()
	if got := r.readAll(via, t, 0); !slices.Equal(got, want) {
		r.Fatalf("broker %d reads %q, want %q", via, got, want)
	}
}

// awaitOnDisk waits until a broker's files for partition 0 hold just these values.
func (r *rig) awaitOnDisk(id int, t Topic, want ...string) {
	r.Helper()
	r.eventually(fmt.Sprintf("broker %d has %d values on disk", id, len(want)), func() bool {
		var got []string
		findings, err := store.Inspect(r.folder(id, t), func(_ string, _ int64, b store.Batch) error {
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
