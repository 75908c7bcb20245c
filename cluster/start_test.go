package cluster

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

func TestEmbeddedEtcdKeepsTopicsUnderALongPath(t *testing.T) {
	t.Parallel()
	config := Config{DataDir: filepath.Join(t.TempDir(), strings.Repeat("long", 50)), Advertise: "http://127.0.0.1:1"}
	for run := range int64(2) {
		b, err := Start(t.Context(), config)
		must(t, err)
		if run == 0 {
			_, err = b.CreateTopic(t.Context(), "orders", TopicSettings{})
			must(t, err)
		}
		topic, err := b.Topic("orders")
		must(t, err)
		if outcome := b.Produce(t.Context(), topic, []Share{partitionBatch(0, "", "a")})[0]; outcome != (Outcome{FirstOffset: run, Count: 1}) {
			t.Fatalf("run %d: %+v", run, outcome)
		}
		must(t, b.Close())
	}
}

func TestDataFolderRefusesAConfigurationThatDoesNotMatch(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	tc.stop(1)
	stranger, err := Start(tc.ctx(), Config{DataDir: t.TempDir(), Advertise: "http://127.0.0.1:1", Etcd: EtcdConfig{Endpoints: []string{tc.etcd}, Prefix: "/stranger"}})
	must(t, err)
	must(t, stranger.Close())

	for want, change := range map[string]func(*Config){
		"belongs to broker 1, not 5": func(c *Config) { c.ID = 5 },
		"start with --etcd":          func(c *Config) { c.Etcd = EtcdConfig{} },
		"holds no cluster":           func(c *Config) { c.Etcd.Prefix = "/empty" },
		"but etcd holds cluster":     func(c *Config) { c.Etcd.Prefix = "/stranger" },
		"another process":            func(c *Config) { *c = tc.nodes[2].config },
		"id 2 is in use":             func(c *Config) { c.ID, c.DataDir, c.LeaseTTL = 2, t.TempDir(), 1 },
		"only on a loopback URL":     func(c *Config) { c.DataDir, c.Etcd = t.TempDir(), EtcdConfig{Listen: "http://0.0.0.0:0"} },
	} {
		config := tc.nodes[1].config
		change(&config)
		if _, err := Start(tc.ctx(), config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	tc.start(1)
	tc.wantRecords(2, topic, "a")
}

func TestFolderThatTheMetadataDoesNotKnowIsSetAsideWhole(t *testing.T) {
	tc := newTestCluster(t, 1)
	tc.stop(1)
	path := tc.nodes[1].config.DataDir
	dir, err := store.OpenDir(path, store.Options{})
	must(t, err)
	log, err := dir.Open(store.PartitionID{Topic: "orders", TopicID: "0123456789abcdef"}, store.Policy{})
	must(t, err)
	_, err = log.Append(partitionBatch(0, "", "precious").Batch, 1, store.AnyOffset)
	must(t, err)
	must(t, dir.Close())

	tc.start(1)
	tc.wantRecords(1, tc.create("orders", 1, 1))
	kept := false
	must(t, filepath.WalkDir(path, func(file string, _ os.DirEntry, err error) error {
		data, _ := os.ReadFile(file)
		kept = kept || strings.Contains(string(data), "precious")
		return err
	}))
	if !kept {
		t.Fatal("the unknown folder's record is gone")
	}
}

func TestStartOutlastsAnEtcdOutageThatBeginsHalfway(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.stop(1)
	n := tc.nodes[1]
	must(t, os.RemoveAll(tc.folder(1, topic)))
	var outage sync.Once
	waited := false
	n.config.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if text := a.Value.String(); strings.Contains(text, "leaves the in-sync set") {
			outage.Do(n.toEtcd.cut)
		} else if text == "waiting for etcd" {
			waited = true
			n.toEtcd.heal()
		}
		return a
	}}))
	tc.start(1)
	if !waited {
		t.Fatal("the outage was never met")
	}
}

func TestIDIsNotReportedInUseWhileEtcdIsUnreachable(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	n := tc.nodes[1]
	successor := member.New(member.Config{ID: 1, TTL: time.Millisecond, Broker: meta.Broker{FolderID: "new"}, Client: n.client, Cache: n.cache})
	n.toEtcd.cut()
	_, err := successor.EndPreviousRegistration(tc.ctx())
	wantCode(t, err, apierr.MetadataUnavailable)
}

func TestRegisteringCanBeRepeatedAfterALostReply(t *testing.T) {
	tc := newTestCluster(t, 1)
	n := tc.nodes[1]
	m := member.New(member.Config{ID: 2, TTL: time.Minute, Full: func() bool { return false }, Client: n.client, Cache: n.cache})
	must(t, m.Register(tc.ctx()))
	must(t, m.Register(tc.ctx()))
	if live := n.cache.View().Live[2].Registration; live != m.Registration() {
		t.Fatalf("etcd has the registration %d, want %d", live, m.Registration())
	}
}
