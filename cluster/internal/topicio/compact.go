package topicio

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// compactTimeout bounds the wait for brokers to accept a request to compact.
const compactTimeout = 5 * time.Second

// CompactTopic asks every running replica of the topic to close its active segment, and to compact and
// compress its log now. It returns once they have all accepted, and the work goes on in the background.
// A replica that is down is not asked. The error is Conflict if the topic is neither compacted nor
// compressed. After any other error some replicas may have accepted, and the call can be repeated.
func (c *Client) CompactTopic(ctx context.Context, t catalog.Topic) error {
	view := c.router.Cache.View()
	topic, err := c.catalog.LookUpSameTopic(view, t)
	if err != nil {
		return err
	}
	if !topic.Compact && topic.Compression == "" {
		return apierr.New(apierr.Conflict, "topic %q has neither compact nor compression set, so there is nothing to rewrite", t.Name)
	}
	keysByBroker := map[int][]meta.PartitionKey{}
	for index := range topic.Partitions {
		key := meta.PartitionKey{TopicID: t.ID, Index: index}
		for _, id := range view.Partition(key).Replicas {
			if _, live := view.Live[id]; live {
				keysByBroker[id] = append(keysByBroker[id], key)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, compactTimeout)
	defer cancel()
	var calls errgroup.Group
	for id, keys := range keysByBroker {
		calls.Go(func() error { return c.node(id).Compact(ctx, keys) })
	}
	return calls.Wait()
}
