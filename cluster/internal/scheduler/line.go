package scheduler

// makeReadyOrBlock makes a record that is due ready, or blocks it behind the other records with its
// key.
func (s *Scheduler) makeReadyOrBlock(r *openRecord) {
	if r.key == 0 || s.appendToKeyLine(r) {
		s.setRecordState(r, ready)
	} else {
		s.setRecordState(r, blocked)
	}
}

// appendToKeyLine puts a record at the end of its key's line, and reports whether it is the only
// one there.
func (s *Scheduler) appendToKeyLine(r *openRecord) (first bool) {
	last := s.lines[r.key]
	s.lines[r.key] = r
	if last == nil {
		r.nextInLine = r
		return true
	}
	r.nextInLine, last.nextInLine = last.nextInLine, r
	return false
}

// advanceKeyLine removes the finished and dead records from the front of a line, and
// makes the record that is then first ready. A record that finishes while it is
// blocked stays linked until it reaches the front.
func (s *Scheduler) advanceKeyLine(key uint64) {
	last := s.lines[key]
	first := last.nextInLine
	for first.state == finished || first.state == dead {
		if first == last {
			last.nextInLine = nil
			delete(s.lines, key)
			return
		}
		last.nextInLine, first.nextInLine = first.nextInLine, nil
		first = last.nextInLine
	}
	if first.state == blocked {
		s.setRecordState(first, ready)
	}
}
