package scheduler

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// entryKind says what an entry does. Logs store these numbers, so they never change.
// Each comment lists the fields that the kind uses.
type entryKind byte

const (
	// kindPosition moves a partition's position: partition, offset, epoch, and in count the filter errors on the way.
	kindPosition entryKind = iota + 1
	// kindOpen opens a record: partition, offset, key, due, size, and state, which is delayed or ready.
	kindOpen
	// kindWake makes the waiting records that are due at time available.
	kindWake
	// kindReceive begins a receive: lease, the key in text, the leases' end in time, and length.
	kindReceive
	// kindLease leases a record to the latest receive: partition, offset.
	kindLease
	// kindExtend moves the end of a lease: partition, offset, time, length.
	kindExtend
	// kindRelease ends a lease without counting the attempt: partition, offset, due if the record is to
	// wait, and time and text if the attempt failed.
	kindRelease
	// kindFail ends a lease as a failed attempt: partition, offset, time, text, alone, state (backoff or dead), due.
	kindFail
	// kindDone finishes a record that was acknowledged: partition, offset.
	kindDone
	// kindRedrive makes a dead record available again: partition, offset, time.
	kindRedrive
	// kindDiscard finishes a dead record: partition, offset.
	kindDiscard
	// kindRedriveAll is kindRedrive for every dead record: time.
	kindRedriveAll
	// kindDiscardAll is kindDiscard for every dead record.
	kindDiscardAll
	// kindExpire says that retention has removed the records before an offset: partition, offset.
	kindExpire
	// kindForget forgets the records from an offset on, and makes their receipts stale: partition, offset, lease.
	kindForget

	// kindTotals begins a snapshot: the next lease number in lease, the done records in
	// count, the expired records in size, and the filter errors in attempts.
	kindTotals
	// kindRecord restores an open record: partition, offset, key, due, size, state, attempts and
	// alone. If the record has failed, time says when, and count is the number of its error, from
	// 1. Only the first record that has an error carries that error's text.
	kindRecord
	// kindJoinLine puts a restored blocked record at the end of its line: partition, offset.
	kindJoinLine
	kindCount
)

// logEntry is one change of the state. It is encoded as its kind, a uvarint with
// one bit for each number that is present, and those numbers as uvarints. Absent numbers are zero. If the
// bit after the numbers' bits is set, the text follows, after its length.
type logEntry struct {
	kind                              entryKind
	partition, offset, key, due, size int64
	state, time, lease, length        int64
	epoch, count, attempts, alone     int64
	text                              string
}

const numberCount = 13

func (e *logEntry) numericFields() [numberCount]*int64 {
	return [...]*int64{
		&e.partition, &e.offset, &e.key, &e.due, &e.size, &e.state, &e.time,
		&e.lease, &e.length, &e.epoch, &e.count, &e.attempts, &e.alone,
	}
}

func (e *logEntry) appendTo(dst []byte) []byte {
	if e.kind == kindLease || e.kind == kindDone { // These are two of every three entries, and only name a record.
		return e.appendRecordOnly(dst)
	}
	numbers, present := e.numericFields(), uint64(0)
	for i, n := range &numbers {
		if *n != 0 {
			present |= 1 << i
		}
	}
	flags := present
	if e.text != "" {
		flags |= 1 << numberCount
	}
	dst = binary.AppendUvarint(append(dst, byte(e.kind)), flags)
	for ; present != 0; present &= present - 1 {
		dst = binary.AppendUvarint(dst, uint64(*numbers[bits.TrailingZeros64(present)]))
	}
	if e.text != "" {
		dst = append(binary.AppendUvarint(dst, uint64(len(e.text))), e.text...)
	}
	return dst
}

// appendRecordOnly is appendTo for an entry that has only a partition and an offset. It writes them even if they are zero.
func (e *logEntry) appendRecordOnly(dst []byte) []byte {
	const partitionAndOffset = 0b11
	dst = binary.AppendUvarint(append(dst, byte(e.kind), partitionAndOffset), uint64(e.partition))
	return binary.AppendUvarint(dst, uint64(e.offset))
}

var errMalformed = errors.New("the entry is cut short or malformed")

// decode fills e from the start of data, which must not be empty, and returns the rest.
func (e *logEntry) decode(data []byte) (rest []byte, err error) {
	*e = logEntry{kind: entryKind(data[0])}
	flags, n := binary.Uvarint(data[1:])
	if n <= 0 || flags>>(numberCount+1) != 0 {
		return nil, errMalformed
	}
	rest, numbers := data[1+n:], e.numericFields()
	for ; flags != 0; flags &= flags - 1 {
		value, n := binary.Uvarint(rest)
		if n <= 0 {
			return nil, errMalformed
		}
		rest = rest[n:]
		switch i := bits.TrailingZeros64(flags); {
		case i < numberCount:
			*numbers[i] = int64(value)
		case value > uint64(len(rest)):
			return nil, errMalformed
		default:
			e.text, rest = string(rest[:value]), rest[value:]
		}
	}
	return rest, nil
}
