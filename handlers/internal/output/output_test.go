package output

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/store"
)

func TestPutRunWritesAndCountsWhatPutDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var builder store.Builder
	for range 30 {
		builder.Add(&store.Record{Value: bytes.Repeat([]byte("1"), 1+random.IntN(20))})
	}
	batch, env := builder.Finish(""), &endpoint.Env{ReplyBudget: memory.NewBudget(1<<20, 1<<10)}
	for i := range 1000 {
		newWriter := func() *Writer {
			return New(env, httptest.NewRecorder(), &http.Request{}, cluster.Topic{}, []Format{JSON, NDJSON}[i%2], false)
		}
		inRuns, singly := newWriter(), newWriter()
		for partition := range 2 {
			run := cluster.RecordRun{
				Partition: partition, Batches: batch, From: random.Int64N(20), To: 10 + random.Int64N(30),
				MaxRecords: 1 + random.IntN(30), RoomBytes: random.IntN(2000),
			}
			var want struct {
				next           int64
				records, bytes int
			}
			for r := range batch.Records() {
				if r.Offset < run.From || r.Offset >= run.To || want.records == run.MaxRecords {
					continue
				}
				size, _ := singly.Put(partition, r, run.RoomBytes-want.bytes)
				if size == 0 {
					break
				}
				want.next, want.records, want.bytes = r.Offset+1, want.records+1, want.bytes+size
			}
			got := want
			got.next, got.records, got.bytes = inRuns.PutRun(run)
			if got != want || inRuns.pendingBytes != singly.pendingBytes || !bytes.Equal(*inRuns.Pending(), *singly.Pending()) {
				t.Fatalf("got %+v and %s, want %+v and %s", got, *inRuns.Pending(), want, *singly.Pending())
			}
		}
	}
}
