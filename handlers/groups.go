package handlers

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const offsetsForm = `an object from partition numbers to offsets, such as {"0":5}`

// @ID				ack
// @Tags			groups
// @Summary		Commit a poll's records without asking for more
// @Description	Repeating it is harmless, and never moves an offset back. After a commit of some offsets only, poll without an ack.
// @Param			topic	path	string				true	"Topic name"
// @Param			group	path	string				true	"Group name"
// @Param			ack		body	openapi.AckRequest	true	"What to commit"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/groups/{group}/ack [post]
func (s *Server) ack(w http.ResponseWriter, r *http.Request) error {
	var request openapi.AckRequest
	t, err := s.topicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	if err := checkOffsets(t, request.Offsets); err != nil {
		return err
	}
	rejected, err := s.broker.Ack(r.Context(), t, pathValue(r, "group"), request.Ack, request.Offsets)
	if err == nil && len(rejected) > 0 {
		return &staleAckError{rejected: rejected, error: apierr.New(apierr.StaleAck,
			"partitions %v have passed to another member or been reset, so their records are delivered again; any others are committed", rejected)}
	}
	return noContent(w, err)
}

// staleAckError is an error that lists the partitions not committed.
type staleAckError struct {
	error
	rejected []int
}

func (e *staleAckError) Unwrap() error { return e.error }

// @ID			heartbeat
// @Tags		groups
// @Summary	Keep a slow member's partitions
// @Param		topic		path	string						true	"Topic name"
// @Param		group		path	string						true	"Group name"
// @Param		heartbeat	body	openapi.HeartbeatRequest	false	"The member"
// @Success	204			"The member's session timeout starts again"
// @Router		/v1/topics/{topic}/groups/{group}/heartbeat [post]
func (s *Server) heartbeat(w http.ResponseWriter, r *http.Request) error {
	var request openapi.HeartbeatRequest
	t, err := s.topicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	return noContent(w, s.broker.Heartbeat(r.Context(), t, pathValue(r, "group"), cmp.Or(request.Member, openapi.DefaultName)))
}

// @ID			leaveGroup
// @Tags		groups
// @Summary	Free a member's partitions, and end its waiting poll
// @Param		topic	path	string	true	"Topic name"
// @Param		group	path	string	true	"Group name"
// @Param		member	path	string	true	"Member name"
// @Success	204		"It is no member any more"
// @Router		/v1/topics/{topic}/groups/{group}/members/{member} [delete]
func (s *Server) leaveGroup(w http.ResponseWriter, r *http.Request) error {
	t, err := s.topicOf(r, queryOf(r))
	if err != nil {
		return err
	}
	return noContent(w, s.broker.LeaveGroup(r.Context(), t, pathValue(r, "group"), pathValue(r, "member")))
}

// @ID				resetGroup
// @Tags			groups
// @Summary		Move a group's offsets
// @Description	Works under live members, whose outstanding acks go stale. A group that does not exist is made.
// @Param			topic	path		string					true	"Topic name"
// @Param			group	path		string					true	"Group name"
// @Param			reset	body		openapi.ResetRequest	true	"Where to"
// @Success		200		{object}	openapi.ResetReply		"Each partition's offset before and after"
// @Router			/v1/topics/{topic}/groups/{group}/offsets [put]
func (s *Server) resetGroup(w http.ResponseWriter, r *http.Request) error {
	var request openapi.ResetRequest
	t, err := s.topicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	reset := cluster.Reset{DryRun: request.DryRun}
	switch {
	case (request.To == "") == (len(request.Offsets) == 0):
		err = apierr.New(apierr.InvalidRequest, `give either to, as in {"to":"earliest"}, or offsets, as in {"offsets":{"0":5}}`)
	case request.To == "":
		reset.Offsets, err = request.Offsets, checkOffsets(t, request.Offsets)
	default:
		reset.To, err = originField("to", request.To)
	}
	if err != nil {
		return err
	}
	changes, err := s.broker.ResetGroup(r.Context(), t, pathValue(r, "group"), reset)
	if err != nil {
		return err
	}
	return writeDocument(w, r, http.StatusOK, openapi.ResetReply{
		DryRun:     request.DryRun,
		Partitions: convert(changes, func(c cluster.OffsetChange) openapi.OffsetChange { return openapi.OffsetChange(c) }),
	})
}

// @ID			deleteGroup
// @Tags		groups
// @Summary	Forget a group and its offsets
// @Param		topic	path	string	true	"Topic name"
// @Param		group	path	string	true	"Group name"
// @Success	204		"Deleted"
// @Router		/v1/topics/{topic}/groups/{group} [delete]
func (s *Server) deleteGroup(w http.ResponseWriter, r *http.Request) error {
	t, err := s.topicOf(r, queryOf(r))
	if err != nil {
		return err
	}
	return noContent(w, s.broker.DeleteGroup(r.Context(), t, pathValue(r, "group")))
}

// topicAndDocument returns the topic of a route that takes a body and no query.
func (s *Server) topicAndDocument(w http.ResponseWriter, r *http.Request, v any) (cluster.Topic, error) {
	t, err := s.topicOf(r, queryOf(r))
	if err == nil {
		err = s.readDocument(w, r, v)
	}
	return t, err
}

func checkOffsets(t cluster.Topic, offsets map[int]int64) error {
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		if p < 0 || offsets[p] < 0 {
			return apierr.New(apierr.InvalidRequest, `offsets takes partitions and offsets of at least 0, not "%d":%d`, p, offsets[p])
		}
		if err := checkPartition(t, int64(p)); err != nil {
			return err
		}
	}
	return nil
}

// noContent answers for a call that has succeeded and has nothing to tell.
func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
