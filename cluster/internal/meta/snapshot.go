package meta

import (
	"cmp"
	"maps"
	"slices"
)

// Snapshot is the part of the metadata that can be exported and imported into another etcd. It
// leaves out everything that depends on an etcd lease or revision, such as leaders, group
// members and claims. It also leaves out the peer secret.
type Snapshot struct {
	// Level is the cluster's feature level. An export stores it as its version.
	Level     Level          `json:"-"`
	ClusterID string         `json:"cluster_id"`
	Brokers   map[int]Broker `json:"brokers"`
	Topics    []SavedTopic   `json:"topics"`
	// Deleted is keyed by the id of a topic, or of the internal topic of a queue's log.
	Deleted map[string]Deletion `json:"deleted_topics"`
}

// SavedTopic is a topic in a Snapshot, with its partitions, its groups' offsets and its queues.
type SavedTopic struct {
	Topic
	// Placement has one element for each partition.
	Placement []Placement `json:"placement"`
	// Groups has each group's committed offsets, by partition.
	Groups map[string][]int64 `json:"groups"`
	// LastCommits has the times of those commits, as in Claim.CommittedAt. A Level1 export leaves it out.
	LastCommits map[string][]int64 `json:"group_last_commits,omitempty"`
	// Queues is sorted by name. It is left out if empty, so that a Level1 export has no new field.
	Queues []SavedQueue `json:"queues,omitempty"`
}

// SavedQueue is a queue in a Snapshot. Its positions, leases and dead records are in its log.
type SavedQueue struct {
	Queue
	Log Placement `json:"log"`
}

// Placement is a Partition without its leader.
type Placement struct {
	Replicas []int  `json:"replicas"`
	ISR      []int  `json:"isr"`
	Epoch    int32  `json:"leader_epoch"`
	Losses   []Loss `json:"losses,omitempty"`
	Target   []int  `json:"target,omitempty"`
	Adding   []int  `json:"adding,omitempty"`
	Dropped  []int  `json:"dropped,omitempty"`
}

func (p Partition) placement() Placement {
	return Placement{Replicas: p.Replicas, ISR: p.ISR, Epoch: p.Epoch, Losses: p.Losses, Target: p.Target, Adding: p.Adding, Dropped: p.Dropped}
}

// OriginalReplicas returns the replicas that the partition had before its current move, if any,
// began.
func (p Placement) OriginalReplicas() []int { return p.Partition().OriginalReplicas() }

// Partition converts p to a Partition that has no leader.
func (p Placement) Partition() Partition {
	return Partition{Replicas: p.Replicas, ISR: p.ISR, Epoch: p.Epoch, Losses: p.Losses, Target: p.Target, Adding: p.Adding, Dropped: p.Dropped}
}

// RestoredPartition is like Partition, for a restore at the given time in epoch milliseconds. That time
// becomes the generation, because the export cannot tell which generations were used after it.
func (p Placement) RestoredPartition(restoredAt int64) Partition {
	restored := p.Partition()
	restored.Generation = restoredAt
	return restored
}

// Export converts the view and the groups, which are keyed by topic id and then by name, to a Snapshot.
// The Snapshot shares maps and slices with the view.
func (v *View) Export(clusterID string, groups map[string]map[string]*Group) Snapshot {
	s := Snapshot{Level: v.Level, ClusterID: clusterID, Brokers: v.Brokers, Deleted: v.Deleted}
	for _, name := range slices.Sorted(maps.Keys(v.Topics)) {
		s.Topics = append(s.Topics, v.ExportTopic(v.Topics[name], groups[v.Topics[name].ID]))
	}
	return s
}

// ExportTopic converts a topic and its groups, which are keyed by name, to the form that a Snapshot
// stores.
func (v *View) ExportTopic(topic Topic, groups map[string]*Group) SavedTopic {
	saved := SavedTopic{Topic: topic, Groups: map[string][]int64{}}
	if v.Level > Level1 {
		saved.LastCommits = lastCommitsOf(groups, topic.Partitions)
	}
	for index := range topic.Partitions {
		p := v.Partition(PartitionKey{topic.ID, index})
		saved.Placement = append(saved.Placement, p.placement())
		for name, g := range groups {
			at := g.Start.Partition(index)
			if claim, claimed := g.Claims[index]; claimed && claim.Resets == at.Resets {
				at.Offset, at.Epoch = claim.Offset, claim.Epoch
			}
			saved.Groups[name] = append(saved.Groups[name], p.OffsetAfterLosses(at.Offset, at.Epoch))
		}
	}
	for _, q := range v.Queues(topic.ID) {
		saved.Queues = append(saved.Queues, SavedQueue{Queue: q.forExport(), Log: v.Partition(q.LogKey(topic.ID)).placement()})
	}
	return saved
}

// lastCommitsOf returns SavedTopic.LastCommits, which has only the groups that have committed.
func lastCommitsOf(groups map[string]*Group, partitions int) (commits map[string][]int64) {
	for name, g := range groups {
		times := make([]int64, partitions)
		for index := range times {
			times[index] = cmp.Or(g.Claims[index].CommittedAt, g.Start.Partition(index).CommittedAt)
		}
		if slices.Max(times) > 0 {
			if commits == nil {
				commits = map[string][]int64{}
			}
			commits[name] = times
		}
	}
	return commits
}
