package keyindex

import "slices"

// Pace is called with the number of bytes that a long operation is about to read. It may wait, and its
// error ends the operation.
type Pace func(bytes int) error

// runReader reads a run's entries in order.
type runReader struct {
	run     *Run
	buf     []byte
	blocks  []byte // blocks is the part of buf that begins with the current block.
	read    int64  // read is the number of blocks read from the file.
	index   int    // index is that of the next entry in the current block.
	current entry
	done    bool
}

// advance makes the next entry the current one, or sets done.
func (r *runReader) advance(pace Pace) error {
	for len(r.blocks) == 0 || r.index == countIn(r.blocks) {
		if r.index = 0; len(r.blocks) > blockBytes {
			r.blocks = r.blocks[blockBytes:]
			continue
		}
		count := min(ioBlocks, r.run.Blocks-r.read)
		if r.done = count == 0; r.done {
			return nil
		}
		r.buf = slices.Grow(r.buf[:0], int(count*blockBytes))[:count*blockBytes]
		if err := pace(len(r.buf)); err != nil {
			return err
		}
		if err := r.run.readBlocks(r.buf, r.read); err != nil {
			return err
		}
		r.blocks, r.read = r.buf, r.read+count
	}
	r.current = entryIn(r.blocks, r.index)
	r.index++
	return nil
}

// visitLatest calls visit, in order of their hashes, with the latest entry of each key in the runs.
func visitLatest(runs []*Run, pace Pace, visit func(entry) error) error {
	readers := make([]runReader, len(runs))
	for i, run := range runs {
		readers[i].run = run
		if err := readers[i].advance(pace); err != nil {
			return err
		}
	}
	for {
		var latest *entry
		for i := range readers {
			if r := &readers[i]; !r.done && (latest == nil || r.current.hash.compare(latest.hash) <= 0) {
				latest = &r.current
			}
		}
		if latest == nil {
			return nil
		}
		e := *latest
		if err := visit(e); err != nil {
			return err
		}
		for i := range readers {
			if r := &readers[i]; !r.done && r.current.hash == e.hash {
				if err := r.advance(pace); err != nil {
					return err
				}
			}
		}
	}
}

// totals returns the number of the runs' entries, and a span that includes all their hidden offsets.
func totals(runs []*Run) (keys int64, hidden Span) {
	for _, r := range runs {
		keys, hidden = keys+r.Keys, hidden.union(r.Hidden)
	}
	return keys, hidden
}

// Merge writes one run that can replace consecutive runs. It leaves out the records below the offset
// start, and the tombstones below removedBelow.
func (f *Folder) Merge(runs []*Run, start, removedBelow int64, pace Pace) (*Run, error) {
	keys, hidden := totals(runs)
	return f.writeRun(Span{runs[0].First, runs[len(runs)-1].Next}, hidden, keys, func(add func(entry) error) error {
		return visitLatest(runs, pace, func(e entry) error {
			if offset := e.record.offset(); offset < start || e.record.isTombstone() && offset < removedBelow {
				return nil
			}
			return add(e)
		})
	})
}

// maxMergedRuns limits the runs in one merge, whose work for each key grows with their number.
const maxMergedRuns = 16

// PickMerge returns consecutive runs that are worth merging, or none. It picks at least minRuns, of which
// none is larger than all the later ones together, and which have at most maxKeys entries. Each entry is
// therefore merged a logarithmic number of times, and the number of runs stays logarithmic too.
func PickMerge(runs []*Run, minRuns int, maxKeys int64) []*Run {
	for end := len(runs); end >= minRuns; end-- {
		first, keys := end-1, runs[end-1].Keys
		for first > 0 && end-first < maxMergedRuns {
			// Runs of similar sizes, and all that are very small, count as no larger.
			previous := runs[first-1].Keys
			if previous > keys+keys/2+bucketEntries*ioBlocks || keys+previous > maxKeys {
				break
			}
			first, keys = first-1, keys+previous
		}
		if end-first >= minRuns {
			return runs[first:end]
		}
	}
	return nil
}
