package handlers

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/body"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// @ID				produce
// @Tags			produce
// @Summary		Append records to a topic
// @Description	The body is checked whole before anything is written, and each partition's share is appended atomically.
// @Description	A record goes to its partition, else to the one that its key hashes to, else with the request's other keyless records.
// @Accept			json,application/x-ndjson
// @Param			topic			path		string					true	"Topic name"
// @Param			records			body		openapi.ProduceRequest	true	"The records; as NDJSON, one a line"
// @Param			timeout			query		string					false	"How long the broker holds and retries the request; default 10s"
// @Param			detail			query		bool					false	"List each record's partition and offset"
// @Param			Idempotency-Key	header		string					false	"Makes a retry write only what is missing"
// @Success		200				{object}	openapi.ProduceReply	"Every record is fsynced on every in-sync replica"
// @Router			/v1/topics/{topic}/records [post]
func (s *Server) produceToTopic(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	p := s.productionOf(r, q)
	return s.produceRecords(w, r, q, &p)
}

// @ID			produceToPartition
// @Tags		produce
// @Summary	Append records to one partition
// @Accept		json,application/x-ndjson
// @Param		topic			path		string					true	"Topic name"
// @Param		partition		path		int						true	"Partition number"
// @Param		records			body		openapi.ProduceRequest	true	"The records; as NDJSON, one a line"
// @Param		timeout			query		string					false	"How long the broker holds and retries the request; default 10s"
// @Param		detail			query		bool					false	"List each record's partition and offset"
// @Param		expected_offset	query		int						false	"Append only if the first record gets this offset"	format(int64)
// @Param		Idempotency-Key	header		string					false	"Makes a retry write only what is missing"
// @Success	200				{object}	openapi.ProduceReply	"Every record is fsynced on every in-sync replica"
// @Router		/v1/topics/{topic}/partitions/{partition}/records [post]
func (s *Server) produceToPartition(w http.ResponseWriter, r *http.Request) error {
	partition, err := pathNumber(r, "partition")
	if err != nil {
		return err
	}
	q := queryOf(r)
	p := s.productionOf(r, q)
	p.partition, p.expectedOffset = int(partition), expectedOffset(q)
	return s.produceRecords(w, r, q, &p)
}

func (s *Server) produceRecords(w http.ResponseWriter, r *http.Request, q *query.Query, p *production) error {
	if err := q.Err(); err != nil {
		return err
	}
	switch name := contentType(r); {
	case isDocumentType(name):
		p.decode = decodeEnvelope
	case name == typeNDJSON:
		p.decode = decodeRecordLines
	default:
		return apierr.New(apierr.UnsupportedMediaType,
			"Content-Type %.80q is not supported here; send %s or %s, or post other data to /v1/topics/{topic}/values",
			name, typeJSON, typeNDJSON)
	}
	return s.produce(w, r, p)
}

var (
	decodeEnvelope    = asText((*ingest.Request).Envelope)
	decodeRecordLines = asText((*ingest.Request).RecordLines)
)

// asText makes a decoder heed a byte order mark.
func asText(decode decoder) decoder {
	return func(records *ingest.Request, data []byte) error {
		text, err := body.Text(data)
		if err != nil {
			return err
		}
		return decode(records, text)
	}
}
