// Package topicio appends to and reads from a topic's partitions, on whichever
// brokers lead them.
package topicio

import (
	"context"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Client reaches the partitions of every topic from one broker. It is safe for concurrent use.
type Client struct {
	router   route.Router
	catalog  *catalog.Catalog
	node     func(id int) peer.Node
	traffic  *traffic.Meter
	features *feature.Gate
}

// NewClient returns a Client that calls brokers through node, and counts produced records in meter.
func NewClient(router route.Router, topics *catalog.Catalog, node func(id int) peer.Node, meter *traffic.Meter, features *feature.Gate) *Client {
	return &Client{router: router, catalog: topics, node: node, traffic: meter, features: features}
}

// route runs a call on some of a topic's partitions, and returns their outcomes in the same order.
func (c *Client) route(ctx context.Context, t catalog.Topic, attempt func(context.Context, int, []*route.Request), retry func(*meta.View, *route.Request) bool, partitions ...int) []route.Request {
	requests := make([]route.Request, len(partitions))
	for i, partition := range partitions {
		requests[i] = route.Request{Key: meta.PartitionKey{TopicID: t.ID, Index: partition}, Err: catalog.CheckPartition(t, partition)}
	}
	c.router.Run(ctx, route.Call{
		Check: func(view *meta.View) error {
			_, err := c.catalog.LookUpSameTopic(view, t)
			return err
		},
		Name:    func(key meta.PartitionKey) string { return fmt.Sprintf("partition %d of topic %q", key.Index, t.Name) },
		Attempt: attempt, Retry: retry,
	}, requests)
	return requests
}

// errorOrNil converts err to an error, so that a nil *apierr.Error becomes a nil error.
func errorOrNil(err *apierr.Error) error {
	if err == nil {
		return nil
	}
	return err
}
