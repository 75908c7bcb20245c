package store

import "time"

const (
	defaultSegmentBytes = 256 << 20
	// maxCompactedSegmentBytes limits how much compaction must copy to drop one record.
	maxCompactedSegmentBytes = 32 << 20
	defaultCompactWithin     = 24 * time.Hour
)

// Policy says when a log starts a new segment, and when it drops and rewrites old ones.
type Policy struct {
	SegmentBytes int64         // SegmentBytes is the size at which a new segment starts. 0 means 256 MiB.
	Retention    time.Duration // Retention is how long records are kept after their append time. 0 means forever.
	// The oldest segment is deleted once the other segments hold at least RetentionBytes. 0 means no
	// limit.
	RetentionBytes int64
	// IdempotencyWindow is how long a client's idempotency key is remembered after its batch was
	// appended. 0 means DefaultIdempotencyWindow.
	IdempotencyWindow time.Duration

	// Compact makes the log drop every record that a later, committed record with the same key has
	// replaced, and enables ReadKey and Condition. It limits SegmentBytes to 32 MiB.
	Compact bool
	// CompactWithin is how soon after an append the record that it replaces should be gone from the log's
	// files. 0 means 24 hours.
	CompactWithin time.Duration
	// TombstoneRetention is the least time for which a tombstone stays after the compacted offset has
	// passed it. See also Log.AllowTombstoneRemoval.
	TombstoneRetention time.Duration
	// Compress makes the log compress its closed segments with zstd. If it is cleared, a segment stays
	// compressed until compaction rewrites or joins it.
	Compress bool
}

// SetPolicy replaces the log's policy. New retention limits take effect within about a second.
func (l *Log) SetPolicy(p Policy) {
	if p.SegmentBytes <= 0 {
		p.SegmentBytes = defaultSegmentBytes
	}
	if p.IdempotencyWindow <= 0 {
		p.IdempotencyWindow = DefaultIdempotencyWindow
	}
	if p.CompactWithin <= 0 {
		p.CompactWithin = defaultCompactWithin
	}
	if p.Compact {
		p.SegmentBytes = min(p.SegmentBytes, maxCompactedSegmentBytes)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.policy = p
	if l.keys != nil {
		l.keys.client.setWindow(p.IdempotencyWindow, l.queued.offset)
	}
}

func (l *Log) currentPolicy() Policy {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.policy
}
