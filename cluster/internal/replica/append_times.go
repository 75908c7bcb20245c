package replica

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// appendTimesBudget is how long one BoundsQuery may look up append times. It leaves the caller time to
// receive the bounds, which matter more.
const appendTimesBudget = 500 * time.Millisecond

// appendTimes returns peer.BoundsResult.AppendTimes for the offsets. It stops at the deadline.
func (r *Replica) appendTimes(offsets []int64, bounds peer.Bounds, deadline time.Time) []int64 {
	times := make([]int64, len(offsets))
	for i, offset := range offsets {
		if time.Now().After(deadline) {
			break
		}
		if appended, found, err := r.log.FirstAppendTime(max(offset, bounds.Start), bounds.End); found {
			times[i] = appended
		} else if err == nil {
			times[i] = peer.NoRecord
		}
	}
	return times
}
