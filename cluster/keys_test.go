package cluster

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// createTable creates the compacted topic "users".
func (tc *testCluster) createTable(s TopicSettings) Topic {
	tc.Helper()
	s.Compact = new(true)
	topic, err := tc.nodes[1].CreateTopic(tc.ctx(), "users", s)
	must(tc.TB, err)
	return topic
}

// write stores a change in partition 0, given as "key=value", or as "-key" for a tombstone.
func (tc *testCluster) write(via int, t Topic, change string, w KeyWrite) KeyOutcome {
	name, deleted := strings.CutPrefix(change, "-")
	key, value, _ := strings.Cut(name, "=")
	var builder store.Builder
	builder.Add(&store.Record{KeyKind: store.TextKey, Key: []byte(key), Binary: true, Value: []byte(value), Deleted: deleted})
	w.Batch = builder.Finish("")
	return tc.nodes[via].WriteKey(tc.ctx(), t, w)
}

// put writes changes without a condition, and returns the last one's ETag.
func (tc *testCluster) put(via int, t Topic, changes string) (etag string) {
	tc.Helper()
	for change := range strings.FieldsSeq(changes) {
		o := tc.write(via, t, change, KeyWrite{})
		must(tc.TB, o.Err)
		etag = o.ETag
	}
	return etag
}

func (tc *testCluster) tryGet(via int, t Topic, q KeyQuery) (KeyValue, error) {
	q.Hold = waitTimeout
	return tc.nodes[via].GetKey(tc.Context(), t, q)
}

func (tc *testCluster) wantValue(via int, t Topic, key, value, etag string) {
	tc.Helper()
	if got, err := tc.tryGet(via, t, KeyQuery{Key: []byte(key)}); err != nil || string(got.Record.Value) != value || got.ETag != etag {
		tc.Fatalf("broker %d answers %+v and %v for %s, want %s with the ETag %s", via, got, err, key, value, etag)
	}
}

func (tc *testCluster) wantNoValue(via int, t Topic, key string) {
	tc.Helper()
	_, err := tc.tryGet(via, t, KeyQuery{Key: []byte(key)})
	wantCode(tc.TB, err, apierr.KeyNotFound)
}

func TestConditionalWritesWorkThroughAnyBrokerAndAChangeOfLeader(t *testing.T) {
	tc := newTestCluster(t, 3)
	users := tc.createTable(TopicSettings{})
	tc.wantNoValue(2, users, "a")
	wantCode(t, tc.write(2, users, "a=0", KeyWrite{IfMatch: []string{AnyETag}}).Err, apierr.PreconditionFailed)
	first := tc.write(2, users, "a=1", KeyWrite{IfNoneMatch: []string{AnyETag}})
	must(t, first.Err)
	tc.wantValue(3, users, "a", "1", first.ETag)

	tc.awaitInSync()
	tc.stop(1)
	tc.wantValue(3, users, "a", "1", first.ETag)
	for _, w := range []KeyWrite{{IfNoneMatch: []string{AnyETag}}, {IfNoneMatch: []string{first.ETag}}, {IfMatch: []string{"0" + first.ETag, "x"}}} {
		if o := tc.write(3, users, "a=0", w); !apierr.Is(o.Err, apierr.PreconditionFailed) || o.Uncertain {
			t.Errorf("%+v gets %+v", w, o)
		}
	}
	must(t, tc.write(3, users, "-a", KeyWrite{IfMatch: []string{"x", first.ETag}}).Err)
	tc.wantNoValue(2, users, "a")
	tc.put(2, users, "a=1")
	wantCode(t, tc.write(2, users, "a=0", KeyWrite{IfMatch: []string{first.ETag}}).Err, apierr.PreconditionFailed)
}

