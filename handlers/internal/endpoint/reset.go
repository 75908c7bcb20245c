package endpoint

import (
	"context"
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// ServeReset serves a request to move the offsets of the group or queue that has the name.
func (e *Env) ServeReset(w http.ResponseWriter, r *http.Request, name string,
	move func(context.Context, cluster.Topic, string, cluster.Reset) ([]cluster.OffsetChange, error),
) error {
	var request openapi.ResetRequest
	t, err := e.ReadTopicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	reset, err := parseResetRequest(t, request)
	if err != nil {
		return err
	}
	changes, err := move(r.Context(), t, name, reset)
	if err != nil {
		return err
	}
	return WriteDocument(w, r, http.StatusOK, openapi.ResetReply{
		DryRun:     request.DryRun,
		Partitions: Map(changes, func(c cluster.OffsetChange) openapi.OffsetChange { return openapi.OffsetChange(c) }),
	})
}

// parseResetRequest checks a request to move a consumer's offsets in the topic. The
// request must give either a place for all partitions or offsets by partition.
func parseResetRequest(t cluster.Topic, request openapi.ResetRequest) (reset cluster.Reset, err error) {
	reset.DryRun = request.DryRun
	switch {
	case (request.To == "") == (len(request.Offsets) == 0):
		err = apierr.New(apierr.InvalidRequest, `give either to, as in {"to":"earliest"}, or offsets, as in {"offsets":{"0":5}}`)
	case request.To == "":
		reset.Offsets, err = request.Offsets, CheckOffsets(t, request.Offsets)
	default:
		reset.To, err = OriginField("to", request.To)
	}
	return reset, err
}
