package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// AnyOffset tells Append to accept whatever offset comes next, instead of expecting a specific one.
const AnyOffset int64 = -1

// AppendOptions say how a leader appends a batch.
type AppendOptions struct {
	Epoch int32
	// ExpectedOffset is the offset that the first stored record must get, or AnyOffset.
	ExpectedOffset int64
	// IgnoreKeyMismatch makes a batch with a remembered idempotency key a duplicate whatever its records
	// are.
	IgnoreKeyMismatch bool
	// AllowLostMarks lets a batch with sources be checked against the marks that are left after damage.
	AllowLostMarks bool
	// Condition, if set, must hold for the batch to be appended. The log must be compacted.
	Condition *Condition
}

// Appended says what became of a batch. For a batch whose key the log remembers, it says what became of
// the first copy.
type Appended struct {
	// Span holds the offsets of what was stored, and is empty if nothing was.
	Span
	// Duplicates holds the records that were dropped because of their sources' marks.
	Duplicates RecordSet
	// The result is final once the offsets below DependsOn are committed. They include the first copy of
	// every duplicate, and are fsynced.
	DependsOn int64
	// Epoch is the leader epoch of what was stored. It is set only by a compacted log.
	Epoch int32
}

// Append is AppendWith for callers that need only the offsets.
func (l *Log) Append(b Batch, epoch int32, expected int64) (Span, error) {
	appended, err := l.AppendWith(b, AppendOptions{Epoch: epoch, ExpectedOffset: expected})
	return appended.Span, err
}

// AppendWith writes a batch on the leader. It sets the offsets, the leader epoch and the append time in
// b's header, in place, and returns once b is fsynced. Concurrent calls share writes and fsyncs.
//
// b's idempotency key is looked up before any other check. If the log remembers the key, AppendWith
// writes nothing and describes the first copy once that copy is fsynced. Next, o.Condition is checked.
// Then records at or below their sources' marks are dropped. If there are any, the log stores a new batch
// with the rest, or nothing.
//
// After an error that matches ErrUncertain the batch may or may not be in the log. After any other
// (ErrKeyMismatch, *ConditionError, *OffsetConflictError, ErrTooManySources, ErrMarksLost, ErrFull,
// ErrFailed, ErrClosed, an error of ReadKey, a malformed batch, an epoch below the log's last epoch) nothing was written.
func (l *Log) AppendWith(b Batch, o AppendOptions) (Appended, error) {
	f, err := parseForAppend(b)
	if err != nil {
		return Appended{}, fmt.Errorf("append: %w", err)
	}
	if err := l.raiseFormatFor(f); err != nil {
		return Appended{}, err
	}
	hasSpace := l.reserve.TryAcquire(int64(len(f)))
	if hasSpace {
		defer l.reserve.Release(int64(len(f)))
	}
	var search keySearch
	if o.Condition != nil {
		search, err = l.lockWithKeySearched(f, o.Condition.Key)
	} else {
		err = l.lockWithTablesLoaded(f, f.HasSources())
	}
	if err != nil {
		return Appended{}, err
	}
	now := l.now().UnixMilli()
	if first, found := l.findBatchWithSameKey(f, now); found {
		pending := l.pendingWriteFor(first.Next())
		l.mu.Unlock()
		return l.describeFirstCopy(f, first, pending, o)
	}
	if o.Condition != nil {
		if latest, next := search.version(); search.err != nil || !o.Condition.Holds(latest) {
			pending := l.pendingWriteFor(next)
			l.mu.Unlock()
			return Appended{}, cmp.Or(search.err, l.awaitOthersWrite(pending, next), error(&ConditionError{Latest: latest, DependsOn: next}))
		}
	}
	appended, pending, err := l.enqueueWithoutDuplicates(f, o, max(now, l.lastAppend), hasSpace)
	l.mu.Unlock()
	if err == nil {
		err = l.flushOrAwaitSync(pending, appended.DependsOn)
	}
	if err != nil {
		return Appended{}, err
	}
	return appended, nil
}

