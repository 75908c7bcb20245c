package reader

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// logSource is a Source that reads real logs. A test can make a partition lose its leader or
// its oldest records at any moment.
type logSource struct {
	t          *testing.T
	dir        *store.Dir
	topic      catalog.Topic
	logs       []*store.Log
	starts     map[int]int64
	faults     sync.Map // partition to apierr.Code
	beforeRead func()
	generation int64
}

func newSource(t *testing.T, partitions int) *logSource {
	t.Helper()
	dir, err := store.OpenDir(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	s := &logSource{t: t, dir: dir, topic: catalog.Topic{Name: "t", ID: "first"}, starts: map[int]int64{}, beforeRead: func() {}}
	for range partitions {
		s.addPartition()
	}
	return s
}

func (s *logSource) addPartition() {
	log, err := s.dir.Open(store.PartitionID{Topic: "t", TopicID: "first", Partition: len(s.logs)}, store.Policy{SegmentBytes: 1 << 20})
	if err != nil {
		s.t.Fatal(err)
	}
	s.logs = append(s.logs, log)
	s.topic.Partitions++
}

// append adds the values as one batch.
func (s *logSource) append(partition int, values ...string) {
	var b store.Builder
	for _, v := range values {
		b.Add(&store.Record{Binary: true, Value: []byte(v)})
	}
	if _, err := s.logs[partition].Append(b.Finish(""), 0, store.AnyOffset); err != nil {
		s.t.Fatal(err)
	}
}

func (s *logSource) setFault(partition int, code apierr.Code) { s.faults.Store(partition, code) }

func (s *logSource) has(partition int, code apierr.Code) bool {
	fault, _ := s.faults.Load(partition)
	return fault == code
}

// poll returns once done is true or ctx has ended.
func poll(ctx context.Context, done func() bool) {
	for !done() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (s *logSource) awaitLeader(ctx context.Context, partition int) {
	poll(ctx, func() bool { return !s.has(partition, apierr.LeaderUnavailable) })
}

func (s *logSource) peek(partition int) topicio.PartitionBounds {
	if s.has(partition, apierr.LeaderUnavailable) {
		return topicio.PartitionBounds{Partition: partition, Err: apierr.New(apierr.LeaderUnavailable, "no leader")}
	}
	bounds := topicio.Bounds{Start: s.starts[partition], End: s.logs[partition].State().End, EndKnown: true, Generation: s.generation}
	return topicio.PartitionBounds{Partition: partition, Bounds: bounds}
}

func (s *logSource) Topic(string) (catalog.Topic, error) { return s.topic, nil }

func (s *logSource) Peek(_ context.Context, _ catalog.Topic, partitions []int) (all []topicio.PartitionBounds) {
	for _, p := range partitions {
		all = append(all, s.peek(p))
	}
	return all
}

func (s *logSource) Bounds(ctx context.Context, t catalog.Topic, partitions []int) []topicio.PartitionBounds {
	for _, p := range partitions {
		s.awaitLeader(ctx, p)
	}
	return s.Peek(ctx, t, partitions)
}

func (s *logSource) Read(ctx context.Context, _ catalog.Topic, q topicio.ReadQuery, dst []byte) (topicio.Chunk, error) {
	s.beforeRead()
	s.awaitLeader(ctx, q.Partition)
	b := s.peek(q.Partition)
	if q.Offset == topicio.Earliest {
		q.Offset = b.Start
	}
	switch {
	case b.Err != nil:
		return topicio.Chunk{}, b.Err
	case s.has(q.Partition, apierr.CorruptRecord):
		return topicio.Chunk{}, apierr.New(apierr.CorruptRecord, "bad checksum")
	case q.Offset < b.Start || q.Offset > b.End:
		return topicio.Chunk{}, &apierr.Error{Code: apierr.OffsetOutOfRange, Range: &apierr.Range{Start: b.Start, End: b.End}}
	}
	batches, next, err := s.logs[q.Partition].Read(dst, store.Query{From: q.Offset, To: b.End, MaxBytes: q.MaxBytes, MaxRecords: q.MaxRecords, Window: q.Window})
	return topicio.Chunk{Batches: batches, From: q.Offset, Next: next, Bounds: b.Bounds}, err
}

func (s *logSource) Await(ctx context.Context, t catalog.Topic, from []topicio.Position) (ready []int) {
	poll(ctx, func() bool {
		for _, p := range from {
			if b := s.peek(p.Partition); b.Err == nil && p.Offset < b.End {
				ready = append(ready, p.Partition)
			}
		}
		return ready != nil || t != s.topic
	})
	return ready
}
