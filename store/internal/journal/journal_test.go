package journal

import (
	"bytes"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// threeBlocks returns file 0 with one entry in each of its blocks, which have the same size.
func threeBlocks() (file []byte, entries []Entry) {
	for i := range int64(3) {
		w := []Write{{Entry{Folder: "t-0", TopicSum: 1, Generation: 2, Position: 5 * i, Next: i + 1, Epoch: 3}, []frame.Frame{[]byte("ab"), []byte("cde")}}}
		block, _ := encodeBlock(nil, 0, int64(len(file)), w, new(arena))
		file = append(file, block...)
		entries = append(entries, w[0].Entry)
	}
	return file, entries
}

func read(files ...[]byte) Contents {
	var listing []vfs.Entry
	byPath := map[string][]byte{}
	for n, data := range files {
		name := filePath("", uint64(n))
		listing, byPath[name] = append(listing, vfs.Entry{Name: name}), data
	}
	c, _ := Read("", listing, func(path string) ([]byte, error) { return byPath[path], nil })
	return c
}

func TestBadBytesAreTornOnlyInTheLastBlockOfAnUnfinishedFile(t *testing.T) {
	file, entries := threeBlocks()
	block, name := int64(len(file)/3), filePath("", 0)
	zeroed := func(from, to int64) []byte {
		data := slices.Clone(file)
		clear(data[from:to])
		return data
	}
	damaged := entries[2]
	damaged.Data = nil
	for title, c := range map[string]struct {
		files   [][]byte
		entries []Entry
		flaws   []Flaw
	}{
		"intact":                {[][]byte{file}, entries, nil},
		"header and list":       {[][]byte{zeroed(0, block/2-3)}, entries, nil},
		"a whole block":         {[][]byte{zeroed(block, 2*block)}, []Entry{entries[0], entries[2]}, []Flaw{{name, block, block, false}}},
		"cut short":             {[][]byte{file[:2*block+40]}, entries[:2], []Flaw{{name, 2 * block, 40, true}}},
		"the last batches":      {[][]byte{zeroed(2*block, 3*block-block/2)}, entries[:2], []Flaw{{name, 2 * block, block, true}}},
		"the same, then a file": {[][]byte{zeroed(2*block, 3*block-block/2), nil}, []Entry{entries[0], entries[1], damaged}, nil},
		"another file's blocks": {[][]byte{nil, file}, nil, []Flaw{{filePath("", 1), 0, 3 * block, true}}},
	} {
		got := read(c.files...)
		if diff := cmp.Diff(c.entries, got.Entries["t-0"]) + cmp.Diff(c.flaws, got.Flaws); diff != "" {
			t.Errorf("%s: -want +got:\n%s", title, diff)
		}
	}
}

func TestLargeEntriesAreCompressedOneByOne(t *testing.T) {
	noise := make([]byte, 20_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var writes []Write
	for i, data := range [][]byte{make([]byte, 500_000), noise, []byte("small"), bytes.Repeat([]byte("text "), 1000), noise} {
		writes = append(writes, Write{Entry{Folder: "t-0", Next: int64(i + 1)}, []frame.Frame{data}})
	}
	block, plainBytes := encodeBlock(nil, 0, 0, writes, new(arena))
	if plainBytes < 545_000 || len(block) > 70_000 {
		t.Errorf("%d bytes are stored in %d", plainBytes, len(block))
	}
	var want []Entry
	for _, w := range writes {
		w.Data = w.Batches[0]
		want = append(want, w.Entry)
	}
	if got := read(block); !reflect.DeepEqual(got.Entries["t-0"], want) {
		t.Error("the entries have changed")
	}
	block[1000]++
	want[0].Data = nil
	if got := read(block, nil); !reflect.DeepEqual(got.Entries["t-0"], want) {
		t.Error("damage in the first entry must affect that entry alone")
	}
}

func TestTheSampleOfACompressedEntryIsRead(t *testing.T) {
	want := Entry{Folder: "t-0", TopicSum: 1, Generation: 2, Segment: 3, Position: 4, Next: 5, Epoch: 6, Data: bytes.Repeat([]byte("text "), 500)}
	sample, err := os.ReadFile("testdata/compressed.journal")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Contents{Entries: map[string][]Entry{"t-0": {want}}}, read(sample)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// FuzzRead also gives the input's first block valid checksums, so that the fuzzer gets past them.
func FuzzRead(f *testing.F) {
	file, _ := threeBlocks()
	f.Add(file, true)
	f.Add(file[:200], false)
	f.Fuzz(func(t *testing.T, data []byte, fixChecksums bool) {
		if data = slices.Clone(data); fixChecksums && len(data) >= headerBytes {
			listEnd := min(int64(len(data)), headerBytes+int64(le.Uint32(data[24:])))
			le.PutUint32(data[32:], frame.Checksum(data[headerBytes:listEnd]))
			le.PutUint32(data, frame.Checksum(data[checksumBytes:headerBytes]))
		}
		c := read(data)
		for _, entries := range c.Entries {
			for _, e := range entries {
				if e.Position < 0 || e.Segment < 0 || e.Next <= e.Segment || len(e.Data) > maxExpansion*len(data) {
					t.Fatalf("got the entry %+v", e)
				}
			}
		}
		for _, flaw := range c.Flaws {
			if flaw.Bytes <= 0 || flaw.Position < 0 || flaw.Position+flaw.Bytes > int64(len(data)) {
				t.Fatalf("got %+v in %d bytes", flaw, len(data))
			}
		}
	})
}
