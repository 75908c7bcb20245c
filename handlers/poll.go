package handlers

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// pollHold is how long a read waits for a leader when none of the member's
	// partitions has one. The poll's own wait goes on from there.
	pollHold = time.Second

	durationForm = `a duration with a unit of ms, s, m or h, such as "30s"`
	originForm   = `"earliest", "latest", epoch milliseconds, or RFC 3339 such as "2026-01-02T15:04:05Z"`
)

// @ID				poll
// @Tags			groups
// @Summary		Acknowledge the last records and get the next
// @Description	The first poll joins the group. Repeating a poll gives the same records again, so delivery is at least once.
// @Param			topic	path		string				true	"Topic name"
// @Param			group	path		string				true	"Group name"
// @Param			poll	body		openapi.PollRequest	false	"Every field is optional"
// @Success		200		{object}	openapi.PollReply	"The records, and the ack for the next poll"
// @Router			/v1/topics/{topic}/groups/{group}/poll [post]
func (s *Server) pollGroup(w http.ResponseWriter, r *http.Request) error {
	return s.poll(w, r, pathValue(r, "group"))
}

// @ID			pollDefault
// @Tags		groups
// @Summary	Poll as a member of the group "default"
// @Param		topic	path		string				true	"Topic name"
// @Param		poll	body		openapi.PollRequest	false	"Every field is optional"
// @Success	200		{object}	openapi.PollReply	"The records, and the ack for the next poll"
// @Router		/v1/topics/{topic}/poll [post]
func (s *Server) pollDefault(w http.ResponseWriter, r *http.Request) error {
	return s.poll(w, r, openapi.DefaultName)
}

func (s *Server) poll(w http.ResponseWriter, r *http.Request, group string) error {
	var request openapi.PollRequest
	t, err := s.topicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	o, err := s.config.Limits.pollOptions(request)
	if err != nil {
		return err
	}
	waitCtx, stop := context.WithTimeout(s.draining, o.wait)
	defer stop()
	o.WaitOver = waitCtx.Done()

	out := s.newOutput(w, r, t, jsonFraming, false)
	out.withheld = o.AutoAck
	defer out.Discard()
	reply, result, err := s.broker.PollRecords(r.Context(), t, group, o.start, o.PollRequest, o.reading, out)
	if err == nil {
		err = out.finishDocument(openapi.PollReply{
			Member: o.Member, Partitions: reply.Partitions, Ack: reply.Ack, Rejected: reply.Rejected,
			Skipped: convert(result.Skipped, skippedRange), Errors: convert(result.Failures, partitionError),
		})
	}
	return s.giveUp(out, err)
}

// pollOptions are a poll's fields, checked and with their defaults.
type pollOptions struct {
	cluster.PollRequest
	start   cluster.Origin
	wait    time.Duration
	reading cluster.ReadOptions
}

func (l Limits) pollOptions(request openapi.PollRequest) (o pollOptions, err error) {
	o.PollRequest = cluster.PollRequest{Member: cmp.Or(request.Member, openapi.DefaultName), Ack: request.Ack, AutoAck: request.AutoAck}
	records, recordsErr := limitField("limit", request.Limit, defaultFetchRecords, l.FetchRecords)
	bytes, bytesErr := limitField("max_bytes", request.MaxBytes, defaultFetchBytes, l.FetchBytes)
	o.reading = cluster.ReadOptions{MaxRecords: records, MaxBytes: int(bytes), Window: store.AllTime, Hold: pollHold}

	var waitErr, timeoutErr, startErr error
	o.wait, waitErr = durationField("wait", request.Wait, 0, l.Wait)
	o.SessionTimeout, timeoutErr = durationField("session_timeout", request.SessionTimeout, cluster.MinSessionTimeout, cluster.MaxSessionTimeout)
	o.start, startErr = originField("start", cmp.Or(request.Start, openapi.Earliest))
	return o, cmp.Or(recordsErr, bytesErr, waitErr, timeoutErr, startErr)
}

func limitField[N int | int64](name string, given *N, fallback, highest N) (N, error) {
	switch {
	case given == nil:
		return min(fallback, highest), nil
	case *given > highest:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be a whole number from 1 to %d, not %d", name, highest, *given)
	}
	return *given, nil
}

// durationField returns 0 for a field that is absent.
func durationField(name, text string, lowest, highest time.Duration) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := timetext.Duration(text)
	switch {
	case err != nil:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be %s, not %.40q", name, durationForm, text)
	case d < lowest || d > highest:
		return 0, apierr.New(apierr.InvalidRequest, "%s must be from %s to %gs, not %.40q", name, lowest, highest.Seconds(), text)
	}
	return d, nil
}

func originField(name string, origin openapi.Origin) (cluster.Origin, error) {
	switch origin {
	case openapi.Earliest:
		return cluster.OriginEarliest, nil
	case openapi.Latest:
		return cluster.OriginLatest, nil
	}
	ms, err := timetext.Millis([]byte(origin))
	if err != nil {
		return 0, apierr.New(apierr.InvalidRequest, "%s must be %s, not %.40q", name, originForm, origin)
	}
	return cluster.Origin(ms), nil
}
