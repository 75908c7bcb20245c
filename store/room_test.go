package store

import (
	"errors"
	"strings"
	"testing"
)

func TestReadStaysWithinRoomBytesOrReportsTheSizeNeeded(t *testing.T) {
	r := newFixture(t, Policy{})
	large := batchOf("", strings.Repeat("x", 1<<20))
	r.append(large)
	q := Query{To: 1, MaxBytes: 1, RoomBytes: len(large) - 1, Window: AllTime}
	data, _, err := r.log.Read(nil, q)
	room, ok := errors.AsType[*RoomError](err)
	if !ok || cap(data) > 0 {
		t.Fatalf("got %v, and a buffer of %d bytes", err, cap(data))
	}
	q.RoomBytes = room.NeedBytes
	data, next, err := r.log.Read(nil, q)
	must(t, err)
	equal(t, "room needed", room.NeedBytes, len(large))
	equal(t, "the batch was read", next == 1 && string(data) == string(large), true)
}
