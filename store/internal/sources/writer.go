package sources

import (
	"encoding/binary"
	"fmt"
)

// Writer builds a Section. The zero value is ready to use.
type Writer struct {
	sources    []writtenSource
	indexes    map[string]int // indexes maps a name to its index in sources.
	current    int            // current is the index of the source that was added last.
	entryBytes int
	origins    []byte
	records    int // records is the number of records that origins describes.
}

type writtenSource struct {
	name        string
	first, last int64
}

// Reset empties the writer but keeps its buffers.
func (w *Writer) Reset() {
	clear(w.indexes)
	*w = Writer{sources: w.sources[:0], indexes: w.indexes, origins: w.origins[:0]}
}

// Add sets the origin of the batch's record with this index, which must be higher than in every
// earlier call. The records in between have no source. After an error the writer is unchanged.
func (w *Writer) Add(record int, o Origin) error {
	if o.Sequence < 0 {
		return fmt.Errorf("sequence %d is negative", o.Sequence)
	}
	if err := w.selectSource(o); err != nil {
		return err
	}
	source := &w.sources[w.current]
	if o.Sequence < source.last {
		return fmt.Errorf("sequence %d of source %q is below its earlier sequence %d", o.Sequence, o.Name, source.last)
	}
	for ; w.records < record; w.records++ {
		w.origins = append(w.origins, 0)
	}
	w.origins = binary.AppendUvarint(w.origins, uint64(w.current+1))
	w.origins = binary.AppendUvarint(w.origins, uint64(o.Sequence-source.last))
	source.last, w.records = o.Sequence, record+1
	return nil
}

// selectSource makes the source of o the current one, and adds it if it is new.
func (w *Writer) selectSource(o Origin) error {
	if !w.Empty() && w.sources[w.current].name == string(o.Name) {
		return nil
	}
	i, known := w.indexes[string(o.Name)]
	if !known {
		name := string(o.Name)
		if err := checkName(name); err != nil {
			return err
		}
		if w.indexes == nil {
			w.indexes = map[string]int{}
		}
		i = len(w.sources)
		w.indexes[name], w.sources = i, append(w.sources, writtenSource{name, o.Sequence, o.Sequence})
		w.entryBytes += entryBytes + len(name)
	}
	w.current = i
	return nil
}

func checkName(name string) error {
	if name == "" || len(name) > MaxNameBytes {
		return fmt.Errorf("a source's name must have 1 to %d bytes, not %d", MaxNameBytes, len(name))
	}
	return nil
}

// Empty reports whether no record has a source. Such a batch has no section.
func (w *Writer) Empty() bool { return len(w.sources) == 0 }

// Size is the number of bytes that AppendSection appends.
func (w *Writer) Size() int {
	if w.Empty() {
		return 0
	}
	return sectionHeadBytes + w.entryBytes + len(w.origins)
}

// AppendSection appends the section to dst, unless the writer is empty.
func (w *Writer) AppendSection(dst []byte) []byte {
	if w.Empty() {
		return dst
	}
	dst = le.AppendUint32(append(dst, kindSet), uint32(len(w.sources)))
	for _, s := range w.sources {
		dst = appendEntry(dst, s.name, s.first, s.last)
	}
	return append(dst, w.origins...)
}

// ForgetSection returns the section of a batch that removes the mark of one source.
func ForgetSection(name string) ([]byte, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	return appendEntry(le.AppendUint32([]byte{kindForget}, 1), name, 0, 0), nil
}
