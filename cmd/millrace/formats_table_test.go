package main_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
	"github.com/millrace-mq/millrace/store"
)

// sampleTable is what the broker gave out for the compacted topic of a sample.
type sampleTable struct {
	// Cursor and Ack are from before a tombstone ahead of them was removed.
	Cursor, Ack string
	// ETag is that of the key "changed".
	ETag string
}

// addSampleTable creates the compacted topic "users". It has lost a replaced value and a tombstone, and
// holds a tombstone in a rewritten batch and another in a batch as it was produced.
func addSampleTable(t *testing.T, api *client.Client) *sampleTable {
	ctx := within(t, testTimeout)
	_, err := api.CreateTopic(ctx, "users", openapi.TopicSettings{Compact: new(true), CompactWithin: new("1s"), TombstoneRetention: new("1s")})
	must(t, err)
	put := func(key, value string) (etag string) {
		stored, err := api.PutKey(ctx, "users", key, []byte(value), client.KeyOptions{})
		must(t, err)
		return stored.ETag
	}
	put("erased", `1`)
	put("changed", `1`)
	put("deleted", `1`)
	page, err := api.FetchTopic(ctx, "users", client.Query{Limit: 1})
	must(t, err)
	reply, err := api.Poll(ctx, "users", "cache", openapi.PollRequest{Member: "worker", Limit: new(1)})
	must(t, err)
	table := &sampleTable{Cursor: page.NextCursor, Ack: reply.Ack, ETag: put("changed", `2`)}

	must(t, api.DeleteKey(ctx, "users", "erased", client.KeyOptions{}))
	must(t, testbed.PollUntilOK(ctx, func() error {
		if records := readTopic(ctx, t, api, "users"); len(records) != 2 {
			return fmt.Errorf("the topic still has %+v", records)
		}
		return nil
	}))
	_, err = api.AlterTopic(ctx, "users", openapi.TopicSettings{CompactWithin: new("1h"), TombstoneRetention: new("48h")})
	must(t, err)
	must(t, api.DeleteKey(ctx, "users", "deleted", client.KeyOptions{}))
	compactAndAwait(t, api, "users", func(p openapi.Partition) bool { return *p.CompactedOffset == *p.EndOffset })
	put("new", `1`)
	must(t, api.DeleteKey(ctx, "users", "unknown", client.KeyOptions{}))
	return table
}

// addSampleCompressedTopic creates the topic "archive", which has a compressed segment and a plain one.
func addSampleCompressedTopic(t *testing.T, api *client.Client) {
	ctx := within(t, testTimeout)
	_, err := api.CreateTopic(ctx, "archive", openapi.TopicSettings{Retention: new(openapi.RetainForever), Compression: new(openapi.CompressionZstd)})
	must(t, err)
	produce := func(records []openapi.NewRecord) {
		_, err := api.Produce(ctx, "archive", records, client.ProduceOptions{})
		must(t, err)
	}
	produce(slices.Repeat(keyedRecords, 25))
	before, err := api.Partition(ctx, "archive", 0)
	must(t, err)
	compactAndAwait(t, api, "archive", func(p openapi.Partition) bool { return *p.SizeBytes < *before.SizeBytes/2 })
	produce(keyedRecords)
}

// compactAndAwait asks for a topic to be rewritten, and waits until done is true of its partition 0.
func compactAndAwait(t *testing.T, api *client.Client, topic string, done func(openapi.Partition) bool) {
	ctx := within(t, testTimeout)
	must(t, api.CompactTopic(ctx, topic))
	must(t, testbed.PollUntilOK(ctx, func() error {
		p, err := api.Partition(ctx, topic, 0)
		if err == nil && !done(p) {
			return fmt.Errorf("%s is not rewritten yet", topic)
		}
		return err
	}))
}

// withoutTombstones removes the tombstones from the contents, because a broker removes them in time.
func withoutTombstones(c clusterContents) clusterContents {
	for topic, records := range c.Records {
		c.Records[topic] = slices.DeleteFunc(records, func(r openapi.Record) bool { return r.Deleted })
	}
	return c
}

// onTombstones checks the tombstones that addSampleTable made, in the files as they were stored.
func (o opened) onTombstones() {
	if o.Table == nil {
		return
	}
	var keys []string
	findings, err := store.Inspect(filepath.Join(o.data, "users-0"), func(_ string, _ int64, b store.Batch) error {
		for r := range b.Records() {
			if r.Deleted {
				keys = append(keys, string(r.Key))
			}
		}
		return nil
	})
	if err != nil || len(findings) > 0 || !slices.Equal(keys, []string{"deleted", "unknown"}) {
		o.Errorf("got tombstones for %q, with %v and %v", keys, findings, err)
	}
}

// checkTable checks the keys and the cursor of the topic that addSampleTable made, if the sample has one.
func (o opened) checkTable(api *client.Client) {
	if o.Table == nil {
		return
	}
	ctx := within(o, testTimeout)
	if got, err := api.GetKey(ctx, "users", "changed"); err != nil || string(got.Value) != `2` || got.ETag != o.Table.ETag {
		o.Errorf("got %+v and %v, want the second value with the ETag %s", got, err, o.Table.ETag)
	}
	for _, key := range []string{"erased", "deleted"} {
		if _, err := api.GetKey(ctx, "users", key); !apierr.Is(err, apierr.KeyNotFound) {
			o.Errorf("the key %s gets %v", key, err)
		}
	}
	page, err := api.FetchTopic(ctx, "users", client.Query{Start: client.Cursor(o.Table.Cursor)})
	if err != nil || !slices.Equal(page.MissedDeletes, []int{0}) {
		o.Errorf("the cursor gets %+v and %v, want it to have missed a deletion", page, err)
	}
}

// checkTableAck checks that the ack of that topic's group still commits its record.
func (o opened) checkTableAck(api *client.Client) {
	if o.Table == nil {
		return
	}
	ctx := within(o, testTimeout)
	reply, err := api.Poll(ctx, "users", "cache", openapi.PollRequest{Member: "worker", Ack: o.Table.Ack})
	must(o, err)
	group, err := api.Group(ctx, "users", "cache")
	if err != nil || group.Partitions[0].CommittedOffset != 1 || !slices.Equal(reply.MissedDeletes, []int{0}) {
		o.Errorf("the ack gets %+v, and leaves %+v and %v", reply, group, err)
	}
}
