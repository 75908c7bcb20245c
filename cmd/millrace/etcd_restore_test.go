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

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

const outdatedCause = "etcd holds older metadata"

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

// startRestoreTrial takes the snapshot while the topic orders has a small retention. It then lifts
// the retention, writes 1,000 records, creates the topic later, and changes the leader of orders.
func startRestoreTrial(t *testing.T) *restoreTrial {
	dir := t.TempDir()
	r := &restoreTrial{
		Cluster: startCluster(t, testbed.Options{Brokers: 3, Dir: dir}), t: t, ctx: within(t, testTimeout),
		etcdDir: filepath.Join(dir, "etcd"), snapshotFile: filepath.Join(dir, "snapshot.db"),
	}
	shell := newShell(t, "MILLRACE_URL="+r.Broker(2).URL)
	runBlock(t, shell, "millrace topic create orders --partitions 1 --replicas 3 --segment-bytes 4096 --retention-bytes 4096")
	_, err := snapshot.NewV3(zap.NewNop()).Save(r.ctx, r.etcdConfig(), r.snapshotFile)
	must(t, err)
	runBlock(t, shell, `
		millrace topic alter orders --retention-bytes 0
		seq -f '"%050g"' 1000 | millrace produce orders --batch-records 100
		millrace topic create later --partitions 1 --replicas 3
		echo 12345 | millrace produce later`)
	must(t, r.Broker(1).Stop(r.ctx))
	must(t, r.Broker(1).Start())
	must(t, r.AwaitInSync(r.ctx))
	r.segments, err = filepath.Glob(filepath.Join(dir, "broker*", "*", "*.log"))
	// With fewer segments on each broker, the old retention might have nothing to delete.
	if err != nil || len(r.segments) < 3*5 {
		t.Fatalf("the brokers have the segments %q (%v)", r.segments, err)
	}
	return r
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
	for _, path := range []string{"/healthz", "/v1/cluster", "/v1/topics", "/v1/topics/orders/records"} {
		wantText(r.t, r.get(b, path), outdatedCause)
	}
	wantText(r.t, r.get(b, "/metrics"), "\nmillrace_metadata_outdated 1\n")
	awaitOutput(ctx, r.t, b.Process, "level=ERROR.*("+outdatedCause+")")
	return nil
}

func (r *restoreTrial) recoverWithNewerData() {
	r.Etcd.Kill()
	must(r.t, os.RemoveAll(r.etcdDir))
	must(r.t, os.Rename(r.etcdDir+".newer", r.etcdDir))
	must(r.t, r.Etcd.Start())
	r.eachBroker((*testbed.Broker).Start)
	must(r.t, r.AwaitInSync(r.ctx))
	if records := readTopic(r.ctx, r.t, connect(r.t, r.URLs()...), "later"); len(records) != 1 {
		r.t.Errorf("the topic later has %d records", len(records))
	}
}

func (r *restoreTrial) recoverWithImport() {
	steps := manual.CodeBlocksUnder(r.t, backupPage, "If etcd was restored from a snapshot", 2)
	shell := newShell(r.t, "MILLRACE_ETCD="+r.EtcdURL)
	runBlock(r.t, shell, steps[0])
	r.Etcd.Kill()
	must(r.t, os.RemoveAll(r.etcdDir))
	must(r.t, r.Etcd.Start())
	awaitBlock(r.t, shell, steps[1])
	r.eachBroker((*testbed.Broker).Start)
	must(r.t, r.AwaitInSync(r.ctx))
	wantText(r.t, runBlock(r.t, shell, `millrace log dump "$DATA"/aside/later*`, "DATA="+r.Broker(1).DataDir), "value 12345")
}

func TestBrokersNoticeARestoredEtcdAndDeleteNothing(t *testing.T) {
	manual.SkipIfShort(t, "restores etcd under several clusters")
	manual.SkipUnlessInstalled(t, "seq")
	for name, c := range map[string]struct {
		restart, passRevision, useImport bool
		bump                             uint64
	}{
		"brokers restart":                  {restart: true, useImport: true},
		"brokers restart, revision bumped": {restart: true, bump: 1_000_000},
		"brokers run":                      {},
		"brokers run, revision passed":     {passRevision: true},
		"brokers run, revision bumped":     {bump: 1_000_000, useImport: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRestoreTrial(t)
			switch {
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

			if c.useImport {
				r.recoverWithImport()
			} else {
				r.recoverWithNewerData()
			}
			api := connect(t, r.URLs()...)
			runBlock(t, newShell(t, "MILLRACE_URL="+r.Broker(1).URL), "echo 1001 | millrace produce orders")
			if records := readTopic(r.ctx, t, api, "orders"); len(records) != 1001 {
				t.Errorf("orders has %d records after the recovery, want 1001", len(records))
			}
			if topic, err := api.Topic(r.ctx, "orders"); err != nil || topic.RetentionBytes != 0 {
				t.Errorf("got %+v, %v, want no limit on the size", topic, err)
			}
		})
	}
}
