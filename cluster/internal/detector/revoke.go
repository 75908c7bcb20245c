package detector

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

// attemptInterval is the time between two attempts to revoke a lease, and the deadline of each. It
// is short because the dead process may have led etcd, which then drops requests without an answer
// until it has a new leader. A slow etcd still applies a request whose deadline has passed.
const attemptInterval = 100 * time.Millisecond

// revokeOnEvidence carries out what decide says for as long as the watch has evidence. It returns
// when the suspect's registration has ended, which also ends ctx.
func (d *Detector) revokeOnEvidence(ctx context.Context, s suspect, w *watch) {
	for announced := false; w.awaitEvidence(ctx); {
		view, replaced := d.Cache.Watch()
		started, witnesses := time.Now(), []int{d.ID}
		if decide(view, d.ID, s, witnesses) == askForWitnesses {
			witnesses = append(witnesses, d.findWitnesses(ctx, view, s)...)
		}
		if decide(d.Cache.View(), d.ID, s, witnesses) == revoke {
			if !announced {
				w.logger.Warn("a broker seems to have died; ending its registration early", "witnesses", witnesses)
				d.OnRevoke()
				announced = true
			}
			if d.tryToRevoke(ctx, s) {
				return
			}
		}
		pause.ForOrUntil(ctx, attemptInterval-time.Since(started), replaced)
	}
}

// findWitnesses asks the other live brokers for evidence against the suspect. It returns as soon as
// enough of them have some, or when all have answered or timed out.
func (d *Detector) findWitnesses(ctx context.Context, view *meta.View, s suspect) (witnesses []int) {
	ctx, cancel := context.WithTimeout(ctx, 2*witnessWait)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	for id := range view.Live {
		if id == d.ID || id == s.Broker {
			continue
		}
		calls.Go(func() {
			if has, err := witnessMethod.Call(ctx, d.remote(view, id), s); err != nil || !has {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			if witnesses = append(witnesses, id); 1+len(witnesses) >= witnessesNeeded {
				cancel()
			}
		})
	}
	calls.Wait()
	return witnesses
}

// tryToRevoke reports whether the suspect's lease is known to have ended.
func (d *Detector) tryToRevoke(ctx context.Context, s suspect) (ended bool) {
	ctx, cancel := context.WithTimeout(ctx, attemptInterval)
	defer cancel()
	return d.Client.RevokeLease(ctx, s.Registration) == nil
}
