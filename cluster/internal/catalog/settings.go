package catalog

import (
	"regexp"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	maxNameLength       = 200
	defaultRetention    = 168 * time.Hour
	defaultSegmentBytes = 256 << 20
	minSegmentBytes     = 4096
	// maxSegmentBytes bounds the work of rebuilding or repairing one segment.
	maxSegmentBytes = 2 << 30
	// maxRecordBytes is the largest max_record_bytes that a topic may have. A larger record
	// would not fit in a fetch reply.
	maxRecordBytes = 64 << 20

	minIdempotencyWindow, maxIdempotencyWindow = time.Second, 168 * time.Hour
)

// Settings are the fields to set on a topic. A nil field takes its
// default in a new topic, and stays as it is in an existing one.
type Settings struct {
	Partitions     *int
	Replicas       *int
	MinInSync      *int
	Retention      *time.Duration
	RetentionBytes *int64
	SegmentBytes   *int64
	MaxRecordBytes *int
	// Require is a CEL expression that every new record must satisfy. "" removes the check.
	Require           *string
	IdempotencyWindow *time.Duration
	// Compact makes the topic keep only the latest record of each key. It is fixed at creation, and makes
	// Retention default to forever.
	Compact *bool
	// CompactWithin is how soon a replaced or deleted value should be gone from the files.
	// TombstoneRetention is how long a tombstone stays readable after it was compacted. Both need Compact,
	// and default to 24 hours.
	CompactWithin, TombstoneRetention *time.Duration
	// Compression is CompressionNone, the default, or CompressionZstd.
	Compression *string
}

// Defaults are a broker's settings for new topics, and its limit on their partitions.
type Defaults struct {
	Partitions, Replicas, MaxRecordBytes int
	MaxPartitions                        int
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckName returns an error unless a topic, group or member name is safe to use in a path, a
// URL and an etcd key. field is the name of the request field, for the error message.
func CheckName(field, name string) error {
	switch {
	case name == "" || len(name) > maxNameLength:
		return errInvalidSetting("%s must have 1 to %d characters, not %d", field, maxNameLength, len(name))
	case !namePattern.MatchString(name):
		return errInvalidSetting("%s %q must start with a letter or digit, and may hold only A-Z a-z 0-9 . _ -", field, name)
	}
	return nil
}

func errInvalidSetting(format string, args ...any) error {
	return apierr.New(apierr.InvalidRequest, format, args...)
}

// ReplicasByClusterSize is the value of Defaults.Replicas that ForCluster replaces.
const ReplicasByClusterSize = 0

// ForCluster returns the defaults in a cluster that knows this many brokers. Brokers that are down
// count, so a failure never gives a new topic fewer replicas.
func (d Defaults) ForCluster(brokers int) Defaults {
	if d.Replicas == ReplicasByClusterSize {
		if d.Replicas = 1; brokers >= 3 {
			d.Replicas = 3
		}
	}
	return d
}

// NewTopic returns the record of a new topic, with defaults for the settings that are not given.
func (d Defaults) NewTopic(name string, s Settings) (meta.Topic, error) {
	if err := CheckName("name", name); err != nil {
		return meta.Topic{}, err
	}
	t := meta.Topic{
		Name: name, ID: meta.NewID(),
		Partitions: d.Partitions, Replicas: d.Replicas,
		RetentionMS: defaultRetention.Milliseconds(), SegmentBytes: defaultSegmentBytes, MaxRecordBytes: d.MaxRecordBytes,
	}
	if s.Compact != nil && *s.Compact {
		t = withCompactionDefaults(t)
	}
	return d.Apply(t, s)
}

// Altered returns the record of an existing topic with the settings applied.
func (d Defaults) Altered(old meta.Topic, s Settings) (meta.Topic, error) {
	if s.Partitions != nil && *s.Partitions < old.Partitions {
		return old, errInvalidSetting("partitions can only be raised; topic %q has %d", old.Name, old.Partitions)
	}
	if err := checkFixedByCompaction(old, s); err != nil {
		return old, err
	}
	// A topic that already exceeds a lowered limit can still be altered.
	d.MaxPartitions = max(d.MaxPartitions, old.Partitions)
	return d.Apply(old, s)
}

// Apply applies the settings to t and checks the result, except that it does not compile Require.
func (d Defaults) Apply(t meta.Topic, s Settings) (meta.Topic, error) {
	setIfGiven(&t.Partitions, s.Partitions)
	setIfGiven(&t.Replicas, s.Replicas)
	setIfGiven(&t.MinInSync, s.MinInSync)
	setIfGiven(&t.RetentionBytes, s.RetentionBytes)
	setIfGiven(&t.SegmentBytes, s.SegmentBytes)
	setIfGiven(&t.MaxRecordBytes, s.MaxRecordBytes)
	setIfGiven(&t.Require, s.Require)
	if s.Retention != nil {
		t.RetentionMS = s.Retention.Milliseconds()
	}
	window := t.IdempotencyWindow()
	setIfGiven(&window, s.IdempotencyWindow)
	// The default is stored as 0, so that stating it does not raise the cluster's feature level.
	if t.IdempotencyWindowMS = window.Milliseconds(); window == meta.DefaultIdempotencyWindow {
		t.IdempotencyWindowMS = 0
	}
	switch {
	case t.Partitions < 1 || t.Partitions > d.MaxPartitions:
		return t, errInvalidSetting("partitions must be from 1 to %d, not %d", d.MaxPartitions, t.Partitions)
	case t.Replicas < 1:
		return t, errInvalidSetting("replicas must be at least 1, not %d", t.Replicas)
	case s.MinInSync != nil && (t.MinInSync < 1 || t.MinInSync > t.Replicas):
		return t, errInvalidSetting("min_in_sync must be from 1 to replicas, which is %d, not %d", t.Replicas, t.MinInSync)
	case t.MinInSync > t.Replicas:
		return t, errInvalidSetting("replicas must be at least min_in_sync, which was set to %d, not %d; lower both together", t.MinInSync, t.Replicas)
	case s.Retention != nil && *s.Retention != 0 && t.RetentionMS < 1:
		return t, errInvalidSetting(`retention must be at least 1ms, or "forever", not %s`, *s.Retention)
	case t.RetentionBytes < 0:
		return t, errInvalidSetting("retention_bytes must be 0, for no limit, or more, not %d", t.RetentionBytes)
	case t.SegmentBytes < minSegmentBytes || t.SegmentBytes > maxSegmentBytes:
		return t, errInvalidSetting("segment_bytes must be from %d to %d, not %d", minSegmentBytes, maxSegmentBytes, t.SegmentBytes)
	case t.MaxRecordBytes < 1 || t.MaxRecordBytes > maxRecordBytes:
		return t, errInvalidSetting("max_record_bytes must be from 1 to %d, not %d", maxRecordBytes, t.MaxRecordBytes)
	case window < minIdempotencyWindow || window > maxIdempotencyWindow:
		return t, errInvalidSetting("idempotency_window must be from %s to %gh, not %s", minIdempotencyWindow, maxIdempotencyWindow.Hours(), window)
	}
	return applyRewriteSettings(t, s)
}

func setIfGiven[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}
