package store

import (
	"errors"
	"sync"
)

// visitBytes is about how much the store reads at a time when it goes through a log itself.
const visitBytes = 256 << 10

var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// putReadBuffer returns a buffer to the pool, unless a very large batch has made it grow.
func putReadBuffer(buffer *[]byte) {
	if cap(*buffer) <= 16*visitBytes {
		readBuffers.Put(buffer)
	}
}

// visitBatches calls visit with each batch that overlaps the offsets [from, to). The batch is valid only
// during the call. It passes damage to onDamage and continues after it, or fails if onDamage is nil. An
// error from either function ends the visit. The caller must hold no lock from adminMu on.
func (l *Log) visitBatches(from, to int64, visit func(Batch) error, onDamage func(*CorruptError) error) error {
	buffer := readBuffers.Get().(*[]byte)
	defer putReadBuffer(buffer)
	for from < to {
		batches, next, err := l.Read((*buffer)[:0], Query{From: from, To: to, MaxBytes: visitBytes, Window: AllTime})
		if damage, ok := errors.AsType[*CorruptError](err); ok && onDamage != nil {
			next, err = damage.To, onDamage(damage)
		}
		if err != nil {
			return err
		}
		if next == from { // The log has been truncated.
			return ErrOutOfRange
		}
		for b := range Batches(batches) {
			if err := visit(b); err != nil {
				return err
			}
		}
		*buffer, from = batches, next
	}
	return nil
}
