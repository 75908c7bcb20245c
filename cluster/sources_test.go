package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// sourcedBatch returns a record for each word in records. The word "a:5" has the source a and the
// sequence 5, and is also the record's value.
func (tc *testCluster) sourcedBatch(partition int, records string) Share {
	tc.Helper()
	var builder store.Builder
	for word := range strings.FieldsSeq(records) {
		source, number, _ := strings.Cut(word, ":")
		sequence, err := strconv.ParseInt(number, 10, 64)
		must(tc.TB, err)
		must(tc.TB, builder.AddFromSource(&store.Record{Value: []byte(strconv.Quote(word))}, []byte(source), sequence))
	}
	return Share{Partition: partition, Batch: builder.Finish(""), ExpectedOffset: store.AnyOffset}
}

// send produces the records to a partition, and expects exactly those in duplicates to be dropped.
func (tc *testCluster) send(via int, t Topic, partition int, records, duplicates string) {
	tc.Helper()
	outcome := tc.nodes[via].Produce(tc.ctx(), t, []Share{tc.sourcedBatch(partition, records)})[0]
	must(tc.TB, outcome.Err)
	var dropped []string
	words := strings.Fields(records)
	for i, word := range words {
		if outcome.Duplicates.Has(i) {
			dropped = append(dropped, word)
		}
	}
	if strings.Join(dropped, " ") != duplicates || outcome.Count != len(words)-len(dropped) || (outcome.Count == 0) != (outcome.FirstOffset == NoOffset) {
		tc.Fatalf("of %q, %q were dropped and %d stored at %d, want the duplicates %q", records, dropped, outcome.Count, outcome.FirstOffset, duplicates)
	}
}

func (tc *testCluster) forget(via int, t Topic, source string, wantFound bool) {
	tc.Helper()
	if found, err := tc.nodes[via].ForgetSource(tc.ctx(), t, source); err != nil || found != wantFound {
		tc.Fatalf("forgetting %s gives %t, %v, want %t", source, found, err, wantFound)
	}
}

// expireAll waits until retention has removed every record of partition 0 from the running brokers.
func (tc *testCluster) expireAll(via int, t Topic) {
	tc.Helper()
	_, err := tc.nodes[via].AlterTopic(tc.ctx(), t.Name, TopicSettings{Retention: new(time.Second)})
	must(tc.TB, err)
	for _, id := range tc.running() {
		tc.awaitOnDisk(id, t)
	}
	_, err = tc.nodes[via].AlterTopic(tc.ctx(), t.Name, TopicSettings{Retention: new(time.Hour)})
	must(tc.TB, err)
}

func (tc *testCluster) deleteBaseSnapshot(id int, t Topic) {
	tc.Helper()
	paths, err := filepath.Glob(filepath.Join(tc.folder(id, t), "*.marks"))
	if len(paths) != 1 {
		tc.Fatalf("broker %d has the base snapshots %q, %v", id, paths, err)
	}
	must(tc.TB, os.Remove(paths[0]))
}

func (tc *testCluster) lead(id int, t Topic) {
	tc.Helper()
	tc.awaitISR(id, t, tc.running()...)
	tc.awaitInSync()
	must(tc.TB, tc.nodes[id].Elect(tc.ctx(), t, 0, id, false))
}

func TestMarksHoldAfterRetentionARefillAndATruncation(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.send(2, topic, 0, "a:1 a:2 b:1", "")
	tc.expireAll(1, topic)
	tc.send(2, topic, 0, "a:2 b:1", "a:2 b:1")

	// Broker 3 is filled from nothing, and broker 2 has lost its base snapshot.
	tc.stop(3)
	must(t, os.RemoveAll(tc.nodes[3].config.DataDir))
	tc.start(3)
	tc.lead(3, topic)
	tc.send(1, topic, 0, "a:2 b:1 a:3", "a:2 b:1")
	tc.stop(2)
	tc.deleteBaseSnapshot(2, topic)
	tc.start(2)
	tc.awaitOnDisk(2, topic, "a:3")
	tc.lead(2, topic)
	tc.send(1, topic, 0, "a:3 b:1", "a:3 b:1")

	// Brokers 1 and 2 store a:4, and must truncate it after the loss.
	tc.stop(3)
	tc.send(1, topic, 0, "a:4", "")
	tc.stop(1, 2)
	tc.start(3)
	must(t, tc.nodes[3].Elect(tc.ctx(), topic, 0, 3, true))
	tc.start(1, 2)
	tc.lead(2, topic)
	tc.send(1, topic, 0, "a:3 b:1 a:4", "a:3 b:1")
	for id := range tc.nodes {
		tc.awaitOnDisk(id, topic, "a:3", "a:4")
	}
	tc.wantGeneration(1, topic, func(g int64) bool { return g == 1 })
}

