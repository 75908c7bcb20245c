// Package meta defines the cluster's metadata: the records that describe
// brokers, topics, partitions and groups, and the View that holds them at one
// revision. It does no I/O; package metastore keeps the records in etcd.
package meta

import (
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

// Broker is a known broker, running or not.
type Broker struct {
	URL  string `json:"url"`
	Rack string `json:"rack,omitzero"`
	// FolderID names the data folder that the broker's in-sync replicas are in.
	FolderID string `json:"folder_id"`
	// Draining means that its replicas are to move away, and that it gets no new ones.
	Draining bool `json:"draining,omitzero"`

	Revision int64 `json:"-"`
}

// Registration is the id of the lease under which a broker is live. A restart
// or an expiry gives it another.
type Registration int64

// Live is a running broker's record, which ends with its lease.
type Live struct {
	FolderID string `json:"folder_id"`
	Stopping bool   `json:"stopping,omitzero"`
	Full     bool   `json:"full,omitzero"`
	// Level is the highest feature level that the broker supports.
	Level Level `json:"feature_level,omitzero"`

	// Outdated means that Level is below the cluster's. A broker of an older release can
	// register if it starts just as the level is raised, but it never finishes starting.
	Outdated     bool         `json:"-"`
	Registration Registration `json:"-"`
	Revision     int64        `json:"-"`
}

// Available reports whether the broker is live and wants new duties. The zero
// Live, which a lookup of a dead broker gives, is not.
func (l Live) Available() bool { return l.Registration != 0 && !l.Stopping && !l.Full && !l.Outdated }

// Controller names the broker that elects leaders.
type Controller struct {
	Broker int `json:"broker"`

	Registration Registration `json:"-"`
	// Term is the key's create revision, which fences the controller's writes.
	Term int64 `json:"-"`
}

// Topic holds a topic's settings. Writing it commits the topic's creation or
// growth; partition records beyond Partitions mean nothing.
type Topic struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	// MinInSync is 0 while it follows Replicas; see Quorum.
	MinInSync      int   `json:"min_in_sync,omitzero"`
	RetentionMS    int64 `json:"retention_ms"`
	RetentionBytes int64 `json:"retention_bytes"`
	SegmentBytes   int64 `json:"segment_bytes"`
	MaxRecordBytes int   `json:"max_record_bytes"`

	Revision int64 `json:"-"`
}

// Internal reports whether the topic is one that the brokers keep for themselves, such as a
// queue's log. Its name starts with an underscore, which no user's topic can.
func (t Topic) Internal() bool { return strings.HasPrefix(t.Name, "_") }

// EffectiveMinInSync returns the fewest copies that may stand behind an acknowledgement.
func (t Topic) EffectiveMinInSync() int { return t.MinInSyncFor(t.Replicas) }

// MinInSyncFor is Quorum for a partition with so many replicas at rest. One that
// has yet to get the copies of a raised count is not held to them.
func (t Topic) MinInSyncFor(replicas int) int {
	if t.MinInSync > 0 {
		return min(t.MinInSync, replicas)
	}
	return min(t.Replicas, replicas)/2 + 1
}

// Retention returns how long records are kept, 0 for ever.
func (t Topic) Retention() time.Duration { return time.Duration(t.RetentionMS) * time.Millisecond }

// Deletion is the order to delete a topic's data. It stays until every broker
// that was known at the time has carried it out.
type Deletion struct {
	Name    string `json:"name"`
	Pending []int  `json:"pending"`
}

// PartitionKey names a partition for good, whatever becomes of its topic's name.
type PartitionKey struct {
	TopicID string `json:"topic_id"`
	Index   int    `json:"index"`
}

// Partition tells where a partition lives and who leads it. Its slices are
// shared between views, so they are replaced and never changed in place.
type Partition struct {
	// Replicas starts with the preferred leader.
	Replicas []int `json:"replicas"`
	// ISR is the in-sync set: each member holds every committed record.
	ISR []int `json:"isr"`
	// Leader leads in Epoch under LeaderRegistration and no later one. It is 0
	// after a leader has stepped down.
	Leader             int          `json:"leader"`
	Epoch              int32        `json:"leader_epoch"`
	LeaderRegistration Registration `json:"leader_registration"`
	// Resigned is the previous leader, if it gave up because it could not work.
	Resigned int `json:"resigned,omitzero"`
	// Losses are the elections that accepted data loss, oldest first.
	Losses []Loss `json:"losses,omitempty"`

	// Target is what Replicas is to become, and is empty at rest.
	Target []int `json:"target,omitempty"`
	// Adding are those of Replicas that have come since it was last at rest.
	Adding []int `json:"adding,omitempty"`
	// Dropped orders former replicas to delete their copies. None of them becomes
	// a replica again until it has, and has taken itself off this list.
	Dropped []int `json:"dropped,omitempty"`

	Revision int64 `json:"-"`
}

// Loss records that records from Offset on, written before Epoch, are gone.
type Loss struct {
	Epoch  int32 `json:"leader_epoch"`
	Offset int64 `json:"offset"`
}

// maxLosses bounds a partition's record.
const maxLosses = 16

// InSync reports whether the broker is in the in-sync set.
func (p Partition) InSync(broker int) bool { return slices.Contains(p.ISR, broker) }

// WithLeader returns p with a leader in a new epoch.
func (p Partition) WithLeader(broker int, registration Registration) Partition {
	p.Leader, p.LeaderRegistration, p.Resigned = broker, registration, 0
	p.Epoch++
	return p
}

// WithoutLeader returns p awaiting an election.
func (p Partition) WithoutLeader() Partition {
	p.Leader, p.LeaderRegistration = 0, 0
	return p
}

// WithoutInSync returns p with the broker neither in sync nor leading.
func (p Partition) WithoutInSync(broker int) Partition {
	p.ISR = except(p.ISR, broker)
	if p.Leader == broker {
		return p.WithoutLeader()
	}
	return p
}

// WithLoss returns p recording that its current epoch gives up what earlier
// ones committed from offset on.
func (p Partition) WithLoss(offset int64) Partition {
	p.Losses = append(slices.Clone(p.Losses), Loss{Epoch: p.Epoch, Offset: offset})
	if len(p.Losses) > maxLosses {
		// Merging errs towards replay, never towards a skip.
		p.Losses[1].Offset = min(p.Losses[0].Offset, p.Losses[1].Offset)
		p.Losses = p.Losses[1:]
	}
	return p
}

// LostSince reports whether an operator accepted data loss after the epoch.
func (p Partition) LostSince(epoch int32) bool {
	return len(p.Losses) > 0 && p.Losses[len(p.Losses)-1].Epoch > epoch
}

// OffsetAfterLosses returns an offset that was read in the epoch, lowered to where
// any later loss began.
func (p Partition) OffsetAfterLosses(offset int64, epoch int32) int64 {
	for _, loss := range p.Losses {
		if loss.Epoch > epoch {
			offset = min(offset, loss.Offset)
		}
	}
	return offset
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
	// Promotes is the broker, if any, that the change makes leader or takes into
	// the in-sync set. Its live record must still have TrustsRevision, so that
	// nothing learned of one process is credited to its successor.
	Promotes         int
	PromotesRevision int64
	// Term, for a controller's change, must still be the controller's term.
	Term int64
}

// EpochPosition is a place in a partition: the next offset to read, as it was counted
// under the leader of Epoch.
type EpochPosition struct {
	Partition int
	Offset    int64
	Epoch     int32
}
