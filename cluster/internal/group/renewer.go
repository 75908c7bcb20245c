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
	// renewalGap is the minimum time between two rounds of etcd lease renewals.
	renewalGap = 50 * time.Millisecond
	// roundTimeout limits one round, so that renewals that piled up during an etcd outage do
	// not delay later ones.
	roundTimeout     = 3 * time.Second
	parallelRenewals = 16
)

// etcdLeaseRenewer renews members' etcd leases in the background, so that polls do not wait for it.
// All polls that a member makes within renewalGap share one renewal.
type etcdLeaseRenewer struct {
	client *metastore.Client
	wake   chan struct{}

	mu  sync.Mutex
	due map[meta.Registration]struct{}
}

func newRenewer(client *metastore.Client) *etcdLeaseRenewer {
	return &etcdLeaseRenewer{client: client, wake: make(chan struct{}, 1), due: map[meta.Registration]struct{}{}}
}

// schedule queues the etcd lease for renewal in the next round.
func (r *etcdLeaseRenewer) schedule(lease meta.Registration) {
	r.mu.Lock()
	r.due[lease] = struct{}{}
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// keepAlive keeps renewing a member's etcd lease until release is called. The member's session
// timeout runs from then.
func (r *etcdLeaseRenewer) keepAlive(p meta.LiveMember) (release func()) {
	r.schedule(p.Lease)
	released, interval := make(chan struct{}), time.Duration(max(p.TimeoutMS, p.GrantedMS))*time.Millisecond/3
	// Most polls end before the first renewal, and so need no goroutine.
	first := time.AfterFunc(interval, func() {
		for r.schedule(p.Lease); ; r.schedule(p.Lease) {
			select {
			case <-time.After(interval):
			case <-released:
				return
			}
		}
	})
	return func() {
		first.Stop()
		close(released)
		r.schedule(p.Lease)
	}
}

func (r *etcdLeaseRenewer) run(ctx context.Context) {
	for {
		select {
		case <-r.wake:
			r.renewDue(ctx)
			pause.For(ctx, renewalGap)
		case <-ctx.Done():
			return
		}
	}
}

func (r *etcdLeaseRenewer) renewDue(ctx context.Context) {
	r.mu.Lock()
	due := r.due
	r.due = map[meta.Registration]struct{}{}
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	var renewals errgroup.Group
	renewals.SetLimit(parallelRenewals)
	for lease := range due {
		renewals.Go(func() error { return r.client.RenewLease(ctx, lease) })
	}
	// Ignore errors. At worst a member expires, and its next poll joins the group again.
	_ = renewals.Wait()
}
