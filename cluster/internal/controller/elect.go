package controller

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// restartWait is how long an election waits for absent members when all that
// are present have restarted.
const restartWait = 10 * time.Second

// elect picks p's leader from its in-sync set, given the reports of the
// members that answered and how long the first of them has been waiting. It
// returns 0 if there is no choice yet.
//
// Every member should hold every committed record. But a disk can lose what it
// claimed to have synced, which shows only across a restart: so a member that
// stayed up is preferred, and among those that did not, the longest log.
func elect(p meta.Partition, reports map[int]peer.Report, waited time.Duration) int {
	best := 0
	for _, id := range p.Replicas {
		report := reports[id]
		if !p.InSync(id) || !report.Open || (report.Damaged && len(p.ISR) > 1) {
			continue
		}
		if best == 0 || better(report, reports[best]) {
			best = id
		}
	}
	if !reports[best].CaughtUp && len(reports) < len(p.ISR) && waited < restartWait {
		return 0
	}
	return best
}

func better(a, b peer.Report) bool {
	switch {
	case a.CaughtUp != b.CaughtUp:
		return a.CaughtUp
	case a.LastEpoch == b.LastEpoch, a.LastEpoch == store.NoEpoch, b.LastEpoch == store.NoEpoch:
		return a.End > b.End // retention leaves an empty log its end, but no epoch
	}
	return a.LastEpoch > b.LastEpoch
}
