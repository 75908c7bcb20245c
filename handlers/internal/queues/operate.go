package queues

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const maxPageRecords = 10_000

// ListRecords lists the dead, leased or waiting records.
//
// @ID				listQueueRecords
// @Tags			queues
// @Summary		List a queue's dead, leased or waiting records
// @Description	By partition and offset. A page holds at most 10,000 records and about 4 MiB.
// @Param			topic	path		string					true	"Topic name"
// @Param			queue	path		string					true	"Queue name"
// @Param			state	query		string					false	"Default: dead"					Enums(dead, leased, waiting)
// @Param			limit	query		int						false	"Most entries; default 1000"	minimum(1)
// @Param			after	query		string					false	"The previous page's next"
// @Success		200		{object}	openapi.QueueRecordList	"One page"
// @Router			/v1/topics/{topic}/queues/{queue}/records [get]
func (a *API) ListRecords(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	request := cluster.QueueRecordsQuery{
		State: cmp.Or(q.OneOf("state", "dead", "leased", "waiting"), "dead"), From: pageStart(q),
		Limit: min(endpoint.PageSize(q), maxPageRecords), MaxBytes: defaultReplyBytes,
	}
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	page, err := a.Broker.Queues().Records(r.Context(), t, queueName(r), request)
	if err != nil {
		return err
	}
	out := a.newWithheldWriter(w, r, t)
	defer out.Free()
	out.MoreFields = func(dst []byte, index int) []byte {
		s := page.Statuses[index]
		if dst = appendNumber(dst, `,"attempt":`, int64(s.Attempt)); s.FailedAt == 0 {
			dst = append(dst, `,"error":null,"failed_at":null`...)
		} else {
			dst, _ = jsontext.AppendQuote(append(dst, `,"error":`...), s.Error) // Errors are stored as valid UTF-8.
			dst = appendNumber(dst, `,"failed_at":`, s.FailedAt)
		}
		if s.LeaseEnd != 0 {
			dst = appendNumber(dst, `,"lease_expires":`, s.LeaseEnd)
		}
		if s.Due != 0 {
			dst = appendNumber(dst, `,"due":`, s.Due)
		}
		return dst
	}
	for i, status := range page.Statuses {
		if err := writeRecord(out, status.ID, page.Records[i]); err != nil {
			return err
		}
	}
	list := openapi.QueueRecordList{Errors: endpoint.Map(page.Failures, output.PartitionError)}
	if page.Last != nil {
		list.Next = fmt.Sprintf("%d/%d", page.Last.Partition, page.Last.Offset)
	}
	return out.AbortIfStarted(out.FinishDocument(list))
}

// pageStart returns the partition and offset at which a page of records begins, which is just after
// the record that the parameter "after" names.
func pageStart(q *query.Query) cluster.RecordID {
	after := q.String("after")
	if after == "" {
		return cluster.RecordID{}
	}
	partitionText, offsetText, _ := strings.Cut(after, "/")
	partition, partitionErr := strconv.ParseUint(partitionText, 10, 31)
	offset, offsetErr := strconv.ParseUint(offsetText, 10, 62)
	if partitionErr != nil || offsetErr != nil {
		q.Failf(`after must be a page's next, such as "0/41", not %.60q`, after)
	}
	return cluster.RecordID{Partition: int(partition), Offset: int64(offset) + 1}
}

// Redrive makes dead records ready again.
//
// @ID				redrive
// @Tags			queues
// @Summary		Give dead records a fresh start
// @Description	They are ready again with no attempts used, in this queue only.
// @Param			topic		path		string					true	"Topic name"
// @Param			queue		path		string					true	"Queue name"
// @Param			selection	body		openapi.DeadSelection	true	"Which records"
// @Success		200			{object}	openapi.CountReply		"How many of them were dead"
// @Router			/v1/topics/{topic}/queues/{queue}/redrive [post]
func (a *API) Redrive(w http.ResponseWriter, r *http.Request) error {
	return a.redriveOrDiscard(w, r, cluster.DeadChange{})
}

