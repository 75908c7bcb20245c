package scan

import (
	"bytes"
	"testing"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// FuzzWalk overwrites part of a segment and truncates its end. The pieces must still cover all bytes
// and all offsets, and must include every batch that was left intact.
func FuzzWalk(f *testing.F) {
	const batches, size = 6, frame.MinBytes + 12
	var intact []byte
	for i := range int64(batches) {
		b := frame.Wrap(make([]byte, size-frame.TrailerBytes), frame.BodySummary{Count: 1})
		b.SetLeaderFields(i, 0, 0)
		intact = append(intact, b...)
	}
	f.Add([]byte("junk"), uint16(size+8), uint16(0))
	f.Add(make([]byte, 150), uint16(size-20), uint16(30))
	// The last bytes of this file must not be mistaken for a trailer.
	f.Add(bytes.Repeat([]byte("0"), 121), uint16(80), uint16(73))
	f.Fuzz(func(t *testing.T, junk []byte, at, cut uint16) {
		data := bytes.Clone(intact)
		copy(data[int(at)%len(data):], junk)
		data = data[:len(data)-int(cut)%len(data)]
		file := File{Size: int64(len(data)), ReadAt: func(buf []byte, position int64) error {
			copy(buf, data[position:])
			return nil
		}}
		var last Piece
		var served [batches]bool
		err := Walk(file, 0, 0, SealedAt(batches), func(p Piece) error {
			if p.Position != last.End || p.Base != last.Next || p.End < p.Position || p.Next < p.Base || p.Kind == Torn {
				t.Fatalf("%+v follows %+v", p, last)
			}
			if last = p; p.Kind == Batch {
				served[p.Base] = true
			}
			return nil
		})
		if err != nil || last.End != file.Size || last.Next != batches {
			t.Fatalf("the walk ended with %+v, %v", last, err)
		}
		for i := range len(data) / size {
			if !served[i] && bytes.Equal(data[i*size:][:size], intact[i*size:][:size]) {
				t.Fatalf("the intact batch %d was lost", i)
			}
		}
	})
}
