// Package plan decides which brokers each partition should be on, and which new replicas may
// start copying. Its functions are pure, and return only the partitions that they change.
//
// A plan only sets targets, and it starts from the targets that are already set. So if half of a
// plan was written to etcd, planning again produces the other half. This package never drops a
// replica. The partition's leader does that, in package isr.
package plan

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Cluster holds the brokers and the partitions for which moves are planned.
type Cluster struct {
	Brokers map[int]meta.Broker
	Live    map[int]meta.Live
	// Partitions must be sorted by ComparePartitions.
	Partitions []meta.TopicPartition
}

// ClusterOf returns the Cluster that a view describes. The caller may change its Brokers and
// Partitions to plan for a hypothetical cluster.
func ClusterOf(view *meta.View) Cluster {
	topics := slices.SortedFunc(view.TopicsAndQueueLogs(), compareTopics)
	count := 0
	for _, topic := range topics {
		count += topic.Partitions
	}
	partitions := slices.AppendSeq(make([]meta.TopicPartition, 0, count), view.PartitionsOf(slices.Values(topics)))
	return Cluster{Brokers: maps.Clone(view.Brokers), Live: view.Live, Partitions: partitions}
}

// ComparePartitions compares partitions by topic name and index. The logs of a topic's queues
// follow the topic's own partitions, in order of queue name.
func ComparePartitions(a, b meta.TopicPartition) int {
	return cmp.Or(compareTopics(a.Topic, b.Topic), cmp.Compare(a.Key.Index, b.Key.Index))
}

func compareTopics(a, b meta.Topic) int {
	return cmp.Or(cmp.Compare(a.UserVisibleName(), b.UserVisibleName()), cmp.Compare(a.Queue, b.Queue))
}

// NeedsReconcile reports whether the partition's target, which is its replica list once any move
// has finished, has a different number of replicas than its topic asks for, or includes a broker
// that is draining or unknown.
func NeedsReconcile(p meta.TopicPartition, brokers map[int]meta.Broker) bool {
	return len(p.TargetReplicas()) != p.Topic.Replicas ||
		slices.ContainsFunc(p.TargetReplicas(), func(id int) bool { return drainingOrUnknown(id, brokers) })
}

func drainingOrUnknown(id int, brokers map[int]meta.Broker) bool {
	b, known := brokers[id]
	return !known || b.Draining
}

// Reconcile sets new targets for the partitions for which NeedsReconcile is true, as far as there
// are brokers to take them. It leaves all other partitions alone.
func Reconcile(c Cluster) []meta.TopicPartition {
	return CancelMovesAndReconcile(c, func(meta.TopicPartition) bool { return false })
}

// CancelMovesAndReconcile sets the target of each chosen partition to the replicas that it had
// before its move began, and then does what Reconcile does.
func CancelMovesAndReconcile(c Cluster, chosen func(meta.TopicPartition) bool) []meta.TopicPartition {
	l := newLayout(c)
	for _, p := range l.partitions {
		if p.Moving() && chosen(p.TopicPartition) {
			l.setPlannedIDs(p, p.OriginalReplicas())
		}
	}
	l.reconcile()
	return l.changedPartitions()
}

// Rebalance spreads each partition over as many racks as possible, and then evens out the
// replicas and the preferred leaders over the live brokers. A dead broker keeps its replicas,
// unless it is draining.
func Rebalance(c Cluster) []meta.TopicPartition {
	l := newLayout(c)
	l.reconcile()
	for _, p := range l.partitions {
		l.spreadOverRacks(p)
	}
	anywhere := func(*plannedPartition, *plannedBroker, *plannedBroker) bool { return true }
	l.balance(replicaCount, anywhere)
	l.balance(leaderCount, anywhere)
	for l.swapReplicasToEvenLeaders() {
		l.balance(leaderCount, anywhere)
	}
	return l.changedPartitions()
}
