package client

import (
	"context"

	"github.com/millrace-mq/millrace/openapi"
)

// Rates returns a topic's recent traffic. If topic is "", it covers all topics that the token
// may see.
func (c *Client) Rates(ctx context.Context, topic string) (openapi.Rates, error) {
	query := queryParams{}
	setNonZero(query, "topic", topic)
	return call[openapi.Rates](ctx, c, newGetRequest("/v1/rates", query))
}
