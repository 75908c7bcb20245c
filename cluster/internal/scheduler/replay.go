package scheduler

import (
	"errors"
	"fmt"
	"slices"
)

// maxPartitions keeps a malformed entry from allocating without bound.
const maxPartitions = 1 << 20

// statesBefore lists, for each kind of entry that is about one open record, the states that the record can be in.
var statesBefore = [kindCount][]recordState{
	kindLease: {ready}, kindExtend: {leased}, kindRelease: {leased}, kindFail: {leased},
	kindDone:    {delayed, blocked, ready, leased, backoff, dead},
	kindRedrive: {dead}, kindDiscard: {dead}, kindJoinLine: {blocked},
}

// statesAfter lists the values of the state field, for each kind of entry that has one.
var statesAfter = [kindCount][]recordState{
	kindOpen: {delayed, ready}, kindFail: {backoff, dead}, kindRecord: {delayed, blocked, ready, backoff, dead},
}

// Replay applies entries that came from TakeEntries or Snapshot. After an error,
// the scheduler must not be used.
func (s *Scheduler) Replay(entries []byte) error {
	var e logEntry
	for rest := entries; len(rest) > 0; {
		at := len(entries) - len(rest)
		var r *openRecord
		var err error
		if rest, err = e.decode(rest); err == nil {
			r, err = s.checkEntry(&e)
		}
		if err != nil {
			return fmt.Errorf("entry of kind %d at byte %d: %w", e.kind, at, err)
		}
		s.apply(&e, r)
	}
	return nil
}

// checkEntry verifies that an entry can follow those before it. If the entry is about one
// open record, checkEntry returns that record.
func (s *Scheduler) checkEntry(e *logEntry) (*openRecord, error) {
	switch {
	case e.kind == 0 || e.kind >= kindCount:
		return nil, errors.New("this release does not know the kind")
	case e.partition < 0 || e.partition >= maxPartitions || e.offset < 0 || e.offset >= 1<<62:
		return nil, errors.New("the partition or the offset is out of range")
	case statesAfter[e.kind] != nil && !slices.Contains(statesAfter[e.kind], recordState(e.state)):
		return nil, errors.New("the state is not valid for the kind")
	case statesBefore[e.kind] == nil:
		return nil, s.checkEntryWithoutOpenRecord(e)
	}
	r := s.findOpenRecord(ID{int(e.partition), e.offset})
	switch {
	case r == nil || !slices.Contains(statesBefore[e.kind], r.state):
		return nil, errors.New("the record is not open, or is in another state")
	case e.kind == kindJoinLine && (r.nextInLine != nil || s.lines[r.key] == nil):
		return nil, errors.New("the record has no line to join")
	}
	return r, nil
}

// checkEntryWithoutOpenRecord verifies an entry that is not about a record that is already open.
func (s *Scheduler) checkEntryWithoutOpenRecord(e *logEntry) error {
	switch {
	case e.kind != kindOpen && e.kind != kindRecord && e.kind != kindPosition:
		return nil
	case e.offset < s.getOrAddPartition(int(e.partition)).next:
		return errors.New("the offset has already been read")
	case e.kind != kindRecord:
		return nil
	case e.count < 0 || e.count > int64(len(s.errorTexts))+1:
		return errors.New("the error's number is unknown")
	case e.key != 0 && (recordState(e.state) == ready || recordState(e.state) == backoff) && s.lines[uint64(e.key)] != nil:
		return errors.New("another record is already first in the key's line")
	}
	return nil
}
