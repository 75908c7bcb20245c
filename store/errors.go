package store

import (
	"errors"
	"fmt"
	"syscall"
)

// Match these errors with errors.Is. A write that fails has written nothing unless its error matches
// ErrUncertain.
var (
	// ErrUncertain means that a write failed after its bytes may have reached the file.
	ErrUncertain = errors.New("the write may or may not have been stored")
	// ErrFull means that the disk is full, or that the write would leave less than
	// Options.MinFreeBytes.
	ErrFull = errors.New("the disk is full")
	// ErrFailed means that the log refuses writes after an I/O error. It recovers automatically.
	ErrFailed = errors.New("the log is not taking writes")
	// ErrClosed means that the log or its data folder has been closed or removed.
	ErrClosed = errors.New("the log is closed")
	// ErrKeyMismatch means that the batch's idempotency key was already used for different records.
	ErrKeyMismatch = errors.New("the idempotency key was used for other records")
	// ErrTooManySources means that the batch's new sources would take the log past MaxSources.
	ErrTooManySources = errors.New("the log has no room for another source")
	// ErrMarksLost means that damage hides some of the marks, so duplicates cannot all be recognised.
	ErrMarksLost = errors.New("damage hides some of the sources' marks")
	// ErrNotCompacted means that a call by key was made on a log whose Policy does not say Compact.
	ErrNotCompacted = errors.New("the log is not compacted")
	// ErrNeedsReset means that compaction has left a replica no way to agree with the others, except by
	// emptying its log and copying it again.
	ErrNeedsReset = errors.New("the compacted log must be emptied and copied again")
	// ErrSourceNotCompacted means that a repair could bring deleted values back. It can succeed with
	// another source, or once this one has compacted further.
	ErrSourceNotCompacted = errors.New("the other replica may hold values that this one has deleted")
	// ErrOutOfRange means that an offset is outside the log.
	ErrOutOfRange = errors.New("the offset is out of range")
)

// OffsetConflictError means that the offset a write expected is not the log's next offset, Next.
type OffsetConflictError struct{ Next int64 }

func (e *OffsetConflictError) Error() string {
	return fmt.Sprintf("the log's next offset is %d", e.Next)
}

// RoomError means that a read returned nothing because Query.RoomBytes was too small. NeedBytes is the
// value with which it can make progress.
type RoomError struct{ NeedBytes int }

func (e *RoomError) Error() string {
	return fmt.Sprintf("the read needs room for %d bytes", e.NeedBytes)
}

// CorruptError means that the offsets [From, To) cannot be read. The damage starts at the byte
// Position of File.
type CorruptError struct {
	From, To int64
	File     string
	Position int64
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("offsets %d to %d are damaged, from byte %d of %s", e.From, e.To-1, e.Position, e.File)
}

// wrapIfFull wraps err with ErrFull if it says that the disk or the quota is out of space.
func wrapIfFull(err error) error {
	if isOutOfSpace(err) && !errors.Is(err, ErrFull) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

func isOutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
