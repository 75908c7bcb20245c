package main_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

// What every sample of stored formats was made with.
const (
	samplesDir      = "testdata/formats"
	sampleKey       = "sample-key"
	sampleOrders    = 400
	sampleCursorAt  = 150
	sampleAckCovers = 25
)

// keyedRecords are the topic "audit", written under sampleKey.
var keyedRecords = []openapi.NewRecord{
	{Key: new("u7"), Value: []byte(`{"b":90071992547409931,"a":250118340.10}`), Headers: map[string]string{"trace": "é1"}},
	{Key: new(""), Value: []byte(`null`), Timestamp: new(int64(4102444800000))},
	{KeyBase64: []byte{0xff}, ValueBase64: []byte{0, 0xff}},
	{Value: []byte(`"dGVzdA=="`)},
}

// sample is what the broker that made a sample gave out.
type sample struct {
	Secret, Cursor, Ack string
	Holdings            clusterContents
	// FeatureLevel is the cluster's level. A sample from level 1 does not state it.
	FeatureLevel int
	// Receipt is a lease in the queue of a sample from level 2 on.
	Receipt string
	// Sources and Push are the marks of a topic and the settings of a queue, from level 2 on.
	Sources []openapi.Source
	Push    *openapi.Push
	// Table describes a compacted topic, from level 2 on.
	Table *sampleTable
}

// opened is a sample with a copy of its data folder.
type opened struct {
	*testing.T
	sample
	dir, data string
}

// Each sample stands for a release whose files are out there. Never change one
// to make this pass.
func TestEverySampleOfStoredFormatsOpens(t *testing.T) {
	dirs, err := os.ReadDir(samplesDir)
	if len(dirs) == 0 {
		t.Fatal("there is no sample:", err)
	}
	for _, dir := range dirs {
		for name, check := range map[string]func(opened){
			"embedded etcd": opened.onEmbeddedEtcd, "etcd keys": opened.onEtcdKeys, "export": opened.onExport, "marks": opened.onMarks,
			"tombstones": opened.onTombstones,
		} {
			t.Run(dir.Name()+"/"+name, func(t *testing.T) {
				t.Parallel()
				o := opened{T: t, dir: filepath.Join(samplesDir, dir.Name()), data: t.TempDir(), sample: sample{FeatureLevel: 1}}
				o.decode("sample.json", &o.sample)
				o.unpack()
				format := o.folderFormat()
				check(o)
				if now := o.folderFormat(); now != format {
					t.Errorf("opening the data folder changed its format from %d to %d", format, now)
				}
			})
		}
	}
}

func (o opened) folderFormat() int {
	text, err := os.ReadFile(filepath.Join(o.data, "identity.json"))
	must(o, err)
	var identity struct{ Format int }
	must(o, json.Unmarshal(text, &identity))
	return identity.Format
}

func (o opened) onEmbeddedEtcd() {
	api := o.connect(o.serve(o.data, "--push-allow", "127.0.0.1"))
	o.checkContents(api)
	o.checkPushSecret(api)
	o.checkTableAck(api)
	ctx := within(o, testTimeout)
	if moves, err := api.Moves(ctx); err != nil || len(moves) != 2 {
		o.Errorf("got the moves %+v, %v, want one for each partition", moves, err)
	}
	must(o, api.Ack(ctx, "orders", "billing", openapi.AckRequest{Ack: o.Ack}))
	if now := readContents(o.T, api).Committed; now[0]+now[1] != 10+20+2*sampleAckCovers {
		o.Errorf("the ack takes the group from %v to %v", o.Holdings.Committed, now)
	}

	// The key has expired, but the same request must still leave the same trace.
	_, err := api.CreateTopic(ctx, "again", openapi.TopicSettings{})
	must(o, err)
	_, err = api.Produce(ctx, "again", keyedRecords, client.ProduceOptions{IdempotencyKey: sampleKey})
	must(o, err)
	if then, now := o.firstKey("audit"), o.firstKey("again"); !bytes.Equal(then, now) || bytes.Count(now, []byte{0}) == len(now) {
		o.Errorf("the idempotency key and fingerprint were %x, and are %x", then, now)
	}
}

// firstKey returns the idempotency key's hash and the fingerprint in a topic's first batch.
func (o opened) firstKey(topic string) []byte {
	segment, err := os.ReadFile(filepath.Join(o.data, topic+"-0", "00000000000000000000.log"))
	must(o, err)
	return segment[60:84]
}

