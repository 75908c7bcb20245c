package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/millrace-mq/millrace/openapi"
)

const movesPath = "/v1/cluster/moves"

func brokerPath(id int) string { return "/v1/brokers/" + strconv.Itoa(id) }

// Rebalance starts moves that spread replicas and leaders evenly over the brokers. It does not
// wait for the moves; use Moves to watch them.
func (c *Client) Rebalance(ctx context.Context, o openapi.MoveRequest) (openapi.MovePlan, error) {
	return sendJSON[openapi.MovePlan](ctx, c, http.MethodPost, "/v1/cluster/rebalance", o)
}

// Moves lists the unfinished moves, sorted by topic and partition.
func (c *Client) Moves(ctx context.Context) ([]openapi.Move, error) {
	return listAllPages(ctx, c, movesPath, func(page openapi.MoveList) ([]openapi.Move, string) { return page.Moves, page.Next })
}

// CancelMoves cancels the unfinished moves, so their replicas stay on the original brokers.
func (c *Client) CancelMoves(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: movesPath, idempotent: true})
	return err
}

// DrainBroker starts moving all replicas off a broker, and returns the moves.
func (c *Client) DrainBroker(ctx context.Context, broker int, o openapi.MoveRequest) ([]openapi.Move, error) {
	reply, err := sendJSON[openapi.MoveList](ctx, c, http.MethodPost, brokerPath(broker)+"/drain", o)
	return reply.Moves, err
}

// StopDraining ends a drain. The broker keeps the replicas that have not moved yet, and may
// receive new ones.
func (c *Client) StopDraining(ctx context.Context, broker int) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: brokerPath(broker) + "/drain", idempotent: true})
	return err
}

// ForgetBroker removes a broker from the cluster. The broker must be stopped and hold no
// replicas.
func (c *Client) ForgetBroker(ctx context.Context, broker int) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: brokerPath(broker)})
	return err
}
