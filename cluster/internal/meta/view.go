package meta

import (
	"iter"
	"maps"
	"reflect"
	"strings"
)

// View is the metadata as it stood at one revision. It never changes.
type View struct {
	Revision int64
	// Level is the cluster's feature level.
	Level      Level
	Brokers    map[int]Broker
	Live       map[int]Live
	Controller Controller
	// Topics is keyed by name in lower case.
	Topics map[string]Topic
	// Deleted is keyed by topic id.
	Deleted map[string]Deletion

	partitions map[string]map[int]Partition // by topic id, then index
	drafts     map[string]struct{}
	queues     map[string]map[string]Queue // by topic id, then name
}

// TopicPartition is a partition with its topic.
type TopicPartition struct {
	Key   PartitionKey
	Topic Topic
	Partition
}

// MinInSync returns the fewest in-sync replicas that must store a record of the partition
// before it is acknowledged.
func (p TopicPartition) MinInSync() int { return p.Topic.MinInSyncFor(len(p.Replicas) - len(p.Adding)) }

// SameRecords reports whether two views hold the same records. Their revisions may differ, because
// etcd's revision also counts writes to keys that are not in a view.
func (v *View) SameRecords(other *View) bool {
	a, b := *v, *other
	a.Revision, b.Revision = 0, 0
	return reflect.DeepEqual(a, b)
}

// SameSettings reports whether two views have the same feature level, known brokers, topics and queues,
// and orders to delete the same topics.
func (v *View) SameSettings(other *View) bool {
	return v.Level == other.Level && maps.Equal(v.Brokers, other.Brokers) && maps.Equal(v.Topics, other.Topics) &&
		reflect.DeepEqual(v.queues, other.queues) && maps.EqualFunc(v.Deleted, other.Deleted, func(_, _ Deletion) bool { return true })
}

// SamePartitions reports whether two views hold the same records of partitions.
func (v *View) SamePartitions(other *View) bool {
	return reflect.DeepEqual(v.partitions, other.partitions)
}

// Topic looks a topic up by its exact name.
func (v *View) Topic(name string) (Topic, bool) {
	topic, ok := v.Topics[strings.ToLower(name)]
	return topic, ok && topic.Name == name
}

// Partition returns a partition's record, or the zero Partition if there is none.
func (v *View) Partition(key PartitionKey) Partition { return v.partitions[key.TopicID][key.Index] }

// Partitions yields every partition of every topic, and every queue's log.
func (v *View) Partitions() iter.Seq[TopicPartition] { return v.PartitionsOf(v.TopicsAndQueueLogs()) }

// PartitionsOf yields the partitions of these topics, in order.
func (v *View) PartitionsOf(topics iter.Seq[Topic]) iter.Seq[TopicPartition] {
	return func(yield func(TopicPartition) bool) {
		for topic := range topics {
			partitions := v.partitions[topic.ID]
			for index := range topic.Partitions {
				if !yield(TopicPartition{PartitionKey{topic.ID, index}, topic, partitions[index]}) {
					return
				}
			}
		}
	}
}

// Leader returns p's leader, or 0 if it has none or the registration under
// which it was elected has ended.
func (v *View) Leader(p Partition) int {
	if v.Live[p.Leader].Registration != p.LeaderRegistration {
		return 0
	}
	return p.Leader
}

// CanTakeWrites reports whether enough of the partition's replicas are on live brokers that
// have disk space for it to take writes, now or as soon as those replicas are in sync.
func (v *View) CanTakeWrites(p TopicPartition) bool {
	able := 0
	for _, id := range p.Replicas {
		if live, ok := v.Live[id]; ok && !live.Full && !p.Bootstrapping(id) {
			able++
		}
	}
	return able >= p.MinInSync()
}

// CountLiveInSync counts the members of p's in-sync set that are live.
func (v *View) CountLiveInSync(p Partition) (n int) {
	for _, id := range p.ISR {
		if _, live := v.Live[id]; live {
			n++
		}
	}
	return n
}

// AbandonedTopics returns the ids of topics whose creation was interrupted. They have partition
// records, but no topic record and no broker that is still creating them.
func (v *View) AbandonedTopics() []string {
	unclaimed := maps.Clone(v.partitions)
	for topic := range v.TopicsAndQueueLogs() {
		delete(unclaimed, topic.ID)
	}
	var ids []string
	for id := range unclaimed {
		if _, underWay := v.drafts[id]; !underWay {
			ids = append(ids, id)
		}
	}
	return ids
}
