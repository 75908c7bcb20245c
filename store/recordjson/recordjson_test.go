package recordjson

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/millrace-mq/millrace/store"
)

func TestAppendRendersEachKindOfField(t *testing.T) {
	for want, r := range map[string]store.Record{
		`"key":null,"value":1e400`:                        {Value: []byte(`1e400`)},
		`"deliver_at":1798200030000,"key":null,"value":1`: {DeliverAt: 1798200030000, DelayMS: 30000, Value: []byte(`1`)},
		`"key":"","value":null`:                           {KeyKind: store.TextKey, Value: []byte(`null`)},
		`"key":"a\"\n<é","value":{},"headers":{"h":"\n"}`: {KeyKind: store.TextKey, Key: []byte("a\"\n<é"), Value: []byte(`{}`), Headers: []byte(`{"h":"\n"}`)},
		`"key_base64":"/w==","value_base64":""`:           {KeyKind: store.BinaryKey, Key: []byte{0xff}, Binary: true},
	} {
		r.Offset, r.Timestamp = 41, -1
		if got := string(new(Renderer).Append(nil, 2, &r)); got != `{"partition":2,"offset":41,"timestamp":-1,`+want+`}` {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCachedPrefixMatchesEveryRecord(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var records Renderer
	var r store.Record
	partition := 0
	for range 100_000 {
		switch r.Offset++; random.IntN(100) {
		case 0:
			r.Offset = max(int64(math.Pow10(random.IntN(19)))-random.Int64N(20), 0)
		case 1:
			r.Timestamp = random.Int64N(1e13)
		case 2:
			partition = random.IntN(1024)
		case 3:
			r.Offset--
		}
		want := fmt.Sprintf(`{"partition":%d,"offset":%d,"timestamp":%d,"key":null,"value":}`, partition, r.Offset, r.Timestamp)
		if got := string(records.Append(nil, partition, &r)); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

const batchRecords = 1000

// batchRenderer returns a function that renders a batch into a reused buffer.
func batchRenderer() func() {
	var builder store.Builder
	for i := range batchRecords {
		builder.Add(&store.Record{
			KeyKind: store.TextKey, Key: fmt.Appendf(nil, "user-%05d", i), Timestamp: 1798200000000, HasTimestamp: true,
			Value: fmt.Appendf(nil, `{"id":%d,"path":"/products/%06d","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`, 1000000+i, i),
		})
	}
	batch := builder.Finish("")
	var dst []byte
	var records Renderer
	return func() {
		dst = dst[:0]
		for r := range batch.Records() {
			dst = records.Append(dst, 0, r)
		}
	}
}

func TestRenderingAllocatesNothingPerRecord(t *testing.T) {
	if allocs := testing.AllocsPerRun(5, batchRenderer()); allocs > 10 {
		t.Errorf("%v allocations for %d records", allocs, batchRecords)
	}
}

func BenchmarkEncode(b *testing.B) {
	render := batchRenderer()
	b.ReportAllocs()
	for b.Loop() {
		render()
	}
	b.ReportMetric(float64(b.N*batchRecords)/b.Elapsed().Seconds(), "records/s")
}
