// Package meta defines the cluster's metadata: the records that describe
// brokers, topics, partitions and groups, and the View that holds them at one
// revision. It does no I/O; package metastore keeps the records in etcd.
package meta

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"
	"time"
)

// Cluster identifies a cluster. The first broker writes it, and afterwards only Format changes.
type Cluster struct {
	// Format is the cluster's feature level. A starting broker checks it before it reads any other key.
	Format     Level  `json:"format"`
	ID         string `json:"id"`
	PeerSecret string `json:"peer_secret"`
}

// Broker describes a broker that has joined the cluster, whether or not it is running.
type Broker struct {
	URL  string `json:"url"`
	Rack string `json:"rack,omitzero"`
	// FolderID identifies the data folder that holds the broker's in-sync replicas.
	FolderID string `json:"folder_id"`
	// Draining means that the broker's replicas are to move to other brokers, and that it gets
	// no new ones.
	Draining bool `json:"draining,omitzero"`

	Revision int64 `json:"-"`
}

// MetadataRole is a broker's part in the embedded etcd.
type MetadataRole string

const (
	// RoleVoter is the role of a broker whose etcd member counts towards the quorum.
	RoleVoter MetadataRole = "voter"
	// RoleLearner is the role of a broker whose etcd member keeps a copy of the metadata but does not vote.
	RoleLearner MetadataRole = "learner"
	// RoleNone is the role of a broker that is only a client of etcd.
	RoleNone MetadataRole = "none"
)

// Registration is the id of the etcd lease under which a broker is registered as live. A broker
// gets a new one when it restarts or when its etcd lease has expired.
type Registration int64

// Live is the registration of a running broker. etcd deletes it when the broker's etcd lease
// expires.
type Live struct {
	FolderID string `json:"folder_id"`
	Stopping bool   `json:"stopping,omitzero"`
	Full     bool   `json:"full,omitzero"`
	// WholeLease means that the broker's previous registration was ended early although it was
	// alive, so this one must be left to expire.
	WholeLease bool `json:"whole_lease,omitzero"`
	// Level is the highest feature level that the broker supports.
	Level Level `json:"feature_level,omitzero"`
	// Offer is set by a broker that shares its embedded etcd.
	Offer MemberOffer `json:"etcd_member,omitzero"`

	// Outdated means that Level is below the cluster's. A broker of an older release can
	// register if it starts just as the level is raised, but it never finishes starting.
	Outdated     bool         `json:"-"`
	Registration Registration `json:"-"`
	Revision     int64        `json:"-"`
}

// Available reports whether the broker is running and can take on leaderships and replicas. It
// is false for the zero Live, which is what View.Live gives for a broker that is down.
func (l Live) Available() bool { return l.Registration != 0 && !l.Stopping && !l.Full && !l.Outdated }

// Controller names the broker that elects leaders.
type Controller struct {
	Broker int `json:"broker"`

	Registration Registration `json:"-"`
	// Term is the key's create revision. The controller's writes are conditional on it, so
	// those of a replaced controller fail.
	Term int64 `json:"-"`
}

// Topic holds a topic's settings. Creating a topic or adding partitions takes effect when this
// record is written. Partition records with an index of Partitions or more are ignored.
type Topic struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	// MinInSync is 0 if it was never set, which means a majority of Replicas. See
	// EffectiveMinInSync.
	MinInSync      int   `json:"min_in_sync,omitzero"`
	RetentionMS    int64 `json:"retention_ms"`
	RetentionBytes int64 `json:"retention_bytes"`
	SegmentBytes   int64 `json:"segment_bytes"`
	MaxRecordBytes int   `json:"max_record_bytes"`
	// Require is a CEL expression that every new record must satisfy, or "".
	Require string `json:"require,omitzero"`
	// IdempotencyWindowMS is 0 for DefaultIdempotencyWindow. See IdempotencyWindow.
	IdempotencyWindowMS int64 `json:"idempotency_window_ms,omitzero"`
	// Compact means that the topic keeps only the latest record of each key. The two durations are set
	// only with it.
	Compact              bool  `json:"compact,omitzero"`
	CompactWithinMS      int64 `json:"compact_within_ms,omitzero"`
	TombstoneRetentionMS int64 `json:"tombstone_retention_ms,omitzero"`
	// Compression is "zstd", or "" for none.
	Compression string `json:"compression,omitzero"`

	Revision int64 `json:"-"`
	// Queue and QueueTopic are set in the internal topic of a queue's log. They name the queue and its topic.
	Queue      string `json:"-"`
	QueueTopic string `json:"-"`
}

// Internal reports whether the topic is one that the brokers keep for themselves, such as a
// queue's log. Its name starts with an underscore, which no user's topic can.
func (t Topic) Internal() bool { return strings.HasPrefix(t.Name, "_") }

// EffectiveMinInSync returns the fewest in-sync replicas that must store a record before it is
// acknowledged.
func (t Topic) EffectiveMinInSync() int { return t.MinInSyncFor(t.Replicas) }

// MinInSyncFor returns EffectiveMinInSync for a partition with this many replicas, not counting
// those that a move is adding. After the topic's Replicas is raised, a partition therefore
// keeps its old minimum until its move has finished.
func (t Topic) MinInSyncFor(replicas int) int {
	if t.MinInSync > 0 {
		return min(t.MinInSync, replicas)
	}
	return min(t.Replicas, replicas)/2 + 1
}

