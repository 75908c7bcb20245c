package checkpoint

import (
	"bytes"
	"encoding/binary"
	"syscall"
	"testing"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/memfs"
)

func stateAt(end int64) State {
	return State{TopicID: "id", LogState: LogState{Start: 1, End: end, Committed: 2, LastAppend: 3, LastEpoch: 4, Partition: 5}}
}

func TestTornSaveLeavesTheStateBeforeIt(t *testing.T) {
	fsys := memfs.New()
	d := disk.New(fsys, 1)
	f, err := Load(d, "/")
	if err != nil {
		t.Fatal(err)
	}
	for end := int64(10); end < 14; end++ {
		fsys.SetHook(nil)
		if err := f.Save(stateAt(end)); err != nil {
			t.Fatal(err)
		}
		// Simulate a torn write: the save fails, and its slot is then corrupted.
		fsys.SetHook(func(memfs.Op) error { return syscall.EIO })
		if err := f.Save(stateAt(99)); err == nil {
			t.Fatal("the save did not fail")
		}
		fsys.SetHook(nil)
		if err := d.WriteAt(f.path, []byte("ruins"), int64((f.sequence+1)%2)*slotBytes+20); err != nil {
			t.Fatal(err)
		}
		if f, err = Load(d, "/"); err != nil || f.saved != stateAt(end) {
			t.Fatalf("got %+v, %v; want the state at %d", f.saved, err, end)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(append(encode(stateAt(7), 2), encode(stateAt(8), 3)...), false)
	f.Add(encode(stateAt(7), 1), true)
	f.Fuzz(func(t *testing.T, data []byte, sign bool) {
		data = bytes.Clone(data)
		// Random bytes almost never have valid checksums, so set them.
		for at := 0; sign && at+slotBytes <= len(data); at += slotBytes {
			binary.LittleEndian.PutUint32(data[at:], frame.Checksum(data[at+checksumBytes:at+slotBytes]))
		}
		s, sequence := Parse(data)
		if s.Start < 0 || s.Start > s.Committed || s.Committed > s.End {
			t.Fatalf("accepted %+v", s)
		}
		if again, n := Parse(encode(s, sequence)); again != s || n != sequence {
			t.Fatalf("%+v came back as %+v", s, again)
		}
	})
}
