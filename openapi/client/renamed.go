package client

import (
	"context"

	"github.com/millrace-mq/millrace/openapi"
)

// Fetch is the former name of FetchPartition.
func (c *Client) Fetch(ctx context.Context, topic string, partition int, q Query) (openapi.PartitionRecords, error) {
	return c.FetchPartition(ctx, topic, partition, q)
}

// Elect is the former name of ElectLeader.
func (c *Client) Elect(ctx context.Context, topic string, partition int, e openapi.ElectRequest) (openapi.Partition, error) {
	return c.ElectLeader(ctx, topic, partition, e)
}

// Leave is the former name of LeaveGroup.
func (c *Client) Leave(ctx context.Context, topic, group, member string) error {
	return c.LeaveGroup(ctx, topic, group, member)
}

// Drain is the former name of DrainBroker.
func (c *Client) Drain(ctx context.Context, broker int, o openapi.MoveRequest) ([]openapi.Move, error) {
	return c.DrainBroker(ctx, broker, o)
}
