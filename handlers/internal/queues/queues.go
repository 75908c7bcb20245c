// Package queues serves the routes of work queues.
package queues

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
)

// API has the handlers of the queue routes.
type API struct{ *endpoint.Env }

func queueName(r *http.Request) string { return endpoint.PathValue(r, "queue") }

// Put creates a queue or replaces its settings.
//
// @ID				putQueue
// @Tags			queues
// @Summary		Create a queue, or replace its settings
// @Description	Settings that are left out take their defaults, except that an existing queue keeps its ordering and its push secret.
// @Param			topic		path		string					true	"Topic name"
// @Param			queue		path		string					true	"Queue name"
// @Param			create_only	query		bool					false	"Fail with queue_exists instead of replacing settings"
// @Param			settings	body		openapi.QueueSettings	false	"Every field is optional"
// @Success		200			{object}	openapi.Queue			"The queue existed"
// @Success		201			{object}	openapi.Queue			"The queue is new"
// @Router			/v1/topics/{topic}/queues/{queue} [put]
func (a *API) Put(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	createOnly := q.Bool("create_only", false)
	t, settings, start, err := a.readTopicAndSettings(w, r, q)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	created := true
	if createOnly {
		err = a.Broker.Queues().CreateQueue(ctx, t, queueName(r), start, settings)
	} else {
		created, err = a.Broker.Queues().PutQueue(ctx, t, queueName(r), start, settings)
	}
	switch {
	case err != nil:
		return err
	case created:
		return a.writeQueue(w, r, t, http.StatusCreated, settings.Push)
	}
	return a.writeQueue(w, r, t, http.StatusOK, settings.Push)
}

