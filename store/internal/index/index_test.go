package index

import (
	"bytes"
	"errors"
	"testing"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/memfs"
)

func emptyFile() File { return File{Disk: disk.New(memfs.New(), 1), Path: "/index", Base: 10, Seed: 7} }

// storedFile returns an index file with three entries.
func storedFile(t testing.TB) File {
	f := emptyFile()
	x := New(f, false)
	for i := range int64(3) {
		b := frame.Wrap(make([]byte, ChunkBytes), frame.BodySummary{Count: 1})
		b.SetLeaderFields(f.Base+i, 0, 0)
		x.Add(b)
	}
	if err := x.Flush(); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestAnIndexIsValidOnlyForItsOwnSegment(t *testing.T) {
	f := storedFile(t)
	if x, err := Load(f); err != nil || x.Last().Next != 13 {
		t.Fatalf("its own segment: got %+v, %v", x.Last(), err)
	}
	otherPartition, otherSegment := f, f
	otherPartition.Seed++
	otherSegment.Base--
	for _, other := range []File{otherPartition, otherSegment} {
		if _, err := Load(other); !errors.Is(err, ErrMismatch) {
			t.Errorf("%+v: got %v, want ErrMismatch", other, err)
		}
	}
}

func FuzzIndex(f *testing.F) {
	stored, seed := storedFile(f), make([]byte, 3*EntryBytes)
	if err := stored.Disk.ReadAt(stored.Path, seed, 0); err != nil {
		f.Fatal(err)
	}
	f.Add(seed, int64(11), false)
	f.Add(seed, int64(12), true)
	f.Fuzz(func(t *testing.T, data []byte, offset int64, sign bool) {
		file := emptyFile()
		data = bytes.Clone(data)
		// Random bytes almost never have valid checksums, so set them.
		for i := 0; sign && i < len(data)/EntryBytes; i++ {
			entry := data[i*EntryBytes:]
			le.PutUint32(entry[checksumAt:], checksum(entry, &file, i))
		}
		if err := file.Disk.WriteAt(file.Path, data, 0); err != nil {
			t.Fatal(err)
		}
		if err := findAndEncode(file, data, max(offset, file.Base)); err != nil && !errors.Is(err, ErrMismatch) {
			t.Fatal(err)
		}
	})
}

// findAndEncode looks offset up, and checks that the entry found is what data holds.
func findAndEncode(file File, data []byte, offset int64) error {
	x, err := Load(file)
	if err != nil {
		return err
	}
	r := x.Reader()
	defer r.Close()
	i, err := r.Find(offset)
	if err != nil || i == r.Len() {
		return err
	}
	e, err := r.At(i)
	if err != nil {
		return err
	}
	again := make([]byte, EntryBytes)
	if e.encode(again, &file, i); !bytes.HasPrefix(data[i*EntryBytes:], again) || e.Next <= offset {
		return errors.New("the entry found is not the one stored, or ends before the offset")
	}
	return nil
}
