// Package catalog describes topics as callers see them. It looks them up in a
// broker's view of the metadata, and checks their names and settings.
package catalog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Topic is a topic as it was when it was looked up. Calls that take a Topic check its ID, so
// they never act on a later topic of the same name.
type Topic struct {
	Name, ID       string
	Partitions     int
	Replicas       int
	MinInSync      int
	Retention      time.Duration // 0 keeps records forever
	RetentionBytes int64         // per partition; 0 is no limit
	SegmentBytes   int64
	MaxRecordBytes int
	// Require is a CEL expression that every new record must satisfy, or "".
	Require string
	// IdempotencyWindow is how long a partition remembers an idempotency key.
	IdempotencyWindow time.Duration
	// Compact means that the topic keeps only the latest record of each key. CompactWithin and
	// TombstoneRetention are as in Settings, and are 0 unless Compact is set.
	Compact                           bool
	CompactWithin, TombstoneRetention time.Duration
	// Compression is CompressionNone or CompressionZstd.
	Compression string
}

// TopicOf converts a topic's metadata record to a Topic.
func TopicOf(t meta.Topic) Topic {
	return Topic{
		Name: t.Name, ID: t.ID, Partitions: t.Partitions, Replicas: t.Replicas, MinInSync: t.EffectiveMinInSync(),
		Retention: t.Retention(), RetentionBytes: t.RetentionBytes, SegmentBytes: t.SegmentBytes, MaxRecordBytes: t.MaxRecordBytes,
		Require: t.Require, IdempotencyWindow: t.IdempotencyWindow(),
		Compact: t.Compact, CompactWithin: t.CompactWithin(), TombstoneRetention: t.TombstoneRetention(),
		Compression: cmp.Or(t.Compression, CompressionNone),
	}
}

// CheckPartition returns a PartitionNotFound error unless the topic has the partition.
func CheckPartition(t Topic, index int) error {
	if index < 0 || index >= t.Partitions {
		return apierr.New(apierr.PartitionNotFound, "topic %q has partitions 0 to %d, not %d", t.Name, t.Partitions-1, index)
	}
	return nil
}

// AllPartitions returns the numbers of the topic's partitions, in order.
func AllPartitions(t Topic) []int {
	all := make([]int, t.Partitions)
	for p := range all {
		all[p] = p
	}
	return all
}

// Catalog looks topics up for one broker.
type Catalog struct {
	// View returns the broker's newest view of the metadata.
	View func() *meta.View
	// CheckConnected returns an error while that view may be out of date.
	CheckConnected func() error
	// Outdated returns an error once etcd is known to have lost writes. No topic is served then.
	Outdated func() error
}

// Topic looks a topic up in the broker's view of the metadata.
func (c *Catalog) Topic(name string) (Topic, error) {
	topic, err := c.LookUp(c.View(), name)
	return TopicOf(topic), err
}

// Topics returns every topic, sorted by name.
func (c *Catalog) Topics() []Topic {
	view := c.View()
	topics := make([]Topic, 0, len(view.Topics))
	for _, topic := range view.Topics {
		topics = append(topics, TopicOf(topic))
	}
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

// LookUp returns the view's record of the topic that has the name.
func (c *Catalog) LookUp(view *meta.View, name string) (meta.Topic, error) {
	if err := c.Outdated(); err != nil {
		return meta.Topic{}, err
	}
	topic, ok := view.Topic(name)
	if ok {
		return topic, nil
	}
	// A broker that is cut off from etcd may have missed the topic's creation.
	if err := c.CheckConnected(); err != nil {
		return meta.Topic{}, err
	}
	if topic.Name != "" {
		return meta.Topic{}, apierr.New(apierr.TopicNotFound, "no topic %q; names are case-sensitive, and there is one named %q", name, topic.Name)
	}
	return meta.Topic{}, apierr.New(apierr.TopicNotFound, "no topic %q; create it with POST /v1/topics", name)
}

// LookUpSameTopic returns the view's record of t. It fails if t has been deleted, even
// if a newer topic has the same name.
func (c *Catalog) LookUpSameTopic(view *meta.View, t Topic) (meta.Topic, error) {
	topic, err := c.LookUp(view, t.Name)
	if err == nil && topic.ID != t.ID {
		return meta.Topic{}, apierr.New(apierr.TopicReplaced, "topic %q was deleted and made anew", t.Name)
	}
	return topic, err
}
