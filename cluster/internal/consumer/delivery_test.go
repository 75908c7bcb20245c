package consumer

import (
	"context"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/store"
)

// afterLoss is a partition with one record, whose leader was elected in epoch 5 with a loss of data.
type afterLoss struct{ reader.Source }

func (afterLoss) Topic(string) (catalog.Topic, error) { return catalog.Topic{Partitions: 1}, nil }

func (afterLoss) Read(context.Context, catalog.Topic, topicio.ReadQuery, []byte) (topicio.Chunk, error) {
	var builder store.Builder
	builder.Add(&store.Record{})
	return topicio.Chunk{Batches: builder.Finish(""), Next: 1, Bounds: topicio.Bounds{End: 1, LeaderEpoch: 5, LossEpoch: 5, Generation: 1}}, nil
}

// anySink is a Sink that takes every record and keeps none.
type anySink struct{ Sink }

func (anySink) Put(int, *store.Record, int) (int, error) { return 1, nil }
func (anySink) Buffer() []byte                           { return make([]byte, 0, 1) }
func (anySink) FreeBuffer(bool)                          {}
func (anySink) Discard()                                 {}

func TestPollDeliversNothingFromAPositionThatPredatesALoss(t *testing.T) {
	options := reader.Options{MaxRecords: 10, MaxBytes: 10, Window: store.AllTime, Hold: time.Minute}
	d := &sinkDelivery{Sink: anySink{}, source: afterLoss{}, options: options}
	for epoch, want := range map[int32]int{4: 0, 5: 1} {
		d.Begin([]meta.EpochPosition{{Epoch: epoch}}, 0)
		reached, _, err := d.Read(t.Context())
		if err != nil || len(reached) != want || d.result.Records != want || d.result.Generations[0] != int64(want) {
			t.Errorf("from epoch %d the poll reached %v with %+v, %v, want %d records", epoch, reached, d.result, err, want)
		}
	}
}