// Alter changes some of a queue's settings.
//
// @ID			alterQueue
// @Tags		queues
// @Summary	Change some of a queue's settings
// @Param		topic		path		string					true	"Topic name"
// @Param		queue		path		string					true	"Queue name"
// @Param		settings	body		openapi.QueueSettings	true	"The settings to change"
// @Success	200			{object}	openapi.Queue			"The queue"
// @Router		/v1/topics/{topic}/queues/{queue} [patch]
func (a *API) Alter(w http.ResponseWriter, r *http.Request) error {
	t, settings, _, err := a.readTopicAndSettings(w, r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	if err := a.Broker.Queues().AlterQueue(r.Context(), t, queueName(r), settings); err != nil {
		return err
	}
	return a.writeQueue(w, r, t, http.StatusOK, settings.Push)
}

// readTopicAndSettings returns the topic that the path names and the queue settings in the body. It
// accepts and ignores a queue's read-only fields, so that the reply to a GET can be edited and sent
// back.
func (a *API) readTopicAndSettings(w http.ResponseWriter, r *http.Request, q *query.Query) (t cluster.Topic, s cluster.QueueSettings, start cluster.Origin, err error) {
	var given struct {
		openapi.QueueSettings
		openapi.QueueStatus `readonly:"true"`
		// This hides QueueSettings.Push, which decodes {} and {"url":""} to the same value.
		Push jsontext.Value `json:"push"`
	}
	if t, err = a.TopicOf(r, q); err != nil {
		return t, s, 0, err
	}
	if err = a.ReadDocument(w, r, &given); err != nil {
		return t, s, 0, err
	}
	s = cluster.QueueSettings{MaxAttempts: given.MaxAttempts, Filter: given.Filter, MaxInFlight: given.MaxInFlight, Paused: given.Paused}
	if given.Ordering != "" {
		s.Ordered = new(given.Ordering == openapi.OrderingKey)
	}
	var leaseErr, minErr, maxErr, pushErr error
	s.Push, pushErr = parsePushSettings(given.Push)
	s.Lease, leaseErr = endpoint.OptionalDuration("lease", given.Lease, cluster.MinLease, cluster.MaxLease)
	s.BackoffMin, minErr = endpoint.OptionalDuration("backoff_min", given.BackoffMin, 0, cluster.MaxRetryDelay)
	s.BackoffMax, maxErr = endpoint.OptionalDuration("backoff_max", given.BackoffMax, 0, cluster.MaxRetryDelay)
	start, err = endpoint.OriginField("start", cmp.Or(given.Start, openapi.Earliest))
	return t, s, start, cmp.Or(leaseErr, minErr, maxErr, pushErr, err)
}

// Get describes one queue.
//
// @ID			getQueue
// @Tags		queues
// @Summary	Read a queue's settings and counts
// @Param		topic	path		string			true	"Topic name"
// @Param		queue	path		string			true	"Queue name"
// @Success	200		{object}	openapi.Queue	"The queue"
// @Router		/v1/topics/{topic}/queues/{queue} [get]
func (a *API) Get(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	return a.writeQueue(w, r, t, http.StatusOK, nil)
}

// writeQueue describes a queue. given holds the request's push settings, if it had any. The reply shows
// the queue's secret only if the broker made it for those settings.
func (a *API) writeQueue(w http.ResponseWriter, r *http.Request, t cluster.Topic, status int, given *cluster.PushSettings) error {
	d, err := a.Broker.Queues().Describe(r.Context(), t, queueName(r))
	if err != nil {
		return err
	}
	document := queueDocument(d)
	if given != nil && d.Settings.Push != nil && d.Settings.Push.Secret == given.FirstSecret {
		document.Push.Secret = given.FirstSecret
	}
	return endpoint.WriteDocument(w, r, status, document)
}

// Delete deletes a queue.
//
// @ID				deleteQueue
// @Tags			queues
// @Summary		Delete a queue
// @Description	The records stay in the topic.
// @Param			topic	path	string	true	"Topic name"
// @Param			queue	path	string	true	"Queue name"
// @Success		204		"Deleted"
// @Router			/v1/topics/{topic}/queues/{queue} [delete]
func (a *API) Delete(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	return endpoint.NoContentOrError(w, a.Broker.Queues().DeleteQueue(r.Context(), t, queueName(r)))
}

// List lists the queues of all topics that the caller may read.
//
// @ID			listQueues
// @Tags		queues
// @Summary	List the queues of all topics
// @Param		limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string				false	"The previous page's next"
// @Success	200		{object}	openapi.QueueList	"One page"
// @Router		/v1/queues [get]
func (a *API) List(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.String("after")
	if err := q.Err(); err != nil {
		return err
	}
	afterTopic, afterQueue, _ := strings.Cut(after, "/")
	list := a.listQueuesPage(r.Context(), a.VisibleTopics(r, access.Read), afterTopic, afterQueue, size)
	if list.Next != "" {
		list.Next = list.Queues[size-1].Topic + "/" + list.Next
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// ListInTopic lists the queues of one topic.
//
// @ID			listTopicQueues
// @Tags		queues
// @Summary	List a topic's queues by name
// @Param		topic	path		string				true	"Topic name"
// @Param		limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string				false	"The previous page's next"
// @Success	200		{object}	openapi.QueueList	"One page"
// @Router		/v1/topics/{topic}/queues [get]
func (a *API) ListInTopic(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.String("after")
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, a.listQueuesPage(r.Context(), []cluster.Topic{t}, t.Name, after, size))
}

// listQueuesPage returns one page of the topics' queues. Its Next is the last queue's name.
func (a *API) listQueuesPage(ctx context.Context, topics []cluster.Topic, afterTopic, afterQueue string, size int) openapi.QueueList {
	queues, more := a.Broker.Queues().List(ctx, topics, afterTopic, afterQueue, size)
	list := openapi.QueueList{Queues: endpoint.Map(queues, queueDocument)}
	if more {
		list.Next = list.Queues[size-1].Queue
	}
	return list
}

func queueDocument(d cluster.QueueDescription) openapi.Queue {
	s := d.Settings
	document := openapi.Queue{
		QueueStatus: statusDocument(d),
		Lease:       formatMillis(s.LeaseMS), MaxAttempts: s.MaxAttempts, BackoffMin: formatMillis(s.BackoffMinMS), BackoffMax: formatMillis(s.BackoffMaxMS),
		Ordering: openapi.OrderingNone, Filter: s.Filter, Start: openapi.Origin(s.Start), MaxInFlight: s.MaxInFlight, Paused: s.Paused,
		Push: pushDocument(d),
	}
	if s.Ordered {
		document.Ordering = openapi.OrderingKey
	}
	return document
}

func formatMillis(ms int64) string {
	return timetext.FormatDuration(time.Duration(ms) * time.Millisecond)
}

func statusDocument(d cluster.QueueDescription) openapi.QueueStatus {
	status := openapi.QueueStatus{Queue: d.Settings.Name, Topic: d.Topic, Replicas: d.Replicas, ISR: d.ISR, State: d.State()}
	if d.Owner != 0 {
		status.Owner = &d.Owner
	}
	c := d.Counts
	if c == nil {
		status.Reason = d.Err.Message
		return status
	}
	status.Reason, status.PushStatus = d.Settings.PausedReason, pushStatusDocument(d)
	status.Backlog, status.Leased, status.Waiting, status.Dead = new(c.Backlog()), &c.Leased, &c.Waiting, &c.Dead
	status.Done, status.Expired, status.FilterErrors = &c.Done, &c.Expired, &c.FilterErrors
	if c.OldestDue != 0 {
		status.OldestDue = &c.OldestDue
	}
	status.Errors = endpoint.Map(c.Failures, output.PartitionError)
	return status
}
