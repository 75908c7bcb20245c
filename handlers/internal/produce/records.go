package produce

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/body"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/query"
)

// ToTopic appends records to the partitions of a topic.
//
// @ID				produce
// @Tags			produce
// @Summary		Append records to a topic
// @Description	The body is checked whole before anything is written, and each partition's share is appended atomically.
// @Description	A record goes to its partition, else to the one that its key or else its source hashes to, else with the request's other keyless records.
// @Description	A record whose sequence is at or below its source's mark in that partition is dropped as a duplicate.
// @Description	Under Content-Type: application/vnd.kafka.binary.v2+json, key and value are base64, and are stored as bytes.
// @Accept			json,application/x-ndjson
// @Param			topic			path		string					true	"Topic name"
// @Param			records			body		openapi.ProduceRequest	true	"The records; as NDJSON, one a line"
// @Param			timeout			query		string					false	"How long the broker holds and retries the request; default 10s"
// @Param			detail			query		bool					false	"List each record's partition and offset"
// @Param			delay			query		string					false	"Queues hold the records for this long after the append, for example 30s. It applies to records without their own delay or deliver_at"
// @Param			deliver_at		query		string					false	"Queues hold the records until this time, in epoch milliseconds or RFC 3339. Give either this or delay"
// @Param			Idempotency-Key	header		string					false	"Makes a retry write only what is missing"
// @Success		200				{object}	openapi.ProduceReply	"Every record is fsynced on every in-sync replica"
// @Failure		409				{object}	openapi.ErrorReply		"For example conflict, if a partition has no room for a new source, or upgrade_needed, if a record has a delivery time or a source and some broker has not been upgraded"
// @Failure		422				{object}	openapi.ErrorReply		"record_invalid if a record does not satisfy the topic's require, or idempotency_mismatch"
// @Router			/v1/topics/{topic}/records [post]
func (a *API) ToTopic(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	p := a.parseRequest(q)
	return a.produceRecords(w, r, q, &p)
}

// ToPartition appends records to one partition.
//
// @ID			produceToPartition
// @Tags		produce
// @Summary	Append records to one partition
// @Accept		json,application/x-ndjson
// @Param		topic			path		string					true	"Topic name"
// @Param		partition		path		int						true	"Partition number"
// @Param		records			body		openapi.ProduceRequest	true	"The records; as NDJSON, one a line"
// @Param		timeout			query		string					false	"How long the broker holds and retries the request; default 10s"
// @Param		detail			query		bool					false	"List each record's partition and offset"
// @Param		delay			query		string					false	"Queues hold the records for this long after the append, for example 30s. It applies to records without their own delay or deliver_at"
// @Param		deliver_at		query		string					false	"Queues hold the records until this time, in epoch milliseconds or RFC 3339. Give either this or delay"
// @Param		expected_offset	query		int						false	"Append only if the first record gets this offset"	format(int64)
// @Param		Idempotency-Key	header		string					false	"Makes a retry write only what is missing"
// @Success	200				{object}	openapi.ProduceReply	"Every record is fsynced on every in-sync replica"
// @Failure	409				{object}	openapi.ErrorReply		"For example conflict, if a partition has no room for a new source, or upgrade_needed, if a record has a delivery time or a source and some broker has not been upgraded"
// @Failure	422				{object}	openapi.ErrorReply		"record_invalid if a record does not satisfy the topic's require, or idempotency_mismatch"
// @Router		/v1/topics/{topic}/partitions/{partition}/records [post]
func (a *API) ToPartition(w http.ResponseWriter, r *http.Request) error {
	partition, err := endpoint.PathNumber(r, "partition")
	if err != nil {
		return err
	}
	q := endpoint.QueryOf(r)
	p := a.parseRequest(q)
	p.partition, p.expectedOffset = int(partition), expectedOffsetOption(q)
	return a.produceRecords(w, r, q, &p)
}

func (a *API) produceRecords(w http.ResponseWriter, r *http.Request, q *query.Query, p *request) error {
	p.idempotencyKey = endpoint.IdempotencyKey(r, q)
	if err := q.Err(); err != nil {
		return err
	}
	switch name := endpoint.ContentType(r); {
	case endpoint.IsKafkaBinary(r):
		p.decode = decodeBase64Envelope
	case endpoint.IsDocumentType(name):
		p.decode = decodeEnvelope
	case name == endpoint.TypeNDJSON:
		p.decode = decodeRecordLines
	default:
		return endpoint.UnsupportedType(name,
			"is not supported here; send "+endpoint.TypeJSON+" or "+endpoint.TypeNDJSON+", or post other data to /v1/topics/{topic}/values")
	}
	return a.produce(w, r, p)
}

var (
	decodeEnvelope       = withByteOrderMarkHandling((*ingest.Request).DecodeEnvelope)
	decodeBase64Envelope = withByteOrderMarkHandling((*ingest.Request).DecodeBase64Envelope)
	decodeRecordLines    = withByteOrderMarkHandling((*ingest.Request).DecodeRecordLines)
)

// withByteOrderMarkHandling wraps a decoder of a text format so that it handles a byte order mark
// at the start of the body.
func withByteOrderMarkHandling(decode decoder) decoder {
	return func(records *ingest.Request, data []byte) error {
		text, err := body.DecodeByteOrderMark(data)
		if err != nil {
			return err
		}
		return decode(records, text)
	}
}
