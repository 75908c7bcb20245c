package admin

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// maxSourcesPageSize limits the memory for one page, because a topic may have millions of marks.
const maxSourcesPageSize = 10_000

// ListSources lists the marks of a topic's sources.
//
// @ID				listSources
// @Tags			produce
// @Summary		List the marks of a topic's sources
// @Description	One entry for each source in each partition that has stored records of it, by source and then by partition.
// @Param			topic	path		string				true	"Topic name"
// @Param			limit	query		int					false	"Most entries; default 1000. A page holds at most 10000"	minimum(1)
// @Param			after	query		string				false	"The previous page's next"
// @Success		200		{object}	openapi.SourceList	"One page"
// @Router			/v1/topics/{topic}/sources [get]
func (a *API) ListSources(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := min(endpoint.PageSize(q), maxSourcesPageSize), afterSourceOption(q)
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.LeaderWait)
	defer cancel()
	marks, err := a.Broker.Sources(ctx, t, after, size+1)
	if err != nil {
		return err
	}
	var list openapi.SourceList
	if len(marks) > size {
		marks = marks[:size]
		list.Next = fmt.Sprintf("%s:%d", marks[size-1].Source, marks[size-1].Partition)
	}
	list.Sources = endpoint.Map(marks, func(m cluster.SourceMark) openapi.Source {
		return openapi.Source{Source: m.Source, Partition: m.Partition, Sequence: m.Sequence, Updated: m.Updated}
	})
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// afterSourceOption reads the position at which a page of marks begins.
func afterSourceOption(q *query.Query) cluster.SourceKey {
	after := q.String("after")
	source, number, _ := strings.Cut(after, ":")
	partition, err := strconv.Atoi(number)
	if after != "" && (err != nil || cluster.CheckSourceName(source) != nil) {
		q.Failf("after must be the previous page's next, such as shipper:0, not %.40q", after)
	}
	return cluster.SourceKey{Source: source, Partition: partition}
}

// ForgetSource removes a source's marks from all of a topic's partitions.
//
// @ID				forgetSource
// @Tags			produce
// @Summary		Forget a source
// @Description	Its records stay, and its next records are stored whatever their sequence. Stop its sender first.
// @Param			topic	path	string	true	"Topic name"
// @Param			source	path	string	true	"Source name"
// @Success		204		"Forgotten"
// @Router			/v1/topics/{topic}/sources/{source} [delete]
func (a *API) ForgetSource(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.LeaderWait)
	defer cancel()
	source := endpoint.PathValue(r, "source")
	found, err := a.Broker.ForgetSource(ctx, t, source)
	if err == nil && !found {
		err = apierr.New(apierr.SourceNotFound, "topic %q has no source %q", t.Name, source)
	}
	return endpoint.NoContentOrError(w, err)
}
