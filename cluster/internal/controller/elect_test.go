package controller

import (
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

func TestElect(t *testing.T) {
	up := func(epoch int32, end int64) peer.ReplicaReport {
		return peer.ReplicaReport{Open: true, CaughtUp: true, LastEpoch: epoch, End: end}
	}
	restarted := func(epoch int32, end int64) peer.ReplicaReport {
		return peer.ReplicaReport{Open: true, LastEpoch: epoch, End: end}
	}
	damaged := peer.ReplicaReport{Open: true, CaughtUp: true, LastEpoch: 9, End: 99, Damaged: true}
	type reports = map[int]peer.ReplicaReport
	all := []int{1, 2, 3}

	for name, c := range map[string]struct {
		isr     []int
		reports reports
		waited  time.Duration
		want    int
	}{
		"replica order breaks a tie":                     {all, reports{2: up(1, 5), 3: up(1, 5)}, 0, 2},
		"never a replica that is out of sync":            {[]int{1, 2}, reports{3: up(1, 5)}, time.Hour, 0},
		"a member that did not restart wins":             {all, reports{1: restarted(1, 9), 3: up(1, 5)}, 0, 3},
		"all restarted, so wait":                         {all, reports{1: restarted(1, 5), 2: restarted(1, 6)}, restartWait - 1, 0},
		"all restarted, and waited enough":               {all, reports{1: restarted(1, 5), 2: restarted(1, 6)}, restartWait, 2},
		"all restarted and present":                      {all, reports{1: restarted(1, 5), 2: restarted(1, 6), 3: restarted(1, 7)}, 0, 3},
		"the epoch counts before the end":                {[]int{1, 2}, reports{1: restarted(1, 9), 2: restarted(2, 6)}, 0, 2},
		"a log emptied by retention":                     {[]int{1, 2}, reports{1: restarted(1, 5), 2: restarted(store.NoEpoch, 6)}, 0, 2},
		"never a damaged member":                         {[]int{1, 2}, reports{1: damaged, 2: restarted(1, 5)}, 0, 2},
		"never a damaged member, even after a long wait": {[]int{1, 2}, reports{1: damaged}, time.Hour, 0},
		"a damaged member if it is the only one":         {[]int{1}, reports{1: damaged}, 0, 1},
		"never a member that cannot open its log":        {[]int{1}, reports{1: {}}, time.Hour, 0},
	} {
		t.Run(name, func(t *testing.T) {
			if got := chooseLeaderFromISR(meta.Partition{Replicas: all, ISR: c.isr}, c.reports, c.waited); got != c.want {
				t.Fatalf("elected %d, want %d", got, c.want)
			}
		})
	}
}

func TestElectionIsFencedByTheTermAndTheLeadersRegistration(t *testing.T) {
	view := &meta.View{Controller: meta.Controller{Term: 40}, Live: map[int]meta.Live{2: {Registration: 22, Revision: 50}}}
	p := meta.TopicPartition{Partition: meta.Partition{Replicas: []int{1, 2}, ISR: []int{1, 2}, Leader: 1, Epoch: 3, Revision: 30}}
	reports := map[meta.PartitionKey]map[int]peer.ReplicaReport{p.Key: {2: {Open: true}}}
	var c Controller
	start := time.Unix(1e9, 0)
	if changes := c.chooseLeaders(view, []meta.TopicPartition{p}, reports, start); len(changes) > 0 {
		t.Fatalf("elected %+v without waiting", changes)
	}
	got := c.chooseLeaders(view, []meta.TopicPartition{p}, reports, start.Add(restartWait))[0]
	if got.Term != 40 || got.Promotes != 2 || got.PromotesRevision != 50 || got.Next.Revision != 30 || got.Next.Epoch != 4 || got.Next.LeaderRegistration != 22 {
		t.Fatalf("the election is %+v", got)
	}
}
