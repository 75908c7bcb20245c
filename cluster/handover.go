package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// announceRetryFor is how long a stopping broker keeps trying to tell the others.
const announceRetryFor = time.Second

// HandOver passes the broker's leaderships to other brokers and takes it out of the in-sync
// sets, so that it can stop without interrupting service. It returns once nothing is left that
// another broker could take over. The broker must keep serving until then.
func (b *Broker) HandOver(ctx context.Context) error {
	// The steps below write to etcd, so its leadership moves first. Close tries again if this fails.
	if b.node != nil {
		if err := b.node.HandOver(ctx); err != nil {
			b.config.Logger.Warn("cannot hand over etcd's leadership", "error", err)
		}
	}
	if err := b.announceStop(ctx); err != nil {
		return err
	}
	_, err := b.cache.Await(ctx, func(view *meta.View) bool {
		for p := range view.Partitions() {
			if b.mustHandOver(view, p) {
				return false
			}
		}
		return true
	})
	if err != nil {
		return apierr.New(apierr.Timeout, "broker %d has not handed over all of its partitions", b.config.ID)
	}
	return nil
}

// announceStop repeats a write that failed quickly, as one does when etcd's leader changes.
func (b *Broker) announceStop(ctx context.Context) error {
	for began := time.Now(); ; {
		err := b.member.AnnounceStop(ctx)
		if !apierr.Is(err, apierr.MetadataUnavailable) || time.Since(began) > announceRetryFor || !pause.For(ctx, announceRetryFor/10) {
			return err
		}
	}
}

func (b *Broker) mustHandOver(view *meta.View, p meta.TopicPartition) bool {
	switch view.Leader(p.Partition) {
	case 0:
		return false
	case b.config.ID:
		return slices.ContainsFunc(p.ISR, func(id int) bool { return view.Live[id].Available() })
	}
	return p.InSync(b.config.ID) && len(p.ISR) > p.MinInSync()
}
