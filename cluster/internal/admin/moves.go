package admin

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// Move is an unfinished move of one replica, which is either copying or waiting to start.
type Move struct {
	Topic string
	// Queue is set if this concerns the log of one of the topic's queues. Partition is then 0.
	Queue     string
	Partition int
	// From is 0 if the replica is only added, and To is 0 if it is only removed.
	From, To int
	// Progress is set by Placement.Measure. It stays nil if the partition's leader did not
	// answer.
	Progress *Progress

	key meta.PartitionKey
}

// Progress compares the size of a new replica with that of the leader's. It is zero for a
// replica that is only removed.
type Progress struct{ CopiedBytes, TotalBytes int64 }

// LeaderChange is a change of a partition's preferred leader.
type LeaderChange struct {
	Topic string
	// Queue is set if this concerns the log of one of the topic's queues. Partition is then 0.
	Queue     string
	Partition int
	From, To  int
}

// Plan lists the unfinished moves and leader changes, sorted by topic and partition.
type Plan struct {
	Moves   []Move
	Leaders []LeaderChange
}

// Moves lists the unfinished moves, by topic and partition.
func (a *Placement) Moves() []Move {
	pending := movingPartitions{}
	pending.addOrRemove(slices.Collect(a.updater.cache.View().Partitions())...)
	return pending.toPlan().Moves
}

// Measure sets the Progress of each move whose leader answers within topicio.PeekTimeout.
func (a *Placement) Measure(ctx context.Context, moves []Move) {
	view, keysByBroker := a.updater.cache.View(), map[int][]meta.PartitionKey{}
	for _, m := range moves {
		for _, id := range []int{view.Leader(view.Partition(m.key)), m.To} {
			if _, live := view.Live[id]; live {
				keysByBroker[id] = append(keysByBroker[id], m.key)
			}
		}
	}
	reports := a.gatherReplicaReports(ctx, keysByBroker)
	for i, m := range moves {
		p := view.Partition(m.key)
		leader := reports[view.Leader(p)][m.key]
		switch {
		case !leader.Open:
		case m.To == 0:
			moves[i].Progress = &Progress{}
		case p.InSync(m.To):
			moves[i].Progress = &Progress{leader.SizeBytes, leader.SizeBytes}
		default:
			moves[i].Progress = &Progress{min(reports[m.To][m.key].SizeBytes, leader.SizeBytes), leader.SizeBytes}
		}
	}
}

func (a *Placement) gatherReplicaReports(ctx context.Context, keysByBroker map[int][]meta.PartitionKey) map[int]map[meta.PartitionKey]peer.ReplicaReport {
	ctx, cancel := context.WithTimeout(ctx, topicio.PeekTimeout)
	defer cancel()
	reports := map[int]map[meta.PartitionKey]peer.ReplicaReport{}
	var calls sync.WaitGroup
	for id, keys := range keysByBroker {
		answers := map[meta.PartitionKey]peer.ReplicaReport{}
		reports[id] = answers
		calls.Go(func() {
			if reply, err := a.updater.node(id).Report(ctx, keys); err == nil {
				for i, key := range keys {
					answers[key] = reply.Replicas[i]
				}
			}
		})
	}
	calls.Wait()
	return reports
}
