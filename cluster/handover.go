package cluster

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// HandOver moves the broker's duties to others, so that it can stop without a
// pause in service. It returns once all have gone that can go. The broker must
// go on serving meanwhile.
func (b *Broker) HandOver(ctx context.Context) error {
	if err := b.member.AnnounceStop(ctx); err != nil {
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

func (b *Broker) mustHandOver(view *meta.View, p meta.TopicPartition) bool {
	switch view.Leader(p.Partition) {
	case 0:
		return false
	case b.config.ID:
		return slices.ContainsFunc(p.ISR, func(id int) bool { return view.Live[id].Available() })
	}
	return p.InSync(b.config.ID) && len(p.ISR) > p.MinInSync()
}
