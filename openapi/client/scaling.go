package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/millrace-mq/millrace/openapi"
)

const movesPath = "/v1/cluster/moves"

func brokerPath(id int) string { return "/v1/brokers/" + strconv.Itoa(id) }

// Rebalance sets moves going that even out replicas and leaders. It does not
// wait for them; see Moves.
func (c *Client) Rebalance(ctx context.Context, o openapi.MoveRequest) (openapi.MovePlan, error) {
	return submit[openapi.MovePlan](ctx, c, http.MethodPost, "/v1/cluster/rebalance", o)
}

// Moves lists the unfinished moves, by topic and partition.
func (c *Client) Moves(ctx context.Context) ([]openapi.Move, error) {
	return list(ctx, c, movesPath, func(page openapi.MoveList) ([]openapi.Move, string) { return page.Moves, page.Next })
}

// CancelMoves turns the unfinished moves back.
func (c *Client) CancelMoves(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: movesPath, idempotent: true})
	return err
}

// DrainBroker sets the moves going that empty a broker, and returns them.
func (c *Client) DrainBroker(ctx context.Context, broker int, o openapi.MoveRequest) ([]openapi.Move, error) {
	reply, err := submit[openapi.MoveList](ctx, c, http.MethodPost, brokerPath(broker)+"/drain", o)
	return reply.Moves, err
}

// StopDraining lets a broker keep what has not left it yet, and take more.
func (c *Client) StopDraining(ctx context.Context, broker int) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: brokerPath(broker) + "/drain", idempotent: true})
	return err
}

// ForgetBroker takes a stopped broker that holds nothing out of the cluster.
func (c *Client) ForgetBroker(ctx context.Context, broker int) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: brokerPath(broker)})
	return err
}
