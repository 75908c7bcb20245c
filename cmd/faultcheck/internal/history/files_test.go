package history

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/millrace-mq/millrace/store"
)

const firstSegment = "00000000000000000000.log"

// segment returns a segment file written by package store, with the records "a"
// and "b" in one batch and "c" in another. "b" has a key and a delivery time, and "c"
// is the key of a binary value.
func segment(t *testing.T) []byte {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := t.TempDir()
	dir, err := store.OpenDir(path, store.Options{})
	must(err)
	log, err := dir.Open(store.PartitionID{Topic: "t", TopicID: "id"}, store.Policy{SegmentBytes: 1 << 20})
	must(err)
	for _, records := range [][]store.Record{
		{{Value: []byte(`"a"`)}, {KeyKind: store.TextKey, Key: []byte("k"), DeliverAt: 1 << 40, Value: []byte(`"b"`)}},
		{{KeyKind: store.TextKey, Key: []byte("c"), Binary: true, Value: []byte{0xff}}},
	} {
		var batch store.Builder
		for _, record := range records {
			batch.Add(&record)
		}
		_, err := log.Append(batch.Finish(""), 1, store.AnyOffset)
		must(err)
	}
	must(dir.Close())
	content, err := os.ReadFile(filepath.Join(path, "t-0", firstSegment))
	must(err)
	return content
}

func TestReadLogReadsWhatTheStoreWrites(t *testing.T) {
	got, flaw := ReadSegmentFiles(fstest.MapFS{firstSegment: {Data: segment(t)}, "00000000000000000003.log": {}}, 0)
	if flaw != nil || len(got) != 3 || got[0].Value+got[1].Value+got[2].Value != "abc" || got[0].Checksum == got[2].Checksum {
		t.Errorf("got %v, %v", got, flaw)
	}
}

func TestReadLogStopsAtAnyDamage(t *testing.T) {
	intact := segment(t)
	for position := range intact {
		flipped := slices.Clone(intact)
		flipped[position] ^= 1
		if got, flaw := ReadSegmentFiles(fstest.MapFS{firstSegment: {Data: flipped}}, 0); flaw == nil || len(got) > 2 {
			t.Errorf("with byte %d flipped: got %v, %v", position, got, flaw)
		}
		if got, flaw := ReadSegmentFiles(fstest.MapFS{firstSegment: {Data: intact[:position]}, "00000000000000000003.log": {}}, 0); flaw == nil || len(got) > 2 {
			t.Errorf("cut at byte %d: got %v, %v", position, got, flaw)
		}
	}
}

func TestReadCutLogStartsAtTheFirstSegment(t *testing.T) {
	whole := segment(t)
	first, _ := checkBatch(whole, 0)
	cut := fstest.MapFS{"00000000000000000002.log": {Data: whole[len(first):]}}
	start, _ := FirstOffset(cut)
	if end, flaw := FindEnd(cut, start); flaw != nil || end != 3 {
		t.Errorf("the end is %d, %v", end, flaw)
	}
	if got, flaw := ReadSegmentFiles(cut, start); flaw != nil || start != 2 || len(got) != 1 || got[0].Value != "c" {
		t.Errorf("got %d, %v, %v", start, got, flaw)
	}
	if got, flaw := ReadSegmentFiles(cut, 0); flaw == nil {
		t.Errorf("ReadLog accepted a log without its beginning: %v", got)
	}
}
