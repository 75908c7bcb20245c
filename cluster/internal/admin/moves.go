package admin

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// Move is one copy of a partition that is on its way, or waits for its turn.
type Move struct {
	Topic     string
	Partition int
	// From is 0 for a copy that is added, and To for one that is dropped.
	From, To int
	// Progress is nil until Broker.Measure, and if no leader answered it.
	Progress *Progress

	key meta.PartitionKey
}

// Progress compares a new copy with its leader's. A dropped copy's is zero.
type Progress struct{ CopiedBytes, TotalBytes int64 }

// LeaderChange is a change of a partition's preferred leader.
type LeaderChange struct {
	Topic     string
	Partition int
	From, To  int
}

// Plan is what is left to do, by topic and partition.
type Plan struct {
	Moves   []Move
	Leaders []LeaderChange
}

// Moves lists the unfinished moves, by topic and partition.
func (a *Placement) Moves() []Move {
	pending := pendingPartitions{}
	pending.note(slices.Collect(a.updater.cache.View().Partitions())...)
	return pending.plan().Moves
}

// Measure sets each move's Progress, as far as the brokers answer promptly.
func (a *Placement) Measure(ctx context.Context, moves []Move) {
	view, questions := a.updater.cache.View(), map[int][]meta.PartitionKey{}
	for _, m := range moves {
		for _, id := range []int{view.Leader(view.Partition(m.key)), m.To} {
			if _, live := view.Live[id]; live {
				questions[id] = append(questions[id], m.key)
			}
		}
	}
	reports := a.gatherReports(ctx, questions)
	for i, m := range moves {
		p := view.Partition(m.key)
		whole := reports[view.Leader(p)][m.key]
		switch {
		case !whole.Open:
		case m.To == 0:
			moves[i].Progress = &Progress{}
		case p.InSync(m.To):
			moves[i].Progress = &Progress{whole.SizeBytes, whole.SizeBytes}
		default:
			moves[i].Progress = &Progress{min(reports[m.To][m.key].SizeBytes, whole.SizeBytes), whole.SizeBytes}
		}
	}
}

func (a *Placement) gatherReports(ctx context.Context, questions map[int][]meta.PartitionKey) map[int]map[meta.PartitionKey]peer.Report {
	ctx, cancel := context.WithTimeout(ctx, topicio.PeekTimeout)
	defer cancel()
	reports := map[int]map[meta.PartitionKey]peer.Report{}
	var calls sync.WaitGroup
	for id, keys := range questions {
		answers := map[meta.PartitionKey]peer.Report{}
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
