package admin

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// CreateTopic creates a topic.
//
// @ID			createTopic
// @Tags		topics
// @Summary	Create a topic
// @Param		topic	body		openapi.NewTopic	true	"Only the name is required"
// @Success	201		{object}	openapi.Topic		"The topic, which takes writes"
// @Router		/v1/topics [post]
func (a *API) CreateTopic(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	var request openapi.NewTopic
	if err := a.ReadDocument(w, r, &request); err != nil {
		return err
	}
	if err := a.Authorize(r, access.Admin, request.Name); err != nil {
		return err
	}
	settings, err := topicSettings(request.TopicSettings)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	t, err := a.Broker.CreateTopic(ctx, request.Name, settings)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusCreated, topicDocument(t))
}

// ListTopics lists the topics that the caller may see.
//
// @ID			listTopics
// @Tags		topics
// @Summary	List the topics by name
// @Param		limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string				false	"The previous page's next"
// @Success	200		{object}	openapi.TopicList	"One page"
// @Router		/v1/topics [get]
func (a *API) ListTopics(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.String("after")
	if err := q.Err(); err != nil {
		return err
	}
	topics, more := endpoint.Page(a.VisibleTopics(r, access.See), size, func(t cluster.Topic) bool { return t.Name > after })
	list := openapi.TopicList{Topics: endpoint.Map(topics, topicDocument)}
	if more {
		list.Next = topics[len(topics)-1].Name
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// GetTopic returns a topic's settings.
//
// @ID			getTopic
// @Tags		topics
// @Summary	Read a topic's settings
// @Param		topic	path		string			true	"Topic name"
// @Success	200		{object}	openapi.Topic	"The topic"
// @Router		/v1/topics/{topic} [get]
func (a *API) GetTopic(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, topicDocument(t))
}

// topicChange is the body of a request to change a topic. It also accepts the topic's name and
// id, so that a client can read a topic, edit it and send it back.
type topicChange struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	openapi.TopicSettings
}

// AlterTopic changes a topic's settings.
//
// @ID				alterTopic
// @Tags			topics
// @Summary		Change a topic's settings
// @Description	Raising partitions sends keys to other partitions than before. A change of replicas is carried out as moves.
// @Param			topic		path		string					true	"Topic name"
// @Param			settings	body		openapi.TopicSettings	true	"The fields to change"
// @Success		200			{object}	openapi.Topic			"The topic as changed"
// @Router			/v1/topics/{topic} [patch]
func (a *API) AlterTopic(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	var change topicChange
	switch err := a.ReadDocument(w, r, &change); {
	case err != nil:
		return err
	case change.Name != "" && change.Name != t.Name:
		return apierr.New(apierr.InvalidRequest, "name cannot be changed; the topic is %q", t.Name)
	case change.ID != "" && change.ID != t.ID:
		return apierr.New(apierr.TopicReplaced, "topic %q has the id %q, not %.60q", t.Name, t.ID, change.ID)
	}
	settings, err := topicSettings(change.TopicSettings)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	if t, err = a.Broker.AlterTopic(ctx, t.Name, settings); err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, topicDocument(t))
}

// DeleteTopic deletes a topic and its records.
//
// @ID			deleteTopic
// @Tags		topics
// @Summary	Delete a topic and its records
// @Param		topic	path	string	true	"Topic name"
// @Success	204		"Deleted"
// @Router		/v1/topics/{topic} [delete]
func (a *API) DeleteTopic(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	return serveClusterChange(w, r, func(ctx context.Context) error { return a.Broker.DeleteTopic(ctx, endpoint.PathValue(r, "topic")) })
}

func topicSettings(d openapi.TopicSettings) (cluster.TopicSettings, error) {
	settings := cluster.TopicSettings{
		Partitions:     d.Partitions,
		Replicas:       d.Replicas,
		MinInSync:      d.MinInSync,
		RetentionBytes: d.RetentionBytes,
		SegmentBytes:   d.SegmentBytes,
		MaxRecordBytes: d.MaxRecordBytes,
		Require:        d.Require,
		Compact:        d.Compact,
		Compression:    d.Compression,
	}
	// The broker checks the ranges of these durations.
	var windowErr, withinErr, tombstoneErr error
	settings.IdempotencyWindow, windowErr = endpoint.OptionalDuration("idempotency_window", d.IdempotencyWindow, 0, math.MaxInt64)
	settings.CompactWithin, withinErr = endpoint.OptionalDuration("compact_within", d.CompactWithin, 0, math.MaxInt64)
	settings.TombstoneRetention, tombstoneErr = endpoint.OptionalDuration("tombstone_retention", d.TombstoneRetention, 0, math.MaxInt64)
	if err := cmp.Or(windowErr, withinErr, tombstoneErr); err != nil || d.Retention == nil {
		return settings, err
	}
	retention, err := endpoint.RetentionField(*d.Retention)
	settings.Retention = &retention
	return settings, err
}

func topicDocument(t cluster.Topic) openapi.Topic {
	d := openapi.Topic{
		Name:              t.Name,
		ID:                t.ID,
		Partitions:        t.Partitions,
		Replicas:          t.Replicas,
		MinInSync:         t.MinInSync,
		Retention:         retentionText(t.Retention),
		RetentionBytes:    t.RetentionBytes,
		SegmentBytes:      t.SegmentBytes,
		MaxRecordBytes:    t.MaxRecordBytes,
		Require:           t.Require,
		IdempotencyWindow: timetext.FormatDuration(t.IdempotencyWindow),
		Compact:           t.Compact,
		Compression:       t.Compression,
	}
	if t.Compact {
		d.CompactWithin, d.TombstoneRetention = timetext.FormatDuration(t.CompactWithin), timetext.FormatDuration(t.TombstoneRetention)
	}
	return d
}

func retentionText(d time.Duration) string {
	if d == 0 {
		return openapi.RetainForever
	}
	return timetext.FormatDuration(d)
}
