package catalog

import (
	"cmp"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// These are the values of a topic's Compression.
const (
	CompressionNone = "none"
	CompressionZstd = "zstd"
)

const (
	defaultCompactWithin, defaultTombstoneRetention = 24 * time.Hour, 24 * time.Hour
	// Both of those settings must lie between these two limits.
	minCompactionDelay, maxCompactionDelay = time.Second, 10 * 365 * 24 * time.Hour
)

// CheckCompacted returns a Conflict error unless the topic is compacted.
func CheckCompacted(t Topic) error {
	if !t.Compact {
		return apierr.New(apierr.Conflict, `topic %q is not compacted, so it has no access by key; that needs a topic created with "compact":true`, t.Name)
	}
	return nil
}

// withCompactionDefaults makes a new topic a compacted one, which keeps its records forever.
func withCompactionDefaults(t meta.Topic) meta.Topic {
	t.Compact, t.RetentionMS = true, 0
	t.CompactWithinMS, t.TombstoneRetentionMS = defaultCompactWithin.Milliseconds(), defaultTombstoneRetention.Milliseconds()
	return t
}

// checkFixedByCompaction refuses to turn compaction on or off, and to add partitions to a compacted topic.
func checkFixedByCompaction(old meta.Topic, s Settings) error {
	switch {
	case s.Compact != nil && *s.Compact != old.Compact:
		return apierr.New(apierr.Conflict, "compact is fixed at creation, and is %t for topic %q; create another topic instead", old.Compact, old.Name)
	case old.Compact && s.Partitions != nil && *s.Partitions != old.Partitions:
		return apierr.New(apierr.Conflict, "topic %q is compacted, so it keeps its %d partitions: with more, keys would move away from their records", old.Name, old.Partitions)
	}
	return nil
}

// applyRewriteSettings applies and checks the settings of compaction and compression.
func applyRewriteSettings(t meta.Topic, s Settings) (meta.Topic, error) {
	compression := cmp.Or(t.Compression, CompressionNone)
	setIfGiven(&compression, s.Compression)
	switch compression {
	case CompressionNone:
		t.Compression = "" // Stating the default must not raise the cluster's feature level.
	case CompressionZstd:
		t.Compression = compression
	default:
		return t, errInvalidSetting("compression must be %q or %q, not %.40q", CompressionNone, CompressionZstd, compression)
	}
	if t.Compact && t.RetentionBytes > 0 {
		return t, errInvalidSetting("a compacted topic cannot have retention_bytes, because each replica would drop different keys to meet it")
	}
	err := cmp.Or(
		applyCompactionDelay("compact_within", &t.CompactWithinMS, s.CompactWithin, t.Compact),
		applyCompactionDelay("tombstone_retention", &t.TombstoneRetentionMS, s.TombstoneRetention, t.Compact))
	return t, err
}

// applyCompactionDelay sets and checks one of the durations that only a compacted topic has.
func applyCompactionDelay(name string, ms *int64, given *time.Duration, compact bool) error {
	if given != nil {
		*ms = given.Milliseconds()
	}
	switch {
	case !compact && (given != nil || *ms != 0):
		return errInvalidSetting(`%s is only for a topic that was created with "compact":true`, name)
	case compact && (*ms < minCompactionDelay.Milliseconds() || *ms > maxCompactionDelay.Milliseconds()):
		return errInvalidSetting("%s must be from %s to %gh, not %dms", name, minCompactionDelay, maxCompactionDelay.Hours(), *ms)
	}
	return nil
}
