package store

// FirstAppendTime returns the append time of the first record in the offsets [from, to), and whether there
// is one. It reads only a batch header, unless compaction or compression has rewritten the batch. Its
// errors are those of Read.
func (l *Log) FirstAppendTime(from, to int64) (epochMS int64, found bool, err error) {
	if header := l.headerAt(from); header != nil && from < to && !header.IsRewritten() && header.Count() > 0 {
		return header.AppendTime(), true, nil
	}
	for q := (Query{From: from, To: min(to, l.snapshot().end.offset), MaxBytes: 1, Window: AllTime}); q.From < q.To; {
		batches, next, err := l.Read(nil, q)
		if err != nil {
			return 0, false, err
		}
		for batch := range Batches(batches) {
			for r := range batch.Records() {
				if r.Offset >= from && r.Offset < to {
					return r.AppendTime, true, nil
				}
			}
		}
		q.From = next
	}
	return 0, false, nil
}

// headerAt returns the header of the batch that covers offset. It returns nil if that cannot be read,
// and leaves it to Read to rebuild the index or to name the damage.
func (l *Log) headerAt(offset int64) Batch {
	l.readMu.RLock()
	defer l.readMu.RUnlock()
	v := l.snapshot()
	if v.checkReadable(offset) != nil {
		return nil
	}
	header, err := v.segments[v.segmentIndexOf(offset)].HeaderAt(offset)
	if err != nil {
		return nil
	}
	return Batch(header)
}
