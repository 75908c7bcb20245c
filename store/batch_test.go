package store

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

var everyKindOfRecord = []Record{
	{Value: []byte(`{"b":1,"a":2}`)},
	{KeyKind: TextKey, Value: []byte("null")},
	{KeyKind: BinaryKey, Key: []byte{0, 255}, Binary: true},
	{KeyKind: TextKey, Key: []byte("k"), Headers: []byte(`{"h":"1"}`), Value: bytes.Repeat([]byte("9"), 300)},
	{HasTimestamp: true, Timestamp: 0, Value: []byte("1")},
	{HasTimestamp: true, Timestamp: math.MinInt64, Value: []byte("2")},
	{HasTimestamp: true, Timestamp: math.MaxInt64, Value: []byte("3")},
	{DeliverAt: 1_800_000_000_000, Value: []byte("4")},
	{DeliverAt: math.MinInt64, HasTimestamp: true, Timestamp: 7, KeyKind: TextKey, Key: []byte("k"), Value: []byte("5")},
	{DelayMS: 60_000, Headers: []byte(`{"h":"1"}`), Value: []byte("6")},
	{Value: []byte("7")},
}

func build(records []Record) Batch {
	var b Builder
	for i := range records {
		b.Add(&records[i])
	}
	return b.Finish("")
}

func TestRecordsComeBackAsAdded(t *testing.T) {
	b := build(everyKindOfRecord)
	frame.Frame(b).SetLeaderFields(40, 3, 1234)
	parsed, rest, err := ParseBatch(append(b, "rest"...))
	must(t, err)
	equal(t, "rest", string(rest), "rest")
	equal(t, "header", fmt.Sprint(parsed.BaseOffset(), parsed.NextOffset(), parsed.Count(), parsed.LeaderEpoch(), parsed.AppendTime()), "40 51 11 3 1234")

	want := slices.Clone(everyKindOfRecord)
	for i := range want {
		if want[i].Offset = 40 + int64(i); !want[i].HasTimestamp {
			want[i].Timestamp = 1234
		}
		if want[i].AppendTime = 1234; want[i].DelayMS > 0 {
			want[i].DeliverAt = 1234 + want[i].DelayMS
		}
	}
	var got []Record
	for r := range parsed.Records() {
		got = append(got, *r)
	}
	equal(t, "difference", cmp.Diff(want, got, cmpopts.EquateEmpty()), "")
}

func TestStoredFormOfABatchIsFixed(t *testing.T) {
	var builder Builder
	builder.Add(&Record{KeyKind: TextKey, Key: []byte("k"), Value: []byte("1"), HasTimestamp: true, Timestamp: 5})
	b := builder.Finish("key")
	frame.Frame(b).SetLeaderFields(2, 3, 4)
	equal(t, "bytes", fmt.Sprintf("%x", []byte(b)), ""+
		"021bed6d"+"fe4d"+"01"+"08"+"5f000000"+"e5ecd553"+ // checksum, magic, version, flags, length, body's checksum
		"0200000000000000"+"01000000"+"00000000"+"03000000"+ // base offset, count, last delta, epoch
		"0400000000000000"+"0500000000000000"+"0500000000000000"+ // append time, smallest and largest timestamp
		"2c70e12b7a0646f92279f427c7b38e73"+"a7e829ab76390559"+ // key, fingerprint
		"09"+"00"+"0a"+"016b"+"0131"+ // attributes, delta, timestamp, key, value
		"21a9c1f5")
}

func TestParseBatchDetectsEveryFlippedBitAndTruncation(t *testing.T) {
	b := build(everyKindOfRecord)
	for bit := range 8 * len(b) {
		bad := slices.Clone(b)
		bad[bit/8] ^= 1 << (bit % 8)
		if _, _, err := ParseBatch(bad); err == nil {
			t.Fatalf("a flip of bit %d went unnoticed", bit)
		}
		_, _, err := ParseBatch(b[:bit/8])
		wantError(t, err, frame.ErrShort)
	}
}

func TestSecondStampFullyReplacesTheFirst(t *testing.T) {
	once, twice := batchOf("", "v"), batchOf("", "v")
	frame.Frame(twice).SetLeaderFields(7, 1, 100)
	frame.Frame(twice).SetLeaderFields(9, 2, 200)
	frame.Frame(once).SetLeaderFields(9, 2, 200)
	equal(t, "bytes", string(twice), string(once))
}

func TestRetryKeyNeverReplacesAKey(t *testing.T) {
	for _, b := range []Batch{batchOf("key", "v"), retryBatch(1, "v")} {
		before := string(b)
		b.SetRetryKey([16]byte{2})
		equal(t, "bytes", string(b), before)
	}
}

func TestRecordPathDoesNotAllocate(t *testing.T) {
	var builder Builder
	size := 0
	allocations := testing.AllocsPerRun(10, func() {
		builder.Reset()
		for range 1000 {
			builder.Add(&everyKindOfRecord[3])
		}
		size = builder.Size()
		for b := range Batches(builder.Finish("")) {
			for range b.Records() {
			}
			size -= len(b)
		}
	})
	equal(t, "Size less the batch's length", size, 0)
	equal(t, "allocations for 1,000 records", allocations, 0)
}

func FuzzParseBatch(f *testing.F) {
	f.Add([]byte(build(everyKindOfRecord)))
	f.Add(frame.Frame(build(everyKindOfRecord)).Body())
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, rest, err := ParseBatch(data); err == nil {
			equal(t, "length", len(b)+len(rest), len(data))
		}
		// Random bytes almost never have valid checksums, so data is also tested as the body of a valid
		// batch.
		b, _, err := ParseBatch(frame.Wrap(append(make([]byte, frame.HeaderBytes), data...), frame.BodySummary{Count: 1}))
		must(t, err)
		var records, again []Record
		for r := range b.Records() {
			r.Offset = int64(len(records))
			r.DelayMS = 0 // Reading has turned the delay into DeliverAt, which is what Add then stores.
			records = append(records, *r)
		}
		for r := range build(records).Records() {
			again = append(again, *r)
		}
		equal(t, "difference", cmp.Diff(records, again, cmpopts.EquateEmpty()), "")
	})
}
