package produce

import (
	"context"
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/openapi"
)

// PutKey stores the body as a key's value.
//
// @ID				putKey
// @Tags			keys
// @Summary		Set a key's value
// @Description	The topic must be compacted. After an error that lists the outcome unknown, the value may still be stored.
// @Accept			json,octet-stream
// @Param			topic			path		string					true	"Topic name"
// @Param			key				path		string					true	"The key, percent-encoded: any bytes, at most 8192"
// @Param			value			body		object					true	"One JSON value, or bytes"
// @Param			key				query		string					false	"The key, if the path ends in /keys/. It is for the keys . and .., which browsers remove from a path"
// @Param			timeout			query		string					false	"How long the broker holds and retries the request; default 10s"
// @Param			If-Match		header		string					false	"Write only if the key has one of these ETags or, with *, has a value"
// @Param			If-None-Match	header		string					false	"Write only if the key has none of these ETags or, with *, has no value"
// @Param			Idempotency-Key	header		string					false	"Makes a retry get the first reply. It is looked up before the conditions"
// @Success		200				{object}	openapi.RecordPosition	"The record is fsynced on every in-sync replica"
// @Header			200				{string}	ETag					"Names the version of the key that was written"
// @Failure		409				{object}	openapi.ErrorReply		"conflict if the topic is not compacted"
// @Failure		412				{object}	openapi.ErrorReply		"precondition_failed"
// @Failure		422				{object}	openapi.ErrorReply		"record_invalid if the record does not satisfy the topic's require, or idempotency_mismatch"
// @Router			/v1/topics/{topic}/keys/{key} [put]
func (a *API) PutKey(w http.ResponseWriter, r *http.Request) error {
	k, err := a.parseKeyWrite(r)
	if err != nil {
		return err
	}
	switch name := endpoint.ContentType(r); {
	case endpoint.IsDocumentType(name):
		k.decode = withByteOrderMarkHandling(func(records *ingest.Request, body []byte) error { return records.DecodeJSONOfKey(k.Key, body) })
	case name == endpoint.TypeBinary:
		k.binary = true
		k.decode = func(records *ingest.Request, body []byte) error { return records.DecodeBinaryOfKey(k.Key, body) }
	default:
		return endpoint.UnsupportedType(name, "is not supported here; send "+endpoint.TypeJSON+", or "+endpoint.TypeBinary+" for bytes")
	}
	position, etag, err := a.writeKey(w, r, k)
	if err != nil {
		return err
	}
	endpoint.SetETag(w, etag)
	return endpoint.WriteDocument(w, r, http.StatusOK, position)
}

// DeleteKey stores a tombstone for a key.
//
// @ID				deleteKey
// @Tags			keys
// @Summary		Delete a key
// @Description	Stores a tombstone, also if the key has no value. The topic must be compacted.
// @Param			topic			path	string	true	"Topic name"
// @Param			key				path	string	true	"The key, percent-encoded: any bytes, at most 8192"
// @Param			key				query	string	false	"The key, if the path ends in /keys/. It is for the keys . and .., which browsers remove from a path"
// @Param			timeout			query	string	false	"How long the broker holds and retries the request; default 10s"
// @Param			If-Match		header	string	false	"Delete only if the key has one of these ETags or, with *, has a value"
// @Param			If-None-Match	header	string	false	"Delete only if the key has none of these ETags"
// @Param			Idempotency-Key	header	string	false	"Makes a retry get the first reply. It is looked up before the conditions"
// @Success		204				"The tombstone is fsynced on every in-sync replica"
// @Failure		409				{object}	openapi.ErrorReply	"conflict if the topic is not compacted"
// @Failure		412				{object}	openapi.ErrorReply	"precondition_failed"
// @Router			/v1/topics/{topic}/keys/{key} [delete]
func (a *API) DeleteKey(w http.ResponseWriter, r *http.Request) error {
	k, err := a.parseKeyWrite(r)
	if err != nil {
		return err
	}
	k.binary = true
	k.decode = func(records *ingest.Request, _ []byte) error { return records.AddTombstone(k.Key) }
	_, _, err = a.writeKey(w, r, k)
	return endpoint.NoContentOrError(w, err)
}

// keyWrite is a request to write one key.
type keyWrite struct {
	request
	endpoint.KeyRequest
	topic cluster.Topic
}

func (a *API) parseKeyWrite(r *http.Request) (_ *keyWrite, err error) {
	q := endpoint.QueryOf(r)
	k := &keyWrite{KeyRequest: endpoint.ParseKeyRequest(r, q)}
	k.partition, k.timeout, k.idempotencyKey = ingest.AnyPartition, a.timeoutOption(q), endpoint.IdempotencyKey(r, q)
	if k.topic, err = a.TopicOf(r, q); err != nil {
		return nil, err
	}
	return k, cluster.CheckCompacted(k.topic)
}

// writeKey reads the body and appends the one record that k.decode makes of it, if the conditions hold.
func (a *API) writeKey(w http.ResponseWriter, r *http.Request, k *keyWrite) (position openapi.RecordPosition, etag string, err error) {
	reservation := a.RequestBudget.NewReservation()
	defer reservation.Release()
	buf, err := a.readBody(w, r, &k.request, &reservation)
	if err != nil {
		return position, "", err
	}
	records, err := a.decodeForTopic(k.topic, &k.request, buf.B)
	buf.Free()
	if err != nil {
		return position, "", err
	}
	defer records.Free()
	batch := records.Batches()[0]
	ctx, cancel := context.WithTimeout(r.Context(), k.timeout)
	defer cancel()
	o := a.Broker.WriteKey(ctx, k.topic, cluster.KeyWrite{
		Partition: batch.Partition, Batch: batch.Finish(k.idempotencyKey), IfMatch: k.IfMatch, IfNoneMatch: k.IfNoneMatch,
	})
	err = produceFailure([]cluster.Share{{Partition: batch.Partition}}, []cluster.Outcome{{Err: o.Err, Uncertain: o.Uncertain}})
	return openapi.RecordPosition{Partition: batch.Partition, Offset: o.Offset}, o.ETag, err
}
