package group

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// renewalGap is the least time between two rounds of renewals.
	renewalGap = 50 * time.Millisecond
	// roundTimeout keeps an outage's backlog from delaying later renewals.
	roundTimeout     = 3 * time.Second
	parallelRenewals = 16
)

// keeper renews members' leases off the polls' path, and once for all the
// polls that a busy member makes within renewalGap.
type keeper struct {
	client *metastore.Client
	wake   chan struct{}

	mu  sync.Mutex
	due map[meta.Registration]struct{}
}

func newKeeper(client *metastore.Client) *keeper {
	return &keeper{client: client, wake: make(chan struct{}, 1), due: map[meta.Registration]struct{}{}}
}

// touch has the lease renewed in the next round.
func (k *keeper) touch(lease meta.Registration) {
	k.mu.Lock()
	k.due[lease] = struct{}{}
	k.mu.Unlock()
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// hold keeps a member alive until release, from when its timeout runs.
func (k *keeper) hold(p meta.LiveMember) (release func()) {
	k.touch(p.Lease)
	released := make(chan struct{})
	go func() {
		for ticks := time.Tick(time.Duration(p.TimeoutMS) * time.Millisecond / 3); ; {
			select {
			case <-ticks:
				k.touch(p.Lease)
			case <-released:
				return
			}
		}
	}()
	return func() {
		close(released)
		k.touch(p.Lease)
	}
}

func (k *keeper) run(ctx context.Context) {
	for {
		select {
		case <-k.wake:
			k.renewDue(ctx)
			pause.For(ctx, renewalGap)
		case <-ctx.Done():
			return
		}
	}
}

func (k *keeper) renewDue(ctx context.Context) {
	k.mu.Lock()
	due := k.due
	k.due = map[meta.Registration]struct{}{}
	k.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	var renewals errgroup.Group
	renewals.SetLimit(parallelRenewals)
	for lease := range due {
		renewals.Go(func() error { return k.client.Renew(ctx, lease) })
	}
	_ = renewals.Wait() // at worst a member expires, and its next poll joins again
}