func TestAnETagDoesNotMatchInALaterTopicOfTheSameName(t *testing.T) {
	tc := newTestCluster(t, 1)
	etag := tc.put(1, tc.createTable(TopicSettings{Replicas: new(1)}), "a=1")
	must(t, tc.nodes[1].DeleteTopic(tc.ctx(), "users"))
	users := tc.createTable(TopicSettings{Replicas: new(1)})
	tc.put(1, users, "a=other")
	wantCode(t, tc.write(1, users, "a=2", KeyWrite{IfMatch: []string{etag}}).Err, apierr.PreconditionFailed)
}

func TestAReadByKeyWaitsForAChange(t *testing.T) {
	tc := newTestCluster(t, 2)
	users := tc.createTable(TopicSettings{Replicas: new(2)})
	waitWhile := func(changes string, etags ...string) (value KeyValue, err error) {
		var get sync.WaitGroup
		get.Go(func() {
			value, err = tc.tryGet(2, users, KeyQuery{Key: []byte("a"), IfNoneMatch: etags, WaitOver: tc.ctx().Done()})
		})
		tc.put(1, users, "b=1 b=2 b=3 "+changes)
		get.Wait()
		return value, err
	}
	created, err := waitWhile("a=1")
	must(t, err)
	changed, err := waitWhile("a=2", created.ETag)
	if err != nil || string(created.Record.Value) != "1" || string(changed.Record.Value) != "2" {
		t.Fatalf("got %+v, and then %+v and %v", created, changed, err)
	}
	same, err := tc.tryGet(2, users, KeyQuery{Key: []byte("a"), IfNoneMatch: []string{changed.ETag}, WaitOver: tc.ctxWithTimeout(20 * time.Millisecond).Done()})
	if err != nil || !same.NotModified || same.ETag != changed.ETag {
		t.Fatalf("an unchanged key gets %+v and %v", same, err)
	}
	_, err = waitWhile("-a", changed.ETag)
	wantCode(t, err, apierr.KeyNotFound)
}

func TestKeysCanBeReadWithoutEtcdOrWithoutTheFollowers(t *testing.T) {
	tc := newTestCluster(t, 3)
	users := tc.createTable(TopicSettings{})
	tc.put(1, users, "a=1")
	for _, n := range tc.nodes {
		n.toEtcd.cut()
	}
	etag := tc.put(2, users, "a=2")
	tc.wantValue(3, users, "a", "2", etag)
	wantCode(t, tc.write(3, users, "a=3", KeyWrite{IfNoneMatch: []string{AnyETag}}).Err, apierr.PreconditionFailed)

	tc.nodes[1].toEtcd.heal()
	tc.kill(2, 3)
	tc.wantValue(1, users, "a", "2", etag)
}

// BenchmarkGetKey compares a read by key with a read of one record by offset, on the leader and from 64
// goroutines.
func BenchmarkGetKey(b *testing.B) {
	const keys = 1000
	for _, replicas := range []int{1, 3} {
		tc := startTestCluster(b, replicas, slog.DiscardHandler)
		users := tc.createTable(TopicSettings{Replicas: &replicas})
		for i := range keys {
			tc.put(1, users, fmt.Sprintf("%d=%s", i, strings.Repeat("x", 100)))
		}
		for name, read := range map[string]func(i int64) error{
			"key": func(i int64) error {
				_, err := tc.tryGet(1, users, KeyQuery{Key: fmt.Append(nil, i)})
				return err
			},
			"offset": func(i int64) error {
				_, err := tc.nodes[1].Read(b.Context(), users, ReadQuery{Position: Position{Offset: i}, MaxRecords: 1, Window: store.AllTime}, nil)
				return err
			},
		} {
			b.Run(fmt.Sprintf("%s/%d-replicas", name, replicas), func(b *testing.B) {
				var started atomic.Int64
				var readers sync.WaitGroup
				for range 64 {
					readers.Go(func() {
						for i := started.Add(1); i <= int64(b.N); i = started.Add(1) {
							if err := read(i % keys); err != nil {
								b.Error(err)
								return
							}
						}
					})
				}
				readers.Wait()
			})
		}
	}
}
