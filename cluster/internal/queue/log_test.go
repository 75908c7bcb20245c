package queue

import (
	"bytes"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestHistoryBeginsAtTheLastCompleteSnapshot(t *testing.T) {
	// In a log, a lower-case letter is a record of entries, and an upper-case one is a part of a
	// snapshot. "[" is the first part of a snapshot, and "]" is its end.
	keys := map[rune]string{'[': keySnapshotStart, ']': keySnapshotEnd}
	for _, test := range []struct {
		name, log    string
		fromOffset0  bool
		want         string
		wantComplete bool
	}{
		{"no snapshot yet", "ab", true, "ab", true},
		{"two snapshots", "a[B]c[DE]f", true, "[DEf", true},
		{"a snapshot that a failure cut short", "a[B]c[Dde", true, "[Bcde", true},
		{"a snapshot that was begun again", "a[B[C]d", true, "[Cd", true},
		{"a log that was cut inside an older snapshot", "B]c[D]e", false, "[De", true},
		{"a log that was cut inside its only snapshot", "B]c", false, "c", false},
	} {
		h := replayHistory{complete: test.fromOffset0}
		for _, c := range test.log {
			key := keys[c]
			if key == "" && strings.ToUpper(string(c)) == string(c) {
				key = keySnapshotPart
			} else if key == "" {
				key = keyEntries
			}
			if err := h.add(key, []byte{byte(c)}); err != nil {
				t.Fatal(err)
			}
		}
		if got := string(bytes.Join(h.entries, nil)); got != test.want || h.complete != test.wantComplete {
			t.Errorf("%s: replays %q, complete %t; want %q, %t", test.name, got, h.complete, test.want, test.wantComplete)
		}
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	if err := new(replayHistory).add("v2/entries", nil); !apierr.Is(err, apierr.CorruptRecord) {
		t.Fatalf("got %v", err)
	}
}
