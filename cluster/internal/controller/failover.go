package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const (
	// reportTimeout is how long an election waits for the brokers' reports.
	reportTimeout = 500 * time.Millisecond
	// resignAfter is how long a controller tries to reach a live broker that an election needs.
	// It then resigns, so that another broker can try.
	resignAfter = 5 * time.Second
	// campaignDelay is how long a controller that has resigned waits before it campaigns again,
	// so that another broker wins.
	campaignDelay = time.Second
)

// holdElections tries to elect a leader for every partition that has none. done is false if it
// should be called again soon, even if the view does not change.
func (c *Controller) holdElections(ctx context.Context, view *meta.View) (done bool, err error) {
	var leaderless []meta.TopicPartition
	for p := range view.Partitions() {
		if view.Leader(p.Partition) == 0 {
			leaderless = append(leaderless, p)
		}
	}
	reports, unanswered := c.collectReplicaReports(ctx, view, leaderless)
	changes := c.chooseLeaders(view, leaderless, reports, time.Now())
	revisions, err := c.Client.ChangePartitions(ctx, changes...)
	if err != nil {
		return false, err
	}
	elected := 0
	for i, change := range changes {
		if revisions[i] == 0 {
			continue
		}
		if elected++; !reports[change.Key][change.Promotes].CaughtUp {
			c.Logger.Debug("elected the longest log among replicas that have all restarted", "topic_id", change.Key.TopicID, "partition", change.Key.Index)
		}
	}
	if elected > 0 {
		c.Logger.Info("elected leaders", "partitions", elected, "still_leaderless", len(leaderless)-elected)
		c.awaitOwnWrites(ctx, slices.Max(revisions))
	}
	if err := c.resignIfCutOff(ctx, view, unanswered && len(changes) == 0); err != nil {
		return false, err
	}
	return !unanswered && len(c.firstReportAt) == 0, nil
}

// awaitOwnWrites waits briefly until the view has reached the revision. The results of a large election
// arrive in several views, and the controller would otherwise repeat the rest of it for each of them.
func (c *Controller) awaitOwnWrites(ctx context.Context, revision int64) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, _ = c.Cache.AwaitRevision(ctx, revision) // Acting on an older view is safe.
}

// collectReplicaReports asks the live members of the partitions' in-sync sets for the state of their
// logs, with one call to each broker. unanswered is true if any of those calls failed.
func (c *Controller) collectReplicaReports(ctx context.Context, view *meta.View, partitions []meta.TopicPartition) (reports map[meta.PartitionKey]map[int]peer.ReplicaReport, unanswered bool) {
	keysByBroker := map[int][]meta.PartitionKey{}
	reports = map[meta.PartitionKey]map[int]peer.ReplicaReport{}
	for _, p := range partitions {
		reports[p.Key] = map[int]peer.ReplicaReport{}
		for _, id := range p.ISR {
			if _, live := view.Live[id]; live {
				keysByBroker[id] = append(keysByBroker[id], p.Key)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	for id, keys := range keysByBroker {
		calls.Go(func() {
			answer, err := c.Node(id).Report(ctx, keys)
			mu.Lock()
			defer mu.Unlock()
			if err != nil || answer.Registration != view.Live[id].Registration {
				unanswered = true
				return
			}
			for i, key := range keys {
				reports[key][id] = answer.Replicas[i]
			}
		})
	}
	calls.Wait()
	return reports, unanswered
}

// chooseLeaders returns a change for each partition whose leader can be chosen now. It also
// updates firstReportAt.
func (c *Controller) chooseLeaders(view *meta.View, partitions []meta.TopicPartition, reports map[meta.PartitionKey]map[int]peer.ReplicaReport, now time.Time) []meta.PartitionChange {
	var changes []meta.PartitionChange
	firstReportAt := map[meta.PartitionKey]time.Time{}
	for _, p := range partitions {
		if len(reports[p.Key]) == 0 {
			continue
		}
		since, ok := c.firstReportAt[p.Key]
		if !ok {
			since = now
		}
		firstReportAt[p.Key] = since
		if leader := chooseLeaderFromISR(p.Partition, reports[p.Key], now.Sub(since)); leader != 0 {
			live := view.Live[leader]
			changes = append(changes, meta.PartitionChange{
				Key: p.Key, Next: p.WithLeader(leader, live.Registration),
				Promotes: leader, PromotesRevision: live.Revision, Term: view.Controller.Term,
			})
		}
	}
	c.firstReportAt = firstReportAt
	return changes
}

// resignIfCutOff gives up the controller key once elections have been stuck for resignAfter
// because this broker cannot reach the candidates.
func (c *Controller) resignIfCutOff(ctx context.Context, view *meta.View, stuck bool) error {
	switch {
	case !stuck:
		c.unreachableSince = time.Time{}
	case c.unreachableSince.IsZero():
		c.unreachableSince = time.Now()
	case time.Since(c.unreachableSince) > resignAfter && len(c.firstReportAt) == 0:
		c.Logger.Warn("the controller cannot reach the brokers that could lead, and steps down")
		if err := c.Client.ResignAsController(ctx, view.Controller.Term); err != nil {
			return err
		}
		c.unreachableSince = time.Time{}
		pause.For(ctx, campaignDelay)
	}
	return nil
}
