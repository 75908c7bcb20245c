package store

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// joinRecords returns a rewritten batch of records with consecutive offsets, and the records' sizes.
func joinRecords(count int, next func(i int) Record) (frame.Frame, []frame.RecordSize) {
	var j joiner
	var sizes []frame.RecordSize
	j.startAt(frame.Place{Next: int64(count)})
	for i := range count {
		r := next(i)
		r.Offset, r.AppendTime = int64(i), j.appendTime+r.AppendTime
		sizes = append(sizes, j.addAndMeasure(&r))
	}
	return j.finish(), sizes
}

func sampleRecords() (frame.Frame, []frame.RecordSize) {
	return joinRecords(64, func(i int) Record {
		return Record{AppendTime: int64(i % 3 * 100), KeyKind: TextKey, Key: fmt.Append(nil, i%4), Value: bytes.Repeat([]byte("1"), 1+i%2*200), Deleted: i == 5}
	})
}

// sampleInColumns is sampleRecords as it was stored when columns were introduced. It must never change.
func sampleInColumns(t testing.TB) []byte {
	data, err := base64.StdEncoding.DecodeString(`
P8VlR/5NAQfbAAAAtrmPNAAAAAAAAAAAQAAAAD8AAAAAAAAAnBgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
AAAAAAAAAAAAgxoAgCi1L/0AAMUAAAQBVQAAAEAAAABfAAAAAGTIAQFUEAIo/Ci1L/0AAAMCAAQotS/9AACNAABAAckBAckBAQAC
EAMdBOZyASi1L/1gdxiFAQBSwQQL0AkAACD2vw8hvAcbYhM2G7ABBwBMdbp6CBUkKqh6jeZ0tUDTUcCnd4xQ7gilqcH1`)
	must(t, err)
	return data
}

func TestStoredSampleInColumnsDecompresses(t *testing.T) {
	var codec frame.Codec
	want, _ := sampleRecords()
	stored, err := frame.Parse(sampleInColumns(t))
	must(t, err)
	got, err := codec.Decompress(nil, stored)
	must(t, err)
	equal(t, "difference", cmp.Diff([]byte(want), got), "")
}

func TestColumnsRestoreEveryKindOfRecord(t *testing.T) {
	t.Parallel()
	var codec frame.Codec
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		number := func() int64 { return random.Int64N(1 << random.IntN(16)) }
		field := func() []byte { return bytes.Repeat([]byte{byte(number())}, int(number()%300)) }
		plain, sizes := joinRecords(rapid.IntRange(60, 100).Draw(t, "count"), func(int) Record {
			return Record{
				AppendTime: number(), Timestamp: number(), HasTimestamp: random.IntN(2) == 0, DelayMS: number(),
				KeyKind: KeyKind(random.IntN(3)), Key: field(), Headers: field(), Value: field(), Deleted: random.IntN(8) == 0,
			}
		})
		got, err := codec.Decompress(nil, codec.Compress(nil, plain, sizes))
		if err != nil || !bytes.Equal(got, plain) {
			t.Fatalf("got %d bytes, %v, want %d", len(got), err, len(plain))
		}
	})
}

func TestLinesWrittenAtUnevenTimesCompressBetterInColumns(t *testing.T) {
	var codec frame.Codec
	random := rand.New(rand.NewPCG(1, 2))
	plain, sizes := joinRecords(1000, func(i int) Record {
		line := fmt.Sprintf(`"12:00:%02d status installed lib%s:amd64"`, i/50, strings.Repeat("x", random.IntN(20)))
		return Record{AppendTime: random.Int64N(4), Value: []byte(line)}
	})
	atMost(t, "size in columns", len(codec.Compress(nil, plain, sizes)), len(codec.Compress(nil, plain, nil))*9/10)
}
