package main_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

const (
	outdatedCause   = "etcd holds older metadata"
	recoveryCommand = "millrace cluster recover"
)

// restoreTrial is a cluster of three brokers that has moved on since a snapshot of its etcd.
type restoreTrial struct {
	*testbed.Cluster
	t   *testing.T
	ctx context.Context
	// etcdDir is etcd's data folder, and snapshotFile is the snapshot.
	etcdDir, snapshotFile string
	// segments are the paths of all segment files before the restore.
	segments []string
}

// startRestoreTrial takes the snapshot while the topic orders has a small retention. It then raises
// the retention, writes 990 records, adds a partition, creates and deletes topics and a queue, and
// changes the leader of orders.
func startRestoreTrial(t *testing.T) *restoreTrial {
	dir := t.TempDir()
	r := &restoreTrial{
		Cluster: startCluster(t, testbed.Options{Brokers: 3, Dir: dir}), t: t, ctx: within(t, testTimeout),
		etcdDir: filepath.Join(dir, "etcd"), snapshotFile: filepath.Join(dir, "snapshot.db"),
	}
	shell := newShell(t, "MILLRACE_URL="+r.Broker(2).URL)
	runBlock(t, shell, `
		millrace topic create orders --partitions 1 --replicas 3 --segment-bytes 4096 --retention-bytes 4096
		seq 10 | millrace produce orders
		millrace consume orders --group billing
		millrace topic create deleted --partitions 1 --replicas 3
		millrace topic create again --partitions 1 --replicas 3
		echo '"old"' | millrace produce again`)
	_, err := snapshot.NewV3(zap.NewNop()).Save(r.ctx, r.etcdConfig(), r.snapshotFile)
	must(t, err)
	runBlock(t, shell, `
		millrace topic alter orders --retention-bytes 1073741824
		seq -f '"%050g"' 990 | millrace produce orders --batch-records 100
		millrace topic alter orders --partitions 2
		millrace topic delete deleted
		millrace topic delete again
		millrace topic create again --partitions 1 --replicas 3
		echo '"new"' | millrace produce again
		millrace topic create later --partitions 1 --replicas 3
		seq 2 | millrace produce later
		millrace queue create later mail --max-attempts 7`)
	r.wantJob(0)
	must(t, r.Broker(1).Stop(r.ctx))
	must(t, r.Broker(1).Start())
	must(t, r.AwaitInSync(r.ctx))
	runBlock(t, shell, "echo 1001 | millrace produce orders --partition 0; echo 1002 | millrace produce orders --partition 1")
	r.segments, err = filepath.Glob(filepath.Join(dir, "broker*", "*", "*.log"))
	// With fewer segments on each broker, the old retention might have nothing to delete.
	if err != nil || len(r.segments) < 3*5 {
		t.Fatalf("the brokers have the segments %q (%v)", r.segments, err)
	}
	return r
}

// wantJob receives and acknowledges one record of the queue mail, which must have the offset.
func (r *restoreTrial) wantJob(offset int64) {
	r.t.Helper()
	api := connect(r.t, r.URLs()...)
	reply, err := api.Receive(r.ctx, "later", "mail", openapi.ReceiveRequest{Limit: new(1), Wait: "30s"})
	if err != nil || len(reply.Records) != 1 || reply.Records[0].Offset != offset {
		r.t.Fatalf("the queue gives %+v, %v, want offset %d", reply, err, offset)
	}
	must(r.t, api.AckReceipts(r.ctx, "later", "mail", reply.Records[0].Receipt))
}

func (r *restoreTrial) etcdConfig() clientv3.Config {
	return clientv3.Config{Endpoints: []string{r.EtcdURL}, Logger: zap.NewNop()}
}

func (r *restoreTrial) eachBroker(do func(*testbed.Broker) error) {
	for _, b := range r.Brokers {
		must(r.t, do(b))
	}
}

func (r *restoreTrial) stopBrokers() {
	r.eachBroker(func(b *testbed.Broker) error { return b.Stop(r.ctx) })
}

// restoreEtcd does what "etcdutl snapshot restore" does, and keeps the newer data beside the result.
func (r *restoreTrial) restoreEtcd(bump uint64) {
	const peerURL = "http://127.0.0.1:1" // A single member never dials its own peer URL.
	r.Etcd.Kill()
	must(r.t, os.Rename(r.etcdDir, r.etcdDir+".newer"))
	must(r.t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: r.snapshotFile, OutputDataDir: r.etcdDir, RevisionBump: bump, MarkCompacted: bump > 0,
		Name: "default", PeerURLs: []string{peerURL}, InitialCluster: "default=" + peerURL, InitialClusterToken: "etcd-cluster",
	}))
	must(r.t, r.Etcd.Start())
}

func (r *restoreTrial) emptyEtcd() {
	r.Etcd.Kill()
	must(r.t, os.RemoveAll(r.etcdDir))
	must(r.t, r.Etcd.Start())
}

// passOldRevision writes the old settings of orders back to etcd until its revision is far beyond
// any that the brokers have seen. A watch that simply resumed would deliver those settings.
func (r *restoreTrial) passOldRevision() {
	etcd, err := clientv3.New(r.etcdConfig())
	must(r.t, err)
	defer func() { must(r.t, etcd.Close()) }()
	const key = "/millrace/state/topics/orders"
	old, err := etcd.Get(r.ctx, key)
	must(r.t, err)
	for range 200 {
		_, err := etcd.Put(r.ctx, key, string(old.Kvs[0].Value))
		must(r.t, err)
	}
}

