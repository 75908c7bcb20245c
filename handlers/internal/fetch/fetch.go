// Package fetch serves the routes that read records from a position that the
// client gives, or by key. The reply is a JSON document, an NDJSON stream or a
// stream of server-sent events.
package fetch

import (
	"context"
	"math"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/cursor"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// API has the handlers of the fetch routes.
type API struct{ *endpoint.Env }

// FromPartition reads or streams records from one partition.
//
// @ID				fetchPartition
// @Tags			fetch
// @Summary		Read records from one partition
// @Description	Needs no set-up, changes nothing, and returns committed records only.
// @Produce		json,application/x-ndjson,text/event-stream
// @Param			topic			path		string						true	"Topic name"
// @Param			partition		path		int							true	"Partition number"
// @Param			offset			query		string						false	"A number, earliest (default), latest, or -N for the last N"
// @Param			since			query		string						false	"Only records from this time on: epoch milliseconds or RFC 3339"
// @Param			until			query		string						false	"Only records before this time"
// @Param			filter			query		string						false	"Only records of which this CEL expression is true, such as value.amount > 100. It sees value, text, key, deleted, headers, timestamp, partition and offset"
// @Param			limit			query		int							false	"Most records; default 500, none for streams"									minimum(1)
// @Param			max_bytes		query		int							false	"Most bytes of records, but at least one record; default 1 MiB, none for streams"	minimum(1)	format(int64)
// @Param			wait			query		string						false	"How long to wait if there is nothing to return; default 0s"
// @Param			format			query		string						false	"Overrides Accept"	Enums(json, ndjson, sse)
// @Param			follow			query		bool						false	"Keep an NDJSON stream open for new records"
// @Param			Last-Event-ID	header		string						false	"Where an event stream resumes"
// @Param			Millrace-End-Marker	header	bool	false	"Ends a complete NDJSON stream with a line whose only field, end, is true"
// @Success		200				{object}	openapi.PartitionRecords	"The records; a stream has one on each line or in each event"
// @Header			200	{boolean}	Millrace-End-Marker	"True if the NDJSON stream is complete only with its end marker"
// @Router			/v1/topics/{topic}/partitions/{partition}/records [get]
func (a *API) FromPartition(w http.ResponseWriter, r *http.Request) (err error) {
	q := endpoint.QueryOf(r)
	f := a.parseRequest(r, q)
	if f.topic, f.partition, err = a.PartitionOf(r, q); err != nil {
		return err
	}
	return a.serveFetch(w, r, f)
}

// FromTopic reads or streams records from all partitions of a topic.
//
// @ID				fetchTopic
// @Tags			fetch
// @Summary		Read records from all of a topic's partitions
// @Description	Reads the partitions fairly, each in order. Pass next_cursor as cursor to go on.
// @Produce		json,application/x-ndjson,text/event-stream
// @Param			topic			path		string					true	"Topic name"
// @Param			cursor			query		string					false	"The previous reply's next_cursor"
// @Param			offset			query		string					false	"In each partition: earliest (default), latest, or -N for the last N"
// @Param			offsets			query		string					false	"Offsets by partition, such as 0:41,2:9; the others start at offset"
// @Param			since			query		string					false	"Only records from this time on: epoch milliseconds or RFC 3339"
// @Param			until			query		string					false	"Only records before this time"
// @Param			filter			query		string					false	"Only records of which this CEL expression is true, such as value.amount > 100. It sees value, text, key, deleted, headers, timestamp, partition and offset"
// @Param			limit			query		int						false	"Most records; default 500, none for streams"									minimum(1)
// @Param			max_bytes		query		int						false	"Most bytes of records, but at least one record; default 1 MiB, none for streams"	minimum(1)	format(int64)
// @Param			wait			query		string					false	"How long to wait if there is nothing to return; default 0s"
// @Param			format			query		string					false	"Overrides Accept"	Enums(json, ndjson, sse)
// @Param			follow			query		bool					false	"Keep an NDJSON stream open for new records"
// @Param			Last-Event-ID	header		string					false	"Where an event stream resumes"
// @Param			Millrace-End-Marker	header	bool	false	"Ends a complete NDJSON stream with a line whose only field, end, is true"
// @Success		200				{object}	openapi.TopicRecords	"The records; a stream has one on each line or in each event"
// @Header			200	{boolean}	Millrace-End-Marker	"True if the NDJSON stream is complete only with its end marker"
// @Router			/v1/topics/{topic}/records [get]
func (a *API) FromTopic(w http.ResponseWriter, r *http.Request) (err error) {
	q := endpoint.QueryOf(r)
	f := a.parseRequest(r, q)
	f.readTopicOptions(q)
	if f.topic, err = a.TopicOf(r, q); err != nil {
		return err
	}
	return a.serveFetch(w, r, f)
}

// GetRecord returns the record at one offset.
//
// @ID			getRecord
// @Tags		fetch
// @Summary	Read one record
// @Param		topic		path		string			true	"Topic name"
// @Param		partition	path		int				true	"Partition number"
// @Param		offset		path		int				true	"The record's offset"	format(int64)
// @Success	200			{object}	openapi.Record	"The record"
// @Router		/v1/topics/{topic}/partitions/{partition}/records/{offset} [get]
func (a *API) GetRecord(w http.ResponseWriter, r *http.Request) error {
	t, partition, err := a.PartitionOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	offset, err := endpoint.PathNumber(r, "offset")
	if err != nil {
		return err
	}
	options := cluster.ReadOptions{MaxRecords: 1, MaxBytes: math.MaxInt, Window: store.AllTime, Hold: endpoint.LeaderWait, Strict: true}
	rd := a.Broker.NewReader(t, []cluster.Position{{Partition: partition, Offset: offset}}, options)
	rd.StopAt(partition, min(offset, math.MaxInt64-1)+1) // An offset may hold no record, and the next one must not take its place.
	out := output.New(a.Env, w, r, t, output.OneRecord, false)
	defer out.Free()
	result, err := rd.Read(r.Context(), out)
	if err == nil {
		err = errorForWholeRequest(result, rd)
	}
	if apierr.Is(err, apierr.OffsetOutOfRange) || err == nil && result.Records == 0 {
		return apierr.New(apierr.RecordNotFound, "partition %d of topic %q holds no record at offset %d", partition, t.Name, offset)
	}
	if err == nil {
		err = out.Finish()
	}
	return out.AbortIfStarted(err)
}

// serveFetch answers a fetch in the format that the client asked for.
func (a *API) serveFetch(w http.ResponseWriter, r *http.Request, f *request) error {
	if err := f.compileFilter(); err != nil {
		return err
	}
	switch f.replyType {
	case endpoint.TypeNDJSON:
		return a.streamNDJSON(w, r, f)
	case endpoint.TypeEvents:
		return a.streamEvents(w, r, f)
	}
	rd, err := a.openReader(r.Context(), f)
	if err != nil {
		return err
	}
	out := output.New(a.Env, w, r, f.topic, output.JSON, false)
	defer out.Free()
	result, err := a.readOrWait(r.Context(), rd, out, f.wait)
	if err == nil {
		err = errorForWholeRequest(result, rd)
	}
	// If records have already been sent, the reply is completed normally. They are valid, and
	// the client's next fetch runs into the same error.
	if err != nil && !out.Started() {
		return err
	}
	return out.AbortIfStarted(out.FinishDocument(f.replyDocument(rd, result)))
}

// readOrWait reads the records that are available. If there are none, it waits up to wait for
// the first ones to arrive.
func (a *API) readOrWait(ctx context.Context, rd *cluster.Reader, sink cluster.Sink, wait time.Duration) (cluster.ReadResult, error) {
	deadline := time.Now().Add(wait)
	result, err := rd.Read(ctx, sink)
	idle := func() bool { return err == nil && result.Empty() && errorForWholeRequest(result, rd) == nil }
	if wait == 0 || !idle() {
		return result, err
	}
	waitCtx, stop := a.UntilStopping(ctx)
	defer stop()
	waitCtx, cancel := context.WithDeadline(waitCtx, deadline)
	defer cancel()
	for idle() && rd.Await(waitCtx) {
		result, err = rd.Read(ctx, sink)
	}
	return result, err
}

// errorForWholeRequest returns the error of a partition if it should fail the whole request, and
// otherwise nil. An offset out of range does so, unless the only partition has returned
// something. Any other error does so only if the read made no progress, and either the error
// is permanent or every partition failed.
func errorForWholeRequest(result cluster.ReadResult, rd *cluster.Reader) error {
	for _, f := range result.Failures {
		noProgress := result.Empty() && result.Unmatched == 0
		allFailed := len(result.Failures) == len(rd.Positions())
		badOffset := f.Err.Code == apierr.OffsetOutOfRange && (result.Empty() || len(rd.Positions()) > 1)
		if badOffset || noProgress && (allFailed || !f.Err.Code.Retryable()) {
			return f.Err
		}
	}
	return nil
}

// replyDocument returns the JSON reply with every field filled in except the records.
func (f *request) replyDocument(rd *cluster.Reader, result cluster.ReadResult) any {
	if f.readOptions.WholeTopic {
		return openapi.TopicRecords{
			NextCursor:    string(cursor.NewCodec(f.topic).Append(nil, f.cursorOf(rd))),
			Skipped:       endpoint.Map(result.Skipped, output.SkippedRange),
			MissedDeletes: result.MissedDeletes,
			Errors:        endpoint.Map(result.Failures, output.PartitionError),
			FilterErrors:  f.filterErrorCount(),
			TopicID:       f.topic.ID,
			Generations:   result.Generations,
		}
	}
	bounds := rd.Bounds(f.partition)
	return openapi.PartitionRecords{
		NextOffset: rd.Positions()[0].Offset, StartOffset: bounds.Start, EndOffset: endpoint.EndOrNull(bounds),
		FilterErrors: f.filterErrorCount(), TopicID: f.topic.ID, Generation: bounds.Generation,
	}
}