func TestSoleCopyGoesOnWithoutItsBaseSnapshot(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.send(1, topic, 0, "old:1", "")
	tc.expireAll(1, topic)
	tc.send(1, topic, 0, "new:1", "")
	tc.stop(1)
	tc.deleteBaseSnapshot(1, topic)
	tc.start(1)
	tc.send(1, topic, 0, "old:1 new:1", "new:1")
	tc.awaitOnDisk(1, topic, "new:1", "old:1")
}

func TestSourcesAreListedInPagesAndForgotten(t *testing.T) {
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 3, 1)
	tc.send(1, topic, 0, "b:1 c:2", "")
	tc.send(1, topic, 1, "a:3 b:4", "")
	tc.send(1, topic, 2, "b:5", "")
	list := func(want string) {
		t.Helper()
		var got []string
		for after := (SourceKey{}); ; {
			page, err := tc.nodes[2].Sources(tc.ctx(), topic, after, 2)
			if must(t, err); len(page) == 0 {
				break
			}
			for _, m := range page {
				if after = m.SourceKey; time.Since(time.UnixMilli(m.Updated)).Abs() > time.Hour {
					t.Errorf("%+v has the wrong time", m)
				}
				got = append(got, fmt.Sprint(m.Source, "/", m.Partition, ":", m.Sequence))
			}
			got = append(got, "|")
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("got the pages %q, want %q", got, want)
		}
	}
	list("a/1:3 b/0:1 | b/1:4 b/2:5 | c/0:2 |")
	tc.forget(2, topic, "a", true)
	tc.forget(2, topic, "a", false)
	list("b/0:1 b/1:4 | b/2:5 c/0:2 |")
	for partition, want := range []int64{2, 3, 1} {
		if got := tc.nodes[1].Bounds(tc.ctx(), topic, []int{partition})[0]; got.End != want {
			t.Errorf("got %+v, want the end %d", got, want)
		}
	}
	tc.send(2, topic, 1, "a:0 b:4", "b:4")

	var many strings.Builder
	for i := range store.MaxSources {
		fmt.Fprintf(&many, "s%d:0 ", i)
	}
	refused := tc.nodes[1].Produce(tc.ctx(), topic, []Share{tc.sourcedBatch(1, many.String())})[0]
	if wantCode(t, refused.Err, apierr.Conflict); refused.Uncertain {
		t.Error("the outcome is unknown, want rejected")
	}

	tc.stop(2)
	tc.start(2)
	for via := range tc.nodes { // One of the two brokers forwards the request.
		key := fmt.Sprint("delivery-", via)
		first, again := tc.tryProduce(via, topic, key, "x", "y"), partitionBatch(0, key, "z")
		again.IgnoreKeyMismatch = true
		if got := tc.nodes[via].Produce(tc.ctx(), topic, []Share{again})[0]; got != first || got.Err != nil || got.Count != 2 {
			t.Errorf("a remembered key with other records gets %+v, want %+v", got, first)
		}
	}
}

func TestSourcesWaitForEveryBroker(t *testing.T) {
	tc := newUpgradedCluster(t, 2)
	tc.stop(2)
	tc.eventually("broker 2 is down", func() bool { return !tc.nodes[1].Status().Brokers[1].Alive })
	topic := tc.create("orders", 1, 1)
	wantCode(t, tc.nodes[1].Produce(tc.ctx(), topic, []Share{tc.sourcedBatch(0, "a:1")})[0].Err, apierr.UpgradeNeeded)
	tc.start(2)
	tc.forget(1, topic, "unknown", false)
	if marks, err := tc.nodes[1].Sources(tc.ctx(), topic, SourceKey{}, 10); err != nil || len(marks) != 0 {
		t.Errorf("got the marks %v, %v", marks, err)
	}
	tc.wantFeatureLevel(1)
	tc.send(1, topic, 0, "a:1", "")
	tc.wantFeatureLevel(2)
}
