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
// and "b" in one batch and "c" in another.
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
	for _, values := range [][]string{{`"a"`, `"b"`}, {`"c"`}} {
		var batch store.Builder
		for _, value := range values {
			batch.Add(&store.Record{Value: []byte(value)})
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
	got, flaw := ReadLog(fstest.MapFS{firstSegment: {Data: segment(t)}, "00000000000000000003.log": {}})
	if flaw != nil || len(got) != 3 || got[0].Value+got[1].Value+got[2].Value != "abc" || got[0].Checksum == got[2].Checksum {
		t.Errorf("got %v, %v", got, flaw)
	}
}

func TestReadLogStopsAtAnyDamage(t *testing.T) {
	intact := segment(t)
	for position := range intact {
		flipped := slices.Clone(intact)
		flipped[position] ^= 1
		if got, flaw := ReadLog(fstest.MapFS{firstSegment: {Data: flipped}}); flaw == nil || len(got) > 2 {
			t.Errorf("with byte %d flipped: got %v, %v", position, got, flaw)
		}
		if got, flaw := ReadLog(fstest.MapFS{firstSegment: {Data: intact[:position]}, "00000000000000000003.log": {}}); flaw == nil || len(got) > 2 {
			t.Errorf("cut at byte %d: got %v, %v", position, got, flaw)
		}
	}
}
