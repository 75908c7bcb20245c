package handlers

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const retentionForm = `"forever" or a duration above zero with a unit of ms, s, m or h, such as "168h"`

// @ID			createTopic
// @Tags		topics
// @Summary	Create a topic
// @Param		topic	body		openapi.NewTopic	true	"Only the name is required"
// @Success	201		{object}	openapi.Topic		"The topic, which takes writes"
// @Router		/v1/topics [post]
func (s *Server) createTopic(w http.ResponseWriter, r *http.Request) error {
	if err := queryOf(r).Err(); err != nil {
		return err
	}
	var request openapi.NewTopic
	if err := s.readDocument(w, r, &request); err != nil {
		return err
	}
	if err := s.authorize(r, access.Admin, request.Name); err != nil {
		return err
	}
	settings, err := topicSettings(request.TopicSettings)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), adminTime)
	defer cancel()
	t, err := s.broker.CreateTopic(ctx, request.Name, settings)
	if err != nil {
		return err
	}
	return writeDocument(w, r, http.StatusCreated, topicDocument(t))
}

// @ID			listTopics
// @Tags		topics
// @Summary	List the topics by name
// @Param		limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string				false	"The previous page's next"
// @Success	200		{object}	openapi.TopicList	"One page"
// @Router		/v1/topics [get]
func (s *Server) listTopics(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	size, after := pageSize(q), q.String("after")
	if err := q.Err(); err != nil {
		return err
	}
	topics, more := page(s.visibleTopics(r, access.See), size, func(t cluster.Topic) bool { return t.Name > after })
	list := openapi.TopicList{Topics: convert(topics, topicDocument)}
	if more {
		list.Next = topics[len(topics)-1].Name
	}
	return writeDocument(w, r, http.StatusOK, list)
}

// @ID			getTopic
// @Tags		topics
// @Summary	Read a topic's settings
// @Param		topic	path		string			true	"Topic name"
// @Success	200		{object}	openapi.Topic	"The topic"
// @Router		/v1/topics/{topic} [get]
func (s *Server) getTopic(w http.ResponseWriter, r *http.Request) error {
	t, err := s.topicOf(r, queryOf(r))
	if err != nil {
		return err
	}
	return writeDocument(w, r, http.StatusOK, topicDocument(t))
}

// topicChange also takes a topic's name and id, so that a topic can be read,
// edited and sent back.
type topicChange struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	openapi.TopicSettings
}

// @ID				alterTopic
// @Tags			topics
// @Summary		Change a topic's settings
// @Description	Raising partitions sends keys to other partitions than before. A change of replicas is carried out as moves.
// @Param			topic		path		string					true	"Topic name"
// @Param			settings	body		openapi.TopicSettings	true	"The fields to change"
// @Success		200			{object}	openapi.Topic			"The topic as changed"
// @Router			/v1/topics/{topic} [patch]
func (s *Server) alterTopic(w http.ResponseWriter, r *http.Request) error {
	t, err := s.topicOf(r, queryOf(r))
	if err != nil {
		return err
	}
	var change topicChange
	switch err := s.readDocument(w, r, &change); {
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
	ctx, cancel := context.WithTimeout(r.Context(), adminTime)
	defer cancel()
	if t, err = s.broker.AlterTopic(ctx, t.Name, settings); err != nil {
		return err
	}
	return writeDocument(w, r, http.StatusOK, topicDocument(t))
}

// @ID			deleteTopic
// @Tags		topics
// @Summary	Delete a topic and its records
// @Param		topic	path	string	true	"Topic name"
// @Success	204		"Deleted"
// @Router		/v1/topics/{topic} [delete]
func (s *Server) deleteTopic(w http.ResponseWriter, r *http.Request) error {
	if err := queryOf(r).Err(); err != nil {
		return err
	}
	return changeCluster(w, r, func(ctx context.Context) error { return s.broker.DeleteTopic(ctx, pathValue(r, "topic")) })
}

func topicSettings(d openapi.TopicSettings) (cluster.TopicSettings, error) {
	settings := cluster.TopicSettings{
		Partitions:     d.Partitions,
		Replicas:       d.Replicas,
		MinInSync:      d.MinInSync,
		RetentionBytes: d.RetentionBytes,
		SegmentBytes:   d.SegmentBytes,
		MaxRecordBytes: d.MaxRecordBytes,
	}
	if d.Retention == nil {
		return settings, nil
	}
	retention, _ := timetext.Duration(*d.Retention) // 0 if it is none
	if retention == 0 && *d.Retention != openapi.RetainForever {
		return settings, apierr.New(apierr.InvalidRequest, "retention must be %s, not %.40q", retentionForm, *d.Retention)
	}
	settings.Retention = &retention
	return settings, nil
}

func topicDocument(t cluster.Topic) openapi.Topic {
	return openapi.Topic{
		Name:           t.Name,
		ID:             t.ID,
		Partitions:     t.Partitions,
		Replicas:       t.Replicas,
		MinInSync:      t.MinInSync,
		Retention:      retentionText(t.Retention),
		RetentionBytes: t.RetentionBytes,
		SegmentBytes:   t.SegmentBytes,
		MaxRecordBytes: t.MaxRecordBytes,
	}
}

// retentionText spells a week as "168h", not as "168h0m0s".
func retentionText(d time.Duration) string {
	switch {
	case d == 0:
		return openapi.RetainForever
	case d%time.Hour == 0:
		return strings.TrimSuffix(d.String(), "0m0s")
	case d%time.Minute == 0:
		return strings.TrimSuffix(d.String(), "0s")
	default:
		return d.String()
	}
}
