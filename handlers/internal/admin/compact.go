package admin

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

// CompactTopic starts compacting and compressing a topic.
//
// @ID				compactTopic
// @Tags			topics
// @Summary		Compact and compress a topic now
// @Description	Every running replica closes its active segment and rewrites its log in the background. A partition's compacted_offset shows the progress.
// @Param			topic	path	string	true	"Topic name"
// @Success		202		"The work has started"
// @Failure		409		{object}	openapi.ErrorReply	"conflict if the topic has neither compact nor compression"
// @Router			/v1/topics/{topic}/compact [post]
func (a *API) CompactTopic(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err == nil {
		err = a.Broker.CompactTopic(r.Context(), t)
	}
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}