// DefaultIdempotencyWindow is how long a topic remembers idempotency keys unless it says otherwise.
const DefaultIdempotencyWindow = 10 * time.Minute

// IdempotencyWindow returns how long the topic's partitions remember an idempotency key.
func (t Topic) IdempotencyWindow() time.Duration {
	return cmp.Or(time.Duration(t.IdempotencyWindowMS)*time.Millisecond, DefaultIdempotencyWindow)
}

// Level2Setting returns the name of a setting that the topic uses and that needs Level2, or "" if
// there is none. An older broker would ignore such a setting, and drop it when it alters the topic.
func (t Topic) Level2Setting() string {
	switch {
	case t.Require != "":
		return "require"
	case t.IdempotencyWindowMS != 0:
		return "idempotency_window"
	case t.Compact:
		return "compact"
	case t.Compression != "":
		return "compression"
	}
	return ""
}

// Retention returns how long records are kept. 0 means forever.
func (t Topic) Retention() time.Duration { return time.Duration(t.RetentionMS) * time.Millisecond }

// CompactWithin returns how soon a replaced or deleted value should be gone from the files.
func (t Topic) CompactWithin() time.Duration {
	return time.Duration(t.CompactWithinMS) * time.Millisecond
}

// TombstoneRetention returns how long a tombstone stays readable after it was compacted.
func (t Topic) TombstoneRetention() time.Duration {
	return time.Duration(t.TombstoneRetentionMS) * time.Millisecond
}

// Deletion tells brokers to delete a topic's data. It stays in etcd until every broker in
// Pending, which starts as all known brokers, has done so.
type Deletion struct {
	Name    string `json:"name"`
	Pending []int  `json:"pending"`
}

// PartitionKey identifies a partition. It uses the topic's id, so it never matches a partition
// of a later topic with the same name.
type PartitionKey struct {
	TopicID string `json:"topic_id"`
	Index   int    `json:"index"`
}

// Partition says which brokers hold a partition and which one leads it. Its slices are shared
// between views, so they must be replaced and never modified.
type Partition struct {
	// Replicas lists the brokers that hold the partition. The first is the preferred leader.
	Replicas []int `json:"replicas"`
	// ISR is the in-sync set: each member holds every committed record.
	ISR []int `json:"isr"`
	// Leader is the broker that leads in Epoch. It leads only while its registration is still
	// LeaderRegistration, so a restart ends its leadership. Leader is 0 after it has stepped
	// down.
	Leader             int          `json:"leader"`
	Epoch              int32        `json:"leader_epoch"`
	LeaderRegistration Registration `json:"leader_registration"`
	// Resigned is the previous leader, if it stepped down because it was unable to serve the
	// partition.
	Resigned int `json:"resigned,omitzero"`
	// Losses lists, oldest first, the offsets from which records may have been lost, so that the
	// same offsets may now hold other records.
	Losses []Loss `json:"losses,omitempty"`
	// Generation is raised whenever offsets may be used again. Read it with CurrentGeneration.
	Generation int64 `json:"generation,omitzero"`

	// Target is what Replicas will be when the current move has finished. It is empty if there
	// is no move.
	Target []int `json:"target,omitempty"`
	// Adding lists the members of Replicas that the current move has added.
	Adding []int `json:"adding,omitempty"`
	// Dropped lists former replicas that must delete their data. Each broker removes itself
	// from the list when it has done so, and cannot become a replica again before then.
	Dropped []int `json:"dropped,omitempty"`

	Revision int64 `json:"-"`
}

// InSync reports whether the broker is in the in-sync set.
func (p Partition) InSync(broker int) bool { return slices.Contains(p.ISR, broker) }

// WithLeader returns p with a leader in a new epoch.
func (p Partition) WithLeader(broker int, registration Registration) Partition {
	p.Leader, p.LeaderRegistration, p.Resigned = broker, registration, 0
	p.Epoch++
	return p
}

// WithoutLeader returns p with no leader, so that the controller elects one.
func (p Partition) WithoutLeader() Partition {
	p.Leader, p.LeaderRegistration = 0, 0
	return p
}

// WithoutISRMember returns p with the broker neither in sync nor leading.
func (p Partition) WithoutISRMember(broker int) Partition {
	p.ISR = idsExcept(p.ISR, broker)
	if p.Leader == broker {
		return p.WithoutLeader()
	}
	return p
}

// NewID returns a random id for a cluster or a topic.
func NewID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// PartitionChange replaces a partition's record, provided that the record still has
// Next.Revision.
type PartitionChange struct {
	Key  PartitionKey
	Next Partition
	// Promotes is the broker, if any, that the change makes leader or adds to the in-sync set.
	// The change applies only if that broker's Live record still has PromotesRevision, so that
	// a broker that has restarted is not promoted for the progress of its previous process.
	Promotes         int
	PromotesRevision int64
	// Term is set if the controller makes the change, which then applies only if this is still
	// the current controller's term.
	Term int64
}

// EpochPosition is the next offset to read in a partition, together with the leader epoch in
// which that offset was obtained.
type EpochPosition struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
	Epoch     int32 `json:"leader_epoch"`
	// DeletesFrom is as in topicio.Position. Only a group on a compacted topic has it.
	DeletesFrom int64 `json:"deletes_from,omitzero"`
}
