package main_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var makeFormats = flag.String("make-formats", "", "name of a new sample of stored formats to write under testdata/formats")

func TestMakeFormatsSample(t *testing.T) {
	if *makeFormats == "" {
		t.Skip("needs -make-formats")
	}
	out := filepath.Join(samplesDir, *makeFormats)
	if _, err := os.Stat(out); err == nil {
		t.Fatalf("%s exists, and a released sample never changes; give a new name", out)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	etcdURL := "http://" + listener.Addr().String()
	must(t, listener.Close())

	ctx, shell := within(t, testTimeout), newShell(t)
	first := startCluster(t, testbed.Options{Brokers: 1, Flags: []string{"--etcd-listen", etcdURL, "--push-allow", "127.0.0.1"}}).Broker(1)
	shell.Env = append(shell.Env, "MILLRACE_URL="+first.URL, "DATA="+first.DataDir)
	api := connect(t, first.URL)
	runBlock(t, shell, `
		millrace topic create orders --partitions 2 --segment-bytes 4096 --retention forever
		millrace topic create audit --retention forever --max-record-bytes 4096
		millrace topic create doomed`)
	_, err = api.Produce(ctx, "audit", keyedRecords, client.ProduceOptions{IdempotencyKey: sampleKey})
	must(t, err)
	runBlock(t, shell, `
		seq 100 499 | sed 's/.*/{"id":&,"at":1700000&000,"note":"order number &"}/' |
			millrace produce orders --key-field id --timestamp-field at --batch-records 40
		millrace group reset orders billing --offsets 0:10,1:20
		millrace topic create scheduled --retention forever
		echo '"after a delay"' | millrace produce scheduled --delay 1h
		echo '"at a time"' | millrace produce scheduled --deliver-at "$SOON"`, "SOON="+time.Now().Add(time.Hour).Format(time.RFC3339))

	s := sample{Secret: strings.TrimSpace(runBlock(t, shell, "millrace token create --tokens tokens.json --name keeper --allow 'admin:*'"))}
	runBlock(t, shell, "millrace token create --tokens tokens.json --name shipper --allow 'write:logs-*' --allow consume:orders")
	page, err := api.FetchTopic(ctx, "orders", client.Query{Limit: sampleCursorAt})
	must(t, err)
	s.Cursor, s.Receipt = page.NextCursor, addSampleQueue(t, api)
	s.Sources, s.Push = addSampleSources(t, api, first.DataDir), addSamplePushQueue(t, api)
	s.Table = addSampleTable(t, api)
	addSampleCompressedTopic(t, api)
	for range 2 { // one commit, and one left open
		reply, err := api.Poll(ctx, "orders", "billing", openapi.PollRequest{Member: "worker", Ack: s.Ack, Limit: new(sampleAckCovers)})
		must(t, err)
		s.Ack = reply.Ack
	}

	// A second broker hangs, and so leaves a move and a deletion under way.
	second := startBlock(t, shell, "millrace serve --id 2 --data second --listen 127.0.0.1:0 --lease-ttl 15s --etcd "+etcdURL)
	awaitOutput(ctx, t, second, "msg=serving")
	must(t, second.Signal(syscall.SIGSTOP))
	runBlock(t, shell, "millrace topic delete doomed & millrace topic alter orders --replicas 2 --min-in-sync 1 --no-wait; wait $!")
	second.Kill()
	must(t, testbed.PollUntilOK(ctx, func() error {
		if status, err := api.Cluster(ctx); err != nil || status.Brokers[1].Alive {
			return fmt.Errorf("broker 2 is still registered: %w", err)
		}
		return nil
	}))
	status, err := api.Cluster(ctx)
	must(t, err)
	s.Holdings, s.FeatureLevel = readContents(t, api), status.FeatureLevel

	must(t, first.Stop(ctx))
	keys := readEmbeddedKeys(t, first.DataDir)

	runBlock(t, shell, `
		millrace metadata export metadata.json --data "$DATA"
		tar -C "$DATA" --owner 0 --group 0 -czf data.tar.gz .
		rm -r second`)
	keysText, err := json.MarshalIndent(keys, "", "\t")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(shell.Dir, "etcd-keys.json"), append(keysText, '\n'), 0o644))
	sampleText, err := json.Marshal(s)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(shell.Dir, "sample.json"), append(sampleText, '\n'), 0o644))
	must(t, os.CopyFS(out, os.DirFS(shell.Dir)))
}

// readEmbeddedKeys returns the keys without a lease from the embedded etcd of a
// stopped broker. Keys read while the broker runs could be older than its data
// folder, and a broker refuses to serve from such keys.
func readEmbeddedKeys(t *testing.T, dataDir string) map[string]string {
	ctx := within(t, testTimeout)
	server, err := cluster.StartEtcd(ctx, filepath.Join(dataDir, "etcd"), "", nil)
	must(t, err)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: server.Endpoints()})
	must(t, err)
	listed, err := etcd.Get(ctx, "/millrace/", clientv3.WithPrefix())
	must(t, errors.Join(err, etcd.Close(), server.Close()))
	keys := map[string]string{}
	for _, kv := range listed.Kvs {
		if kv.Lease == 0 {
			keys[string(kv.Key)] = string(kv.Value)
		}
	}
	return keys
}
