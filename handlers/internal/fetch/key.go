package fetch

import (
	"context"
	"math"
	"net/http"
	"slices"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// GetKey returns the latest record of a key.
//
// @ID				getKey
// @Tags			keys
// @Summary		Read a key's latest record
// @Description	Sees every acknowledged write, through any broker. The topic must be compacted.
// @Param			topic			path		string				true	"Topic name"
// @Param			key				path		string				true	"The key, percent-encoded: any bytes, at most 8192"
// @Param			key				query		string				false	"The key, if the path ends in /keys/. It is for the keys . and .., which browsers remove from a path"
// @Param			wait			query		string				false	"How long to wait while If-None-Match matches or, without that header, while the key has no value; default 0s"
// @Param			If-None-Match	header		string				false	"The ETags that the client already has, or *"
// @Param			If-Match		header		string				false	"Fails with 412 unless the record has one of these ETags"
// @Success		200				{object}	openapi.Record		"The record"
// @Success		304				"The key still has an ETag that If-None-Match lists"
// @Header			200,304			{string}	ETag				"Names this version of the key, and is never used for another"
// @Failure		404				{object}	openapi.ErrorReply	"key_not_found if the key was never written or is deleted"
// @Failure		409				{object}	openapi.ErrorReply	"conflict if the topic is not compacted"
// @Failure		412				{object}	openapi.ErrorReply	"precondition_failed"
// @Router			/v1/topics/{topic}/keys/{key} [get]
func (a *API) GetKey(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	k, wait := endpoint.ParseKeyRequest(r, q), q.Duration("wait", 0, 0, a.Limits.Wait)
	if wait > 0 && k.IfMatch != nil {
		q.Failf("wait goes with If-None-Match, not with If-Match")
	}
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	query := cluster.KeyQuery{Partition: ingest.PartitionFor(k.Key, t.Partitions), Key: k.Key, IfNoneMatch: k.IfNoneMatch, Hold: endpoint.LeaderWait}
	if wait > 0 {
		waitCtx, stop := context.WithTimeout(a.Stopping, wait)
		defer stop()
		query.WaitOver = waitCtx.Done()
	}
	found, err := a.Broker.GetKey(r.Context(), t, query)
	if err != nil {
		return err
	}
	if k.IfMatch != nil && !slices.Contains(k.IfMatch, found.ETag) && !slices.Contains(k.IfMatch, cluster.AnyETag) {
		return apierr.New(apierr.PreconditionFailed, "key %.100q has none of the ETags in If-Match", k.Key)
	}
	endpoint.SetETag(w, found.ETag)
	out := output.New(a.Env, w, r, t, output.OneRecord, false)
	defer out.Free()
	if found.NotModified {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	if _, err = out.Put(query.Partition, &found.Record, math.MaxInt); err == nil {
		err = out.Finish()
	}
	return out.AbortIfStarted(err)
}
