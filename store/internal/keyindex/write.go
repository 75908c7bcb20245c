package keyindex

import (
	"encoding/binary"
	"errors"
)

// writeBufferBytes is the size of each write and fsync of a run.
const writeBufferBytes = 4 << 20

// runWriter writes the file of a new run.
type runWriter struct {
	run     *Run
	buf     []byte // buf holds the blocks that are not written yet. The last one is being filled.
	written int64  // written is the number of blocks before buf.
}

// writeRun writes a run with at most maxKeys entries, which fill must pass to add in order of their hashes.
// The header is written last, so an unfinished file is not a valid run. A lost run is built again, so the
// folder is not synced.
func (f *Folder) writeRun(span, hidden Span, maxKeys int64, fill func(add func(entry) error) error) (*Run, error) {
	r := f.runAt(span)
	r.header = header{Version: version, Buckets: maxKeys/bucketEntries + 1, Hidden: hidden}
	size := (r.Buckets + 1) * blockBytes
	if err := f.CheckRoom(size); err != nil {
		return nil, err
	}
	w := runWriter{run: r, buf: make([]byte, 0, min(size, writeBufferBytes))}
	err := r.Remove()
	if err == nil {
		err = fill(w.add)
	}
	if err == nil {
		err = w.finish()
	}
	if err != nil {
		return nil, errors.Join(err, r.Remove())
	}
	return r, nil
}

func (w *runWriter) add(e entry) error {
	r := w.run
	for r.Blocks <= r.bucketOf(e.hash) || countIn(w.lastBlock()) == blockEntries {
		if len(w.buf) >= writeBufferBytes {
			if err := w.flush(); err != nil {
				return err
			}
		}
		w.buf = append(w.buf, make([]byte, blockBytes)...)
		r.Blocks++
	}
	block := w.lastBlock()
	count := countIn(block)
	stored := block[blockHeadBytes+count*entryBytes:]
	le.PutUint64(stored, e.hash.hi)
	le.PutUint64(stored[8:], e.hash.lo)
	le.PutUint64(stored[16:], uint64(e.record))
	le.PutUint32(block[4:], uint32(count+1))
	r.Keys++
	return nil
}

func (w *runWriter) lastBlock() []byte { return w.buf[len(w.buf)-blockBytes:] }

func (w *runWriter) flush() error {
	position := (w.written + 1) * blockBytes
	for rest := w.buf; len(rest) > 0; rest, w.written = rest[blockBytes:], w.written+1 {
		le.PutUint32(rest, w.run.checksum(rest, w.written))
	}
	err := w.run.disk.WriteAt(w.run.path, w.buf, position)
	w.buf = w.buf[:0]
	return err
}

func (w *runWriter) finish() error {
	if err := w.flush(); err != nil {
		return err
	}
	block := make([]byte, blockBytes)
	_, _ = binary.Encode(block[4:], le, &w.run.header) // Encode cannot fail, because block is large enough.
	le.PutUint32(block, w.run.checksum(block, -1))
	return w.run.disk.WriteAt(w.run.path, block, 0)
}