func (o opened) onEtcdKeys() {
	var keys map[string]string
	o.decode("etcd-keys.json", &keys)
	o.onExternalEtcd(func(url string) {
		etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{url}})
		must(o, err)
		for key, value := range keys {
			_, err := etcd.Put(within(o, testTimeout), key, value)
			must(o, err)
		}
		must(o, etcd.Close())
	})
}

func (o opened) onExport() {
	o.onExternalEtcd(func(url string) {
		shell := newShell(o.T, "MILLRACE_ETCD="+url)
		shell.Dir = o.dir
		awaitBlock(o.T, shell, "millrace metadata import metadata.json")
	})
}

// onExternalEtcd also has the second broker return on an empty folder, which ends the move.
func (o opened) onExternalEtcd(fill func(url string)) {
	url := startCluster(o, testbed.Options{Etcd: etcdBinary(o)}).EtcdURL
	fill(url)
	o.serve(o.TempDir(), "--etcd", url, "--id", "2")
	api := o.connect(o.serve(o.data, "--etcd", url))
	o.checkContents(api)
	ctx := within(o, testTimeout)
	if g, err := api.Group(ctx, "orders", "billing"); err != nil || (g.LastCommit != nil) != (o.FeatureLevel > 1) {
		o.Errorf("got %+v, %v, want a last commit from feature level 2", g, err)
	}
	must(o, testbed.PollUntilOK(ctx, func() error {
		p, err := api.Partition(ctx, "orders", 1)
		if err == nil && len(p.ISR) != 2 {
			return fmt.Errorf("the move has not ended: %+v", p)
		}
		return err
	}))
}

func (o opened) checkContents(api *client.Client) {
	for i, topic := range o.Holdings.Topics {
		if topic.IdempotencyWindow == "" { // The sample is older than this setting.
			o.Holdings.Topics[i].IdempotencyWindow = "10m"
		}
		if topic.Compression == "" {
			o.Holdings.Topics[i].Compression = openapi.CompressionNone
		}
	}
	got := readContents(o.T, api)
	if diff := cmp.Diff(withoutTombstones(o.Holdings), withoutTombstones(got)); diff != "" || len(got.Records["orders"]) != sampleOrders || len(got.Records["audit"]) != len(keyedRecords) {
		o.Fatalf("-want +got:\n%s", diff)
	}
	if status, err := api.Cluster(within(o, testTimeout)); err != nil || status.FeatureLevel != o.FeatureLevel {
		o.Errorf("got feature level %d, %v, want the sample's level, %d", status.FeatureLevel, err, o.FeatureLevel)
	}
	o.checkQueue(api)
	o.checkRequire(api)
	o.checkPushSettings(api)
	o.checkTable(api)
	for want, query := range map[int]client.Query{
		sampleOrders - sampleCursorAt: {Start: client.Cursor(o.Cursor)},
		7:                             {Since: time.UnixMilli(1700000300000), Until: time.UnixMilli(1700000307000)},
	} {
		n := 0
		for _, err := range api.Stream(within(o, testTimeout), "orders", nil, query) {
			must(o, err)
			n++
		}
		if n != want {
			o.Errorf("%+v gives %d records, want %d", query, n, want)
		}
	}
}

func (o opened) serve(data string, flags ...string) *testbed.Process {
	return background(o, append([]string{"serve", "--listen", "127.0.0.1:0", "--data", data, "--tokens", filepath.Join(o.dir, "tokens.json")}, flags...)...)
}

func (o opened) connect(broker *testbed.Process) *client.Client {
	url := awaitOutput(within(o, testTimeout), o.T, broker, `msg=serving url=(\S+)`)
	if _, err := connect(o, url).Topics(within(o, testTimeout)); !apierr.Is(err, apierr.Unauthorized) {
		o.Errorf("without a token: %v", err)
	}
	return connectWith(o, client.Config{URLs: []string{url}, Token: o.Secret})
}

func (o opened) decode(name string, value any) {
	text, err := os.ReadFile(filepath.Join(o.dir, name))
	must(o, err)
	must(o, json.Unmarshal(text, value))
}

func (o opened) unpack() {
	packed, err := os.ReadFile(filepath.Join(o.dir, "data.tar.gz"))
	must(o, err)
	inflated, err := gzip.NewReader(bytes.NewReader(packed))
	must(o, err)
	for archive := tar.NewReader(inflated); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		must(o, err)
		if path := filepath.Join(o.data, header.Name); header.Typeflag == tar.TypeDir {
			must(o, os.MkdirAll(path, 0o700))
		} else {
			content, err := io.ReadAll(archive)
			must(o, errors.Join(err, os.WriteFile(path, content, 0o600)))
		}
	}
}