// get returns the status and the body of a reply, or the text of the error.
func (r *restoreTrial) get(b *testbed.Broker, path string) string {
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, b.URL+path, nil)
	must(r.t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must(r.t, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func (r *restoreTrial) wantEverySegment() {
	r.t.Helper()
	for _, path := range r.segments {
		if _, err := os.Stat(path); err != nil {
			r.t.Fatalf("acknowledged records are gone after the restore: %v", err)
		}
	}
}

// wantReported waits until the broker is not ready, and checks each place that gives the cause.
func (r *restoreTrial) wantReported(b *testbed.Broker) error {
	ctx, cancel := context.WithTimeout(r.ctx, 30*time.Second)
	defer cancel()
	err := testbed.PollUntilOK(ctx, func() error {
		r.wantEverySegment()
		if reply := r.get(b, "/readyz"); !strings.HasPrefix(reply, "503") || !strings.Contains(reply, outdatedCause) {
			return fmt.Errorf("/readyz of broker %d answers %s", b.ID, reply)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, path := range []string{"/readyz", "/healthz", "/v1/cluster", "/v1/topics", "/v1/topics/orders/records"} {
		wantText(r.t, r.get(b, path), outdatedCause)
		wantText(r.t, r.get(b, path), recoveryCommand)
	}
	wantText(r.t, r.get(b, "/metrics"), "\nmillrace_metadata_outdated 1\n")
	awaitOutput(ctx, r.t, b.Process, "level=ERROR.*("+outdatedCause+").*"+recoveryCommand)
	return nil
}

func (r *restoreTrial) putNewerDataBack() {
	r.Etcd.Kill()
	must(r.t, os.RemoveAll(r.etcdDir))
	must(r.t, os.Rename(r.etcdDir+".newer", r.etcdDir))
	must(r.t, r.Etcd.Start())
}

func (r *restoreTrial) runDocumentedRecovery() {
	steps := manual.CodeBlocksUnder(r.t, recoveryPage, "Recovering", 2)
	shell := newShell(r.t, "MILLRACE_ETCD="+r.EtcdURL, "DATA="+r.Broker(3).DataDir)
	report, err := shell.Run(r.ctx, steps[0])
	if err == nil || !strings.Contains(report, "topics: 3") || !strings.Contains(report, "Group offsets that etcd no longer has") {
		r.t.Fatalf("the report ends with %v:\n%s", err, report)
	}
	runBlock(r.t, shell, steps[1])
}

// wantEverything checks all that startRestoreTrial did, and that the cluster takes writes. The group
// must go on from the offset committed.
func (r *restoreTrial) wantEverything(committed int) {
	t, api, shell := r.t, connect(r.t, r.URLs()...), newShell(r.t, "MILLRACE_URL="+r.Broker(1).URL)
	runBlock(t, shell, "echo 1003 | millrace produce orders")
	topics, err := api.Topics(r.ctx)
	must(t, err)
	got := map[string]string{}
	for _, topic := range topics {
		got[topic.Name] = fmt.Sprintf("%d partitions, %d records, limit %d", topic.Partitions, len(readTopic(r.ctx, t, api, topic.Name)), topic.RetentionBytes)
	}
	if diff := cmp.Diff(map[string]string{
		"orders": "2 partitions, 1003 records, limit 1073741824", "again": "1 partitions, 1 records, limit 0", "later": "1 partitions, 2 records, limit 0",
	}, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	wantText(t, runBlock(t, shell, "millrace consume again"), `"new"`)
	if n := strings.Count(runBlock(t, shell, "millrace consume orders --group billing"), "\n"); n != 1003-committed {
		t.Errorf("the group goes on with %d records, want %d", n, 1003-committed)
	}
	wantText(t, runBlock(t, shell, "millrace queue describe later mail --json"), `"max_attempts":7`)
	r.wantJob(1)
}

func TestBrokersNoticeARestoredOrLostEtcdAndRecoverEverything(t *testing.T) {
	manual.SkipIfShort(t, "restores etcd under several clusters")
	manual.SkipUnlessInstalled(t, "seq")
	for name, c := range map[string]struct {
		restart, passRevision, lost, newerDataExists bool
		bump                                         uint64
	}{
		"brokers restart":                  {restart: true},
		"brokers restart, revision bumped": {restart: true, bump: 1_000_000},
		"brokers run":                      {},
		"brokers run, revision passed":     {passRevision: true},
		"brokers run, revision bumped":     {bump: 1_000_000},
		"the newer data is put back":       {restart: true, newerDataExists: true},
		"etcd is lost":                     {lost: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, committed := startRestoreTrial(t), 10
			switch {
			case c.lost:
				r.emptyEtcd()
				committed = 0
			case c.restart:
				r.stopBrokers()
				r.restoreEtcd(c.bump)
				r.eachBroker((*testbed.Broker).Start)
			case c.passRevision:
				r.eachBroker(func(b *testbed.Broker) error { return b.Signal(syscall.SIGSTOP) })
				r.restoreEtcd(c.bump)
				r.passOldRevision()
				r.eachBroker(func(b *testbed.Broker) error { return b.Signal(syscall.SIGCONT) })
			default:
				r.restoreEtcd(c.bump)
			}
			r.eachBroker(r.wantReported)
			r.stopBrokers()
			r.wantEverySegment()

			if c.newerDataExists {
				r.putNewerDataBack()
			} else {
				r.runDocumentedRecovery()
			}
			r.eachBroker((*testbed.Broker).Start)
			must(t, r.AwaitInSync(r.ctx))
			r.wantEverySegment()
			r.wantEverything(committed)
		})
	}
}
