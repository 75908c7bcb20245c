package sources

import (
	"bytes"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

func FuzzSection(f *testing.F) {
	var w Writer
	for i, o := range []Origin{{[]byte("a"), 5}, {[]byte("b"), 0}, {[]byte("a"), 1 << 62}} {
		if err := w.Add(2*i, o); err != nil {
			f.Fatal(err)
		}
	}
	f.Add(w.AppendSection(nil), uint8(6))
	forget, _ := ForgetSection("a")
	f.Add(forget, uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, count uint8) {
		// data is also tested as a whole body, whose last bytes claim the length of its section.
		body := frame.Wrap(append(make([]byte, frame.HeaderBytes), data...), frame.BodySummary{Count: 1, SectionBytes: int(count)})
		if parsed, err := frame.Parse(body); err == nil && parsed.HasSources() {
			new(Table).Apply(parsed)
		}

		section, err := ParseSection(data)
		if err != nil {
			return
		}
		origins, err := section.Origins(int(count))
		if err != nil {
			return
		}
		var w Writer
		for i, o := range origins {
			if o.Name != nil && w.Add(i, o) != nil {
				return // The section lists one name twice.
			}
		}
		if w.Empty() {
			return
		}
		written := w.AppendSection(nil)
		if section, err = ParseSection(written); err != nil || len(written) != w.Size() {
			t.Fatalf("wrote %d bytes instead of %d, which give %v", len(written), w.Size(), err)
		}
		same := func(a, b Origin) bool { return bytes.Equal(a.Name, b.Name) && a.Sequence == b.Sequence }
		if again, err := section.Origins(int(count)); err != nil || !slices.EqualFunc(origins, again, same) {
			t.Fatalf("%v came back as %v, %v", origins, again, err)
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add(Snapshot{Offset: 7, Marks: []Mark{{"b", 1, 2}, {"a", 0, 1 << 40}}}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) >= versionAt { // Random bytes almost never have a valid checksum.
			data = append(le.AppendUint32(nil, frame.Checksum(data[versionAt:])), data[versionAt:]...)
		}
		table, err := Decode(data)
		if err != nil {
			return
		}
		encoded := table.Snapshot().Encode()
		again, err := Decode(encoded)
		if err != nil || !bytes.Equal(again.Snapshot().Encode(), encoded) || len(again.marks) != len(table.marks) {
			t.Fatalf("%x does not survive being decoded: %v", encoded, err)
		}
	})
}
