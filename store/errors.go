package store

import (
	"errors"
	"fmt"
	"syscall"
)

// Errors to match with errors.Is. A write that fails has written nothing unless its error
// matches ErrUncertain.
var (
	// ErrUncertain means that a write failed after its bytes may have reached the file.
	ErrUncertain = errors.New("the write may or may not have been stored")
	// ErrFull means that the disk is full, or down to the free-space reserve.
	ErrFull = errors.New("the disk is full")
	// ErrFailed means that the log takes no writes until it has recovered, which it does by itself.
	ErrFailed = errors.New("the log is not taking writes")
	// ErrClosed means that the log or its data folder has been closed or removed.
	ErrClosed = errors.New("the log is closed")
	// ErrKeyMismatch means that the log has other records under the batch's idempotency key.
	ErrKeyMismatch = errors.New("the idempotency key was used for other records")
	// ErrOutOfRange means that an offset is outside the log.
	ErrOutOfRange = errors.New("the offset is out of range")
)

// OffsetConflictError means that a write was meant for another offset than the log's next.
type OffsetConflictError struct{ Next int64 }

func (e *OffsetConflictError) Error() string {
	return fmt.Sprintf("the log's next offset is %d", e.Next)
}

// RoomError means that a read needs a Query.RoomBytes of at least NeedBytes.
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

// markFull makes an error of the operating system match ErrFull if it is for want of space.
func markFull(err error) error {
	if outOfSpace(err) && !errors.Is(err, ErrFull) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

func outOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
