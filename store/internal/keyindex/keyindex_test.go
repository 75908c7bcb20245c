package keyindex

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/memfs"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unpaced(int) error { return nil }

// newIndex returns an index with one run, which has the hashes at the offsets from 0 on.
func newIndex(t testing.TB, hashes []Hash) *Index {
	folder := &Folder{Disk: disk.New(memfs.New(), 8), Dir: "/", TableKeys: new(atomic.Int64), CheckRoom: func(int64) error { return nil }}
	x, err := folder.Load(Span{})
	must(t, err)
	for i, h := range hashes {
		x.Add(h, int64(i), false)
	}
	must(t, x.Flush())
	return x
}

func TestHashesThatDifferOnlyInTheirLastBitsAreDifferentKeys(t *testing.T) {
	var hashes []Hash // They all fall into the last bucket, which overflows several times.
	for i := range uint64(5 * blockEntries) {
		hashes = append(hashes, Hash{hi: 1<<64 - 1, lo: 2 * i})
	}
	x := newIndex(t, hashes)
	for i, h := range hashes {
		present, err := x.Find(h)
		must(t, err)
		absent, err := x.Find(Hash{h.hi, h.lo + 1})
		must(t, err)
		if present.Offset != int64(i) || absent.Offset != -1 {
			t.Fatalf("hash %d is at %d, and its neighbour at %d", i, present.Offset, absent.Offset)
		}
	}
	x.Add(hashes[7], 1000, true)
	x.Add(Hash{hashes[8].hi, hashes[8].lo + 1}, 1001, false)
	must(t, x.Flush())
	replaced, err := FindReplaced(x.Runs()[:1], x.Runs()[1:], unpaced)
	must(t, err)
	for i := range int64(len(hashes)) {
		if replaced.Has(i) != (i == 7) {
			t.Fatalf("offset %d is replaced: %t", i, replaced.Has(i))
		}
	}
}

// FuzzRun changes a run's header and its block, and gives both valid checksums.
func FuzzRun(f *testing.F) {
	f.Add([]byte{version, 0, 0, 0, 1}, []byte{blockEntries})
	f.Fuzz(func(t *testing.T, header, block []byte) {
		x := newIndex(t, []Hash{HashOf(nil)})
		run := x.Runs()[0]
		for i, change := range [][]byte{header, block} {
			buf := make([]byte, blockBytes)
			must(t, run.readBlocks(buf, int64(i-1)))
			copy(buf[4:], change)
			le.PutUint32(buf, run.checksum(buf, int64(i-1)))
			must(t, run.disk.WriteAt(run.path, buf, int64(i)*blockBytes))
		}
		x, err := x.folder.Load(Span{0, 1})
		must(t, err)
		if _, err = x.Find(HashOf(nil)); err == nil {
			err = visitLatest(x.Runs(), unpaced, func(entry) error { return nil })
		}
		if _, corrupt := errors.AsType[*CorruptError](err); !corrupt {
			must(t, err)
		}
	})
}
