package admin

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Rebalance spreads replicas and leaders evenly over the live brokers.
//
// @ID				rebalance
// @Tags			cluster
// @Summary		Even out replicas and leaders
// @Description	Moves as few copies as it can between the live brokers, while they go on serving.
// @Param			request	body		openapi.MoveRequest	false	"Options"
// @Success		200		{object}	openapi.MovePlan		"What a dry run would do"
// @Success		202		{object}	openapi.MovePlan		"What has begun"
// @Router			/v1/cluster/rebalance [post]
func (a *API) Rebalance(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	var request openapi.MoveRequest
	if err := a.ReadDocument(w, r, &request); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	plan, err := a.Broker.Rebalance(ctx, request.DryRun)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, httpStatusForPlan(request), openapi.MovePlan{
		Moves:   a.moveDocuments(ctx, plan.Moves),
		Leaders: endpoint.Map(plan.Leaders, func(c cluster.LeaderChange) openapi.LeaderChange { return openapi.LeaderChange(c) }),
	})
}

// ListMoves lists the unfinished moves of the topics that the caller may see.
//
// @ID				listMoves
// @Tags			cluster
// @Summary		List the unfinished moves
// @Description	By topic and partition, with the logs of a topic's queues after its partitions. A page goes past its limit to keep a partition's moves together.
// @Param			limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param			after	query		string				false	"The previous page's next"
// @Success		200		{object}	openapi.MoveList	"One page"
// @Router			/v1/cluster/moves [get]
func (a *API) ListMoves(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.String("after")
	if err := q.Err(); err != nil {
		return err
	}
	previous, err := parseMovesPageCursor(after)
	if err != nil {
		return err
	}
	moves := slices.DeleteFunc(a.Broker.Moves(), func(m cluster.Move) bool {
		return compareMoves(m, previous) <= 0 || a.Authorize(r, access.See, m.Topic) != nil
	})
	var list openapi.MoveList
	for i := size; i < len(moves); i++ {
		if last := moves[i-1]; compareMoves(moves[i], last) != 0 {
			moves, list.Next = moves[:i], path.Join(last.Topic, strconv.Itoa(last.Partition), last.Queue)
		}
	}
	list.Moves = a.moveDocuments(r.Context(), moves)
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// compareMoves is the order in which the cluster lists moves. The moves of one partition are equal.
func compareMoves(a, b cluster.Move) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Partition, b.Partition))
}

// parseMovesPageCursor parses a page's next, which is "topic/partition", or "topic/0/queue" for a
// queue's log. Empty text gives a place before every move.
func parseMovesPageCursor(text string) (m cluster.Move, err error) {
	topic, rest, _ := strings.Cut(text, "/")
	number, queue, _ := strings.Cut(rest, "/")
	partition, err := strconv.Atoi(number)
	if err != nil && text != "" {
		return m, apierr.New(apierr.InvalidRequest, `after must be a page's next, such as "orders/3", not %.220q`, text)
	}
	return cluster.Move{Topic: topic, Queue: queue, Partition: partition}, nil
}

// CancelMoves cancels the unfinished moves.
//
// @ID				cancelMoves
// @Tags			cluster
// @Summary		Turn the unfinished moves back
// @Description	This also ends unfinished drains, and takes back an unfinished raising of a topic's replicas.
// @Success		204	"Cancelled"
// @Router			/v1/cluster/moves [delete]
func (a *API) CancelMoves(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	return serveClusterChange(w, r, a.Broker.CancelMoves)
}

// DrainBroker starts moving every replica off a broker.
//
// @ID				drainBroker
// @Tags			cluster
// @Summary		Move every replica off a broker
// @Description	The broker may be running or not, and takes no new partitions. It is drained when its replicas is 0.
// @Param			id		path		int					true	"Broker id"
// @Param			request	body		openapi.MoveRequest	false	"Options"
// @Success		200		{object}	openapi.MoveList	"What a dry run would do"
// @Success		202		{object}	openapi.MoveList	"The moves that leave it"
// @Router			/v1/brokers/{id}/drain [post]
func (a *API) DrainBroker(w http.ResponseWriter, r *http.Request) error {
	id, err := brokerIDFromPath(r)
	if err != nil {
		return err
	}
	var request openapi.MoveRequest
	if err := a.ReadDocument(w, r, &request); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	moves, err := a.Broker.Drain(ctx, id, request.DryRun)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, httpStatusForPlan(request), openapi.MoveList{Moves: a.moveDocuments(ctx, moves)})
}

// StopDraining cancels a broker's drain.
//
// @ID				stopDraining
// @Tags			cluster
// @Summary		Let a draining broker keep and take replicas
// @Description	The unfinished moves that leave it are turned back.
// @Param			id	path	int	true	"Broker id"
// @Success		204	"It is not draining"
// @Router			/v1/brokers/{id}/drain [delete]
func (a *API) StopDraining(w http.ResponseWriter, r *http.Request) error {
	id, err := brokerIDFromPath(r)
	if err != nil {
		return err
	}
	return serveClusterChange(w, r, func(ctx context.Context) error { return a.Broker.StopDraining(ctx, id) })
}

// ForgetBroker removes a stopped broker from the cluster.
//
// @ID			forgetBroker
// @Tags		cluster
// @Summary	Forget a stopped broker that holds nothing
// @Param		id	path	int	true	"Broker id"
// @Success	204	"Forgotten"
// @Router		/v1/brokers/{id} [delete]
func (a *API) ForgetBroker(w http.ResponseWriter, r *http.Request) error {
	id, err := brokerIDFromPath(r)
	if err != nil {
		return err
	}
	return serveClusterChange(w, r, func(ctx context.Context) error { return a.Broker.Forget(ctx, id) })
}

// brokerIDFromPath returns the broker id in the path. It refuses a request that has query parameters.
func brokerIDFromPath(r *http.Request) (int, error) {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return 0, err
	}
	id, err := endpoint.PathNumber(r, "id")
	return int(id), err
}

// httpStatusForPlan returns 200 for a dry run, and 202 for a request that has started moves.
func httpStatusForPlan(o openapi.MoveRequest) int {
	if o.DryRun {
		return http.StatusOK
	}
	return http.StatusAccepted
}

// serveClusterChange calls change with a timeout, and answers with status 204 if it succeeds.
func serveClusterChange(w http.ResponseWriter, r *http.Request, change func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	return endpoint.NoContentOrError(w, change(ctx))
}

// moveDocuments looks up the progress of the moves and returns them in the API's form.
func (a *API) moveDocuments(ctx context.Context, moves []cluster.Move) []openapi.Move {
	a.Broker.Measure(ctx, moves)
	return endpoint.Map(moves, func(m cluster.Move) openapi.Move {
		d := openapi.Move{Topic: m.Topic, Queue: m.Queue, Partition: m.Partition, From: brokerOrNull(m.From), To: brokerOrNull(m.To)}
		if p := m.Progress; p != nil {
			d.CopiedBytes, d.TotalBytes = &p.CopiedBytes, &p.TotalBytes
		}
		return d
	})
}
