// Package plan decides where partitions should be, and which of their new
// copies may begin to fill. Its functions are pure, and return the records that
// differ from the cluster's.
//
// A plan only sets targets, and starts from those already set, so planning
// again after half of a plan was written gives the other half. No replica is
// dropped here: that is for the partition's leader to do, in package isr.
package plan

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Cluster is what a plan goes by.
type Cluster struct {
	Brokers map[int]meta.Broker
	Live    map[int]meta.Live
	// Partitions are in order of topic name and index.
	Partitions []meta.TopicPartition
}

// Of returns a view's Cluster, which the caller may edit to see what would happen.
func Of(view *meta.View) Cluster {
	topics := slices.SortedFunc(maps.Values(view.Topics), func(a, b meta.Topic) int { return cmp.Compare(a.Name, b.Name) })
	count := 0
	for _, topic := range topics {
		count += topic.Partitions
	}
	partitions := slices.AppendSeq(make([]meta.TopicPartition, 0, count), view.PartitionsOf(slices.Values(topics)))
	return Cluster{Brokers: maps.Clone(view.Brokers), Live: view.Live, Partitions: partitions}
}

// Order compares partitions by topic name and index.
func Order(a, b meta.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic.Name, b.Topic.Name), cmp.Compare(a.Key.Index, b.Key.Index))
}

// NeedsReconcile reports whether the partition is bound for another number of replicas
// than its topic asks for, or for a broker that is draining or unknown.
func NeedsReconcile(p meta.TopicPartition, brokers map[int]meta.Broker) bool {
	return len(p.TargetReplicas()) != p.Topic.Replicas ||
		slices.ContainsFunc(p.TargetReplicas(), func(id int) bool { return unwanted(id, brokers) })
}

func unwanted(id int, brokers map[int]meta.Broker) bool {
	b, known := brokers[id]
	return !known || b.Draining
}

// Reconcile finds targets for the partitions that are Astray, as far as there are
// brokers for them, and leaves all others alone.
func Reconcile(c Cluster) []meta.TopicPartition {
	return Cancel(c, func(meta.TopicPartition) bool { return false })
}

// Cancel turns the chosen partitions back to where they were last at rest, and
// then does what Mend does.
func Cancel(c Cluster, chosen func(meta.TopicPartition) bool) []meta.TopicPartition {
	l := newLayout(c)
	for _, p := range l.partitions {
		if p.Moving() && chosen(p.TopicPartition) {
			l.place(p, p.OriginalReplicas())
		}
	}
	l.mend()
	return l.changes()
}

// Rebalance spreads each partition over as many racks as it can have, and then
// evens out replicas and preferred leaders over the live brokers. What a dead
// broker holds stays there, unless it is draining.
func Rebalance(c Cluster) []meta.TopicPartition {
	l := newLayout(c)
	l.mend()
	for _, p := range l.partitions {
		l.spreadOverRacks(p)
	}
	anywhere := func(*partition, *broker, *broker) bool { return true }
	l.level(copies, anywhere)
	l.level(leaders, anywhere)
	for l.swapForLeaders() {
		l.level(leaders, anywhere)
	}
	return l.changes()
}
