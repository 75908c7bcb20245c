package groups

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

// pollLeaderWait is how long one read of a poll waits for a leader when none of the
// member's partitions has one. After that the poll keeps waiting only if its wait field
// allows.
const pollLeaderWait = time.Second

// PollGroup polls as a member of the group that the path names.
//
// @ID				poll
// @Tags			groups
// @Summary		Acknowledge the last records and get the next
// @Description	The first poll joins the group. Repeating a poll gives the same records again, so delivery is at least once.
// @Param			topic	path		string				true	"Topic name"
// @Param			group	path		string				true	"Group name"
// @Param			poll	body		openapi.PollRequest	false	"Every field is optional"
// @Success		200		{object}	openapi.PollReply	"The records, and the ack for the next poll"
// @Router			/v1/topics/{topic}/groups/{group}/poll [post]
func (a *API) PollGroup(w http.ResponseWriter, r *http.Request) error {
	return a.poll(w, r, endpoint.PathValue(r, "group"))
}

// PollDefault polls as a member of the default group.
//
// @ID			pollDefault
// @Tags		groups
// @Summary	Poll as a member of the group "default"
// @Param		topic	path		string				true	"Topic name"
// @Param		poll	body		openapi.PollRequest	false	"Every field is optional"
// @Success	200		{object}	openapi.PollReply	"The records, and the ack for the next poll"
// @Router		/v1/topics/{topic}/poll [post]
func (a *API) PollDefault(w http.ResponseWriter, r *http.Request) error {
	return a.poll(w, r, openapi.DefaultName)
}

func (a *API) poll(w http.ResponseWriter, r *http.Request, group string) error {
	var request openapi.PollRequest
	t, err := a.ReadTopicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	o, err := pollOptionsOf(request, a.Limits)
	if err != nil {
		return err
	}
	waitCtx, stop := context.WithTimeout(a.Stopping, o.wait)
	defer stop()
	o.WaitOver = waitCtx.Done()

	out := output.New(a.Env, w, r, t, output.JSON, false)
	out.Withheld = o.AutoAck
	defer out.Discard()
	reply, result, err := a.Broker.PollRecords(r.Context(), t, group, o.start, o.PollRequest, o.readOptions, out)
	if err == nil {
		err = out.FinishDocument(openapi.PollReply{
			Member: o.Member, Partitions: reply.Partitions, Ack: reply.Ack, Rejected: reply.Rejected,
			TopicID: t.ID, Generations: result.Generations, MissedDeletes: result.MissedDeletes,
			Skipped: endpoint.Map(result.Skipped, output.SkippedRange), Errors: endpoint.Map(result.Failures, output.PartitionError),
		})
	}
	return out.AbortIfStarted(err)
}

// pollOptions holds the fields of a poll request after they have been checked and defaults
// have been applied.
type pollOptions struct {
	cluster.PollRequest
	start       cluster.Origin
	wait        time.Duration
	readOptions cluster.ReadOptions
}

func pollOptionsOf(request openapi.PollRequest, l endpoint.Limits) (o pollOptions, err error) {
	o.PollRequest = cluster.PollRequest{Member: cmp.Or(request.Member, openapi.DefaultName), Ack: request.Ack, AutoAck: request.AutoAck}
	records, recordsErr := endpoint.LimitField("limit", request.Limit, endpoint.DefaultFetchRecords, l.FetchRecords)
	bytes, bytesErr := endpoint.LimitField("max_bytes", request.MaxBytes, endpoint.DefaultFetchBytes, l.FetchBytes)
	o.readOptions = cluster.ReadOptions{MaxRecords: records, MaxBytes: int(bytes), Window: store.AllTime, Hold: pollLeaderWait}

	var waitErr, timeoutErr, startErr error
	o.wait, waitErr = endpoint.DurationField("wait", request.Wait, 0, l.Wait)
	o.SessionTimeout, timeoutErr = endpoint.DurationField("session_timeout", request.SessionTimeout, cluster.MinSessionTimeout, cluster.MaxSessionTimeout)
	o.start, startErr = endpoint.OriginField("start", cmp.Or(request.Start, openapi.Earliest))
	return o, cmp.Or(recordsErr, bytesErr, waitErr, timeoutErr, startErr)
}
