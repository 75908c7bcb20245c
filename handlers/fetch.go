package handlers

import (
	"context"
	"math"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/cursor"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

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
// @Param			filter			query		string						false	"Only records of which this CEL expression is true, such as value.amount > 100. It sees value, text, key, headers, timestamp, partition and offset"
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
func (s *Server) fetchPartition(w http.ResponseWriter, r *http.Request) (err error) {
	q := queryOf(r)
	f := s.fetchOf(r, q)
	if f.topic, f.partition, err = s.partitionOf(r, q); err != nil {
		return err
	}
	return s.serveFetch(w, r, f)
}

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
// @Param			filter			query		string					false	"Only records of which this CEL expression is true, such as value.amount > 100. It sees value, text, key, headers, timestamp, partition and offset"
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
func (s *Server) fetchTopic(w http.ResponseWriter, r *http.Request) (err error) {
	q := queryOf(r)
	f := s.fetchOf(r, q)
	f.readTopicOptions(q)
	if f.topic, err = s.topicOf(r, q); err != nil {
		return err
	}
	return s.serveFetch(w, r, f)
}

// @ID			getRecord
// @Tags		fetch
// @Summary	Read one record
// @Param		topic		path		string			true	"Topic name"
// @Param		partition	path		int				true	"Partition number"
// @Param		offset		path		int				true	"The record's offset"	format(int64)
// @Success	200			{object}	openapi.Record	"The record"
// @Router		/v1/topics/{topic}/partitions/{partition}/records/{offset} [get]
func (s *Server) getRecord(w http.ResponseWriter, r *http.Request) error {
	t, partition, err := s.partitionOf(r, queryOf(r))
	if err != nil {
		return err
	}
	offset, err := pathNumber(r, "offset")
	if err != nil {
		return err
	}
	options := cluster.ReadOptions{MaxRecords: 1, MaxBytes: math.MaxInt, Window: store.AllTime, Hold: holdTime, Strict: true}
	rd := s.broker.NewReader(t, []cluster.Position{{Partition: partition, Offset: offset}}, options)
	out := s.newOutput(w, r, t, framing{contentType: typeJSON, after: "\n"}, false)
	defer out.free()
	result, err := rd.Read(r.Context(), out)
	if err == nil {
		err = refusal(result, rd)
	}
	if apierr.Is(err, apierr.OffsetOutOfRange) || err == nil && result.Records == 0 {
		return apierr.New(apierr.RecordNotFound, "partition %d of topic %q holds no record at offset %d", partition, t.Name, offset)
	}
	if err == nil {
		err = out.finish()
	}
	return s.giveUp(out, err)
}

func (s *Server) serveFetch(w http.ResponseWriter, r *http.Request, f *fetch) error {
	if err := f.compileFilter(); err != nil {
		return err
	}
	switch f.replyType {
	case typeNDJSON:
		return s.streamLines(w, r, f)
	case typeEvents:
		return s.streamEvents(w, r, f)
	}
	rd, err := s.openReader(r.Context(), f)
	if err != nil {
		return err
	}
	out := s.newOutput(w, r, f.topic, jsonFraming, false)
	defer out.free()
	result, err := s.readOrWait(r.Context(), rd, out, f.wait)
	if err == nil {
		err = refusal(result, rd)
	}
	// Records that have gone out are good. The next fetch meets the failure again.
	if err != nil && !out.writer.Started() {
		return err
	}
	return s.giveUp(out, out.finishDocument(f.tail(rd, result)))
}

// readOrWait reads what is there or, for up to wait, the first that comes.
func (s *Server) readOrWait(ctx context.Context, rd *cluster.Reader, sink cluster.Sink, wait time.Duration) (cluster.ReadResult, error) {
	deadline := time.Now().Add(wait)
	result, err := rd.Read(ctx, sink)
	idle := func() bool { return err == nil && result.Empty() && refusal(result, rd) == nil }
	if wait == 0 || !idle() {
		return result, err
	}
	waitCtx, stop := s.untilDrained(ctx)
	defer stop()
	waitCtx, cancel := context.WithDeadline(waitCtx, deadline)
	defer cancel()
	for idle() && rd.Await(waitCtx) {
		result, err = rd.Read(ctx, sink)
	}
	return result, err
}

// refusal returns the partition's failure that is to be the whole answer, if
// any: an offset out of range or, with nothing else to tell, a lasting failure
// or one that has left no partition readable.
func refusal(result cluster.ReadResult, rd *cluster.Reader) error {
	for _, f := range result.Failures {
		hopeless := !f.Err.Code.Retryable() || len(result.Failures) == len(rd.Positions())
		if result.Empty() && result.Unmatched == 0 && hopeless || f.Err.Code == apierr.OffsetOutOfRange && (result.Empty() || len(rd.Positions()) > 1) {
			return f.Err
		}
	}
	return nil
}

// tail returns the reply's document, without its records.
func (f *fetch) tail(rd *cluster.Reader, result cluster.ReadResult) any {
	if f.reading.WholeTopic {
		return openapi.TopicRecords{
			NextCursor:   string(cursor.For(f.topic).Append(nil, f.placeOf(rd))),
			Skipped:      convert(result.Skipped, skippedRange),
			Errors:       convert(result.Failures, partitionError),
			FilterErrors: f.filterErrors(),
		}
	}
	bounds := rd.Bounds(f.partition)
	return openapi.PartitionRecords{NextOffset: rd.Positions()[0].Offset, StartOffset: bounds.Start, EndOffset: endOrNull(bounds), FilterErrors: f.filterErrors()}
}

func partitionError(f cluster.ReadFailure) openapi.PartitionError {
	return openapi.PartitionError{Partition: f.Partition, Code: f.Err.Code, Message: f.Err.Message}
}

func skippedRange(s cluster.SkippedRange) openapi.SkippedRange { return openapi.SkippedRange(s) }