// Discard forgets dead records.
//
// @ID				discard
// @Tags			queues
// @Summary		Forget dead records
// @Description	The records stay in the topic.
// @Param			topic		path		string					true	"Topic name"
// @Param			queue		path		string					true	"Queue name"
// @Param			selection	body		openapi.DeadSelection	true	"Which records"
// @Success		200			{object}	openapi.CountReply		"How many of them were dead"
// @Router			/v1/topics/{topic}/queues/{queue}/discard [post]
func (a *API) Discard(w http.ResponseWriter, r *http.Request) error {
	return a.redriveOrDiscard(w, r, cluster.DeadChange{Discard: true})
}

// deadRecordSelection is openapi.DeadSelection in a form that tells a missing number from 0.
type deadRecordSelection struct {
	Records []struct {
		Partition *int   `json:"partition" validate:"required,min=0"`
		Offset    *int64 `json:"offset" validate:"required,min=0"`
	} `json:"records" validate:"max=10000,dive"`
	All bool `json:"all"`
}

func (a *API) redriveOrDiscard(w http.ResponseWriter, r *http.Request, change cluster.DeadChange) error {
	var given deadRecordSelection
	t, err := a.readTopicAndLargeDocument(w, r, &given)
	if err != nil {
		return err
	}
	if change.All = given.All; given.All == (given.Records != nil) {
		return apierr.New(apierr.InvalidRequest, `give either records, as in {"records":[{"partition":0,"offset":41}]}, or {"all":true}`)
	}
	for _, record := range given.Records {
		if err := endpoint.CheckPartition(t, int64(*record.Partition)); err != nil {
			return err
		}
		change.Records = append(change.Records, cluster.RecordID{Partition: *record.Partition, Offset: *record.Offset})
	}
	count, err := a.Broker.Queues().ChangeDead(r.Context(), t, queueName(r), change)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, openapi.CountReply{Count: count})
}

// Reset moves a queue's positions in its topic.
//
// @ID				resetQueue
// @Tags			queues
// @Summary		Move a queue's offsets
// @Description	In each partition that it moves, the queue forgets its open records, dead ones included, and all receipts become stale. {"to":"latest"} empties the queue.
// @Param			topic	path		string					true	"Topic name"
// @Param			queue	path		string					true	"Queue name"
// @Param			reset	body		openapi.ResetRequest	true	"Where to"
// @Success		200		{object}	openapi.ResetReply		"Each partition's first unread offset before and after"
// @Router			/v1/topics/{topic}/queues/{queue}/offsets [put]
func (a *API) Reset(w http.ResponseWriter, r *http.Request) error {
	return a.ServeReset(w, r, queueName(r), a.Broker.Queues().Reset)
}

// Elect chooses a queue's owner.
//
// @ID				electQueueOwner
// @Tags			queues
// @Summary		Make a replica of the queue's log the owner
// @Description	A replica outside the in-sync set needs accept_data_loss. Acknowledged records may then be delivered again.
// @Param			topic		path		string					true	"Topic name"
// @Param			queue		path		string					true	"Queue name"
// @Param			election	body		openapi.ElectRequest	true	"The next owner"
// @Success		200			{object}	openapi.Queue			"The queue after the election"
// @Router			/v1/topics/{topic}/queues/{queue}/elect [post]
func (a *API) Elect(w http.ResponseWriter, r *http.Request) error {
	var request openapi.ElectRequest
	t, err := a.ReadTopicAndDocument(w, r, &request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	if err := a.Broker.Queues().ElectQueueOwner(ctx, t, queueName(r), request.Broker, request.AcceptDataLoss); err != nil {
		return err
	}
	return a.writeQueue(w, r, t, http.StatusOK, nil)
}
