package replica

import (
	"context"
	"slices"
	"time"
)

// A leader may have been replaced without knowing it, for example while its process was paused. So before
// it answers from what its log holds for a key, it confirms that it still led after the request arrived.
// It trusts no clock and no etcd lease for that.
//
// Each request takes the next round number. Replies to followers carry the latest number, and a follower
// repeats it in its next fetch. A fetch for this leader's epoch shows that its sender had not begun to lead
// when it was sent, and only an in-sync follower can be the next leader. A follower has one fetch in
// progress at a time, so concurrent requests share an exchange.

// followersConfirmWait is how long a leader waits for its followers' confirmation before it asks etcd.
const followersConfirmWait = 250 * time.Millisecond

// confirmations is a leader's record of its rounds.
type confirmations struct {
	// latest is the highest round that a request has taken, and byFollower has the highest that each
	// follower has repeated.
	latest     uint64
	byFollower map[int]uint64
	// changed is closed when a waiting request should look again. It is nil if none waits.
	changed chan struct{}
}

func (c *confirmations) record(follower int, round uint64) {
	if round > c.byFollower[follower] {
		c.byFollower[follower] = round
		c.wakeRequests()
	}
}

func (c *confirmations) wakeRequests() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// confirmLeadership reports whether no later leader than l had begun when the call began. If an in-sync
// follower does not answer, it asks etcd instead.
func (r *Replica) confirmLeadership(ctx context.Context, l *leadership) bool {
	round := r.beginRound(l)
	var giveUp <-chan time.Time
	for waiting := true; waiting; {
		confirmed, changed := r.roundResult(l, round)
		if confirmed {
			return true
		} else if changed == nil {
			break
		}
		if giveUp == nil {
			giveUp = time.After(followersConfirmWait)
		}
		select {
		case <-changed:
		case <-giveUp:
			waiting = false
		case <-ctx.Done():
			return false
		}
	}
	r.mu.Lock()
	state, leading := r.state, r.leading == l
	state.ISR = append(l.PossibleSuccessors(), r.self)
	r.mu.Unlock()
	return leading && r.host.stillLeads(ctx, r.partitionKey(), state)
}

// beginRound takes the next round number, and has it sent to the followers.
func (r *Replica) beginRound(l *leadership) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.rounds.latest++
	l.answerParkedFetches()
	return l.rounds.latest
}

// roundResult reports whether every possible successor of l has repeated the round. If not, changed is
// closed when that may be different. It is nil if waiting is of no use.
func (r *Replica) roundResult(l *leadership, round uint64) (confirmed bool, changed <-chan struct{}) {
	cluster := r.host.clusterState()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leading != l {
		return false, nil
	}
	missing := slices.DeleteFunc(l.PossibleSuccessors(), func(id int) bool { return l.rounds.byFollower[id] >= round })
	if len(missing) == 0 || slices.ContainsFunc(missing, cluster.StoppedFetching) {
		return len(missing) == 0, nil
	}
	if l.rounds.changed == nil {
		l.rounds.changed = make(chan struct{})
	}
	return false, l.rounds.changed
}