// parseForAppend verifies that b is exactly one batch that a leader may append.
func parseForAppend(b Batch) (frame.Frame, error) {
	f, err := frame.Parse(b)
	if err == nil && len(f) != len(b) {
		err = errors.New("more bytes follow the batch")
	} else if err == nil && f.IsRewritten() {
		err = errors.New("the batch is a rewritten one")
	}
	return f, err
}

// enqueueWithoutDuplicates drops the records of f that are at or below their sources' marks, gives the
// rest the log's next offsets and queues them for writing. The caller must have locked mu with
// lockWithTablesLoaded.
func (l *Log) enqueueWithoutDuplicates(f frame.Frame, o AppendOptions, appendTime int64, hasSpace bool) (a Appended, _ pendingWrite, err error) {
	if f.HasSources() {
		marks := l.marks.table
		if marks.Incomplete && !o.AllowLostMarks {
			return Appended{}, pendingWrite{}, ErrMarksLost
		}
		if f, a.Duplicates, err = withoutDuplicates(f, marks, appendTime); f == nil {
			a.DependsOn = marks.Offset
			return a, l.pendingWriteFor(a.DependsOn), err
		}
	}
	if err := l.checkWrite(o.Epoch, o.ExpectedOffset, hasSpace); err != nil {
		return Appended{}, pendingWrite{}, err
	}
	f.SetLeaderFields(l.queued.offset, o.Epoch, appendTime)
	a.Span, a.DependsOn = Span{f.BaseOffset(), f.NextOffset()}, f.NextOffset()
	if l.policy.Compact {
		a.Epoch = o.Epoch
	}
	return a, l.enqueue(f), nil
}

// lockWithTablesLoaded loads the table that would hold f's idempotency or retry key and, if withMarks is
// set, the marks. f may be nil. It returns with mu locked, unless it returns an error.
func (l *Log) lockWithTablesLoaded(f frame.Frame, withMarks bool) error {
	for {
		l.mu.Lock()
		if l.closed {
			l.mu.Unlock()
			return ErrClosed
		}
		keys, marks := l.tablesToLoad(f, withMarks)
		if keys == nil && !marks {
			return nil
		}
		l.mu.Unlock()

		var err error
		l.adminMu.Lock()
		if keys != nil {
			err = l.loadKeyTable(keys)
		} else {
			err = l.loadMarks()
		}
		l.adminMu.Unlock()
		if err != nil {
			return err
		}
	}
}

// tablesToLoad returns what lockWithTablesLoaded has yet to load: the table for f's key, or nil, and whether
// the marks are missing. The caller must hold mu.
func (l *Log) tablesToLoad(f frame.Frame, withMarks bool) (keys *idempotencyKeyTable, marks bool) {
	if keys = l.keys.tableFor(f); keys != nil && keys.unloadedBelow <= 0 {
		keys = nil
	}
	return keys, withMarks && l.marks.table == nil
}

// checkWrite returns an error if the log cannot accept a batch with this epoch at the expected offset.
// hasSpace tells whether the disk has enough free space for the batch. The caller must hold mu.
func (l *Log) checkWrite(epoch int32, expectedOffset int64, hasSpace bool) error {
	switch {
	case l.closed:
		return ErrClosed
	case l.failure != nil:
		return l.failure
	case expectedOffset != AnyOffset && expectedOffset != l.queued.offset:
		return &OffsetConflictError{Next: l.queued.offset}
	case epoch < max(l.queued.epoch, 0):
		return fmt.Errorf("epoch %d is below the log's epoch %d", epoch, max(l.queued.epoch, 0))
	case !hasSpace:
		return ErrFull
	}
	return nil
}

// raiseFormatFor raises the data folder's format if one of the batches needs format 2. Its error
// matches ErrClosed or ErrFailed. The caller must hold none of the log's locks except repairMu.
func (l *Log) raiseFormatFor(batches ...frame.Frame) error {
	if !slices.ContainsFunc(batches, frame.Frame.NeedsFormat2) {
		return nil
	}
	err := l.raiseFormat()
	if err != nil && !errors.Is(err, ErrClosed) {
		return fmt.Errorf("%w: raise the data folder's format: %w", ErrFailed, err)
	}
	return err
}
