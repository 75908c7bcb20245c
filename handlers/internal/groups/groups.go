// Package groups serves the routes of consumer groups.
package groups

import (
	"cmp"
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// API has the handlers of the consumer group routes.
type API struct{ *endpoint.Env }

// Ack commits the records of an earlier poll.
//
// @ID				ack
// @Tags			groups
// @Summary		Commit a poll's records without asking for more
// @Description	Repeating it is harmless, and never moves an offset back. After a commit of some offsets only, poll without an ack.
// @Param			topic	path	string				true	"Topic name"
// @Param			group	path	string				true	"Group name"
// @Param			ack		body	openapi.AckRequest	true	"What to commit"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/groups/{group}/ack [post]
func (a *API) Ack(w http.ResponseWriter, r *http.Request) error {
	var request openapi.AckRequest
	t, err := a.ReadTopicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	if err := endpoint.CheckOffsets(t, request.Offsets); err != nil {
		return err
	}
	rejected, err := a.Broker.Ack(r.Context(), t, endpoint.PathValue(r, "group"), request.Ack, request.Offsets)
	if err == nil && len(rejected) > 0 {
		return &rejectedPartitionsError{rejected: rejected, error: apierr.New(apierr.StaleAck,
			"partitions %v have passed to another member or been reset, so their records are delivered again; any others are committed", rejected)}
	}
	return endpoint.NoContentOrError(w, err)
}

// rejectedPartitionsError is the error of an ack that was rejected for some partitions. It lists those
// partitions.
type rejectedPartitionsError struct {
	error
	rejected []int
}

func (e *rejectedPartitionsError) Unwrap() error { return e.error }

// AddDetails implements endpoint.DetailedError.
func (e *rejectedPartitionsError) AddDetails(document *openapi.Error) { document.Rejected = e.rejected }

// Heartbeat restarts a member's session timeout.
//
// @ID			heartbeat
// @Tags		groups
// @Summary	Keep a slow member's partitions
// @Param		topic		path	string						true	"Topic name"
// @Param		group		path	string						true	"Group name"
// @Param		heartbeat	body	openapi.HeartbeatRequest	false	"The member"
// @Success	204			"The member's session timeout starts again"
// @Router		/v1/topics/{topic}/groups/{group}/heartbeat [post]
func (a *API) Heartbeat(w http.ResponseWriter, r *http.Request) error {
	var request openapi.HeartbeatRequest
	t, err := a.ReadTopicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	return endpoint.NoContentOrError(w, a.Broker.HeartbeatAs(r.Context(), t, endpoint.PathValue(r, "group"), cmp.Or(request.Member, openapi.DefaultName), request.Ack))
}

// LeaveGroup removes a member from its group.
//
// @ID			leaveGroup
// @Tags		groups
// @Summary	Free a member's partitions, and end its waiting poll
// @Param		topic	path	string	true	"Topic name"
// @Param		group	path	string	true	"Group name"
// @Param		member	path	string	true	"Member name"
// @Param		ack		query	string	false	"The ack of any of this process's replies, which is not committed. If another process has since taken the name, that one stays, and the answer is 409 member_replaced"
// @Success	204		"It is no member any more"
// @Router		/v1/topics/{topic}/groups/{group}/members/{member} [delete]
func (a *API) LeaveGroup(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	ack := q.String("ack")
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	return endpoint.NoContentOrError(w, a.Broker.LeaveGroupAs(r.Context(), t, endpoint.PathValue(r, "group"), endpoint.PathValue(r, "member"), ack))
}

// ResetGroup sets a group's committed offsets.
//
// @ID				resetGroup
// @Tags			groups
// @Summary		Move a group's offsets
// @Description	Works under live members, whose outstanding acks go stale. A group that does not exist is made.
// @Param			topic	path		string					true	"Topic name"
// @Param			group	path		string					true	"Group name"
// @Param			reset	body		openapi.ResetRequest	true	"Where to"
// @Success		200		{object}	openapi.ResetReply		"Each partition's offset before and after"
// @Router			/v1/topics/{topic}/groups/{group}/offsets [put]
func (a *API) ResetGroup(w http.ResponseWriter, r *http.Request) error {
	return a.ServeReset(w, r, endpoint.PathValue(r, "group"), a.Broker.ResetGroup)
}

// DeleteGroup deletes a group and its offsets.
//
// @ID			deleteGroup
// @Tags		groups
// @Summary	Forget a group and its offsets
// @Param		topic	path	string	true	"Topic name"
// @Param		group	path	string	true	"Group name"
// @Success	204		"Deleted"
// @Router		/v1/topics/{topic}/groups/{group} [delete]
func (a *API) DeleteGroup(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	return endpoint.NoContentOrError(w, a.Broker.DeleteGroup(r.Context(), t, endpoint.PathValue(r, "group")))
}
