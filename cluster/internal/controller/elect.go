package controller

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// restartWait is how long an election waits for the missing members of the in-sync set, if all
// the members that answered have restarted.
const restartWait = 10 * time.Second

// chooseLeaderFromISR picks p's leader from its in-sync set, or returns 0 if none can be chosen
// yet. reports holds the answers of the members, and waited is the time since the first answer.
//
// Every member should hold every committed record. But a faulty disk can lose synced writes, and
// that shows only after a restart. So chooseLeaderFromISR prefers a member that has stayed up or
// has caught up since, and otherwise the member with the most recent log.
func chooseLeaderFromISR(p meta.Partition, reports map[int]peer.ReplicaReport, waited time.Duration) int {
	best := 0
	for _, id := range p.Replicas {
		report := reports[id]
		if !p.InSync(id) || !report.Open || (report.Damaged && len(p.ISR) > 1) {
			continue
		}
		if best == 0 || isBetterLeader(report, reports[best]) {
			best = id
		}
	}
	if !reports[best].CaughtUp && len(reports) < len(p.ISR) && waited < restartWait {
		return 0
	}
	return best
}

// isBetterLeader reports whether the replica that reported a should be elected rather than the one
// that reported b.
func isBetterLeader(a, b peer.ReplicaReport) bool {
	switch {
	case a.CaughtUp != b.CaughtUp:
		return a.CaughtUp
	case a.LastEpoch == b.LastEpoch, a.LastEpoch == store.NoEpoch, b.LastEpoch == store.NoEpoch:
		// A log that retention has emptied has no last batch and so no leader epoch. Only the end
		// offsets can be compared then.
		return a.End > b.End
	}
	return a.LastEpoch > b.LastEpoch
}
