package fetch

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// These are the bounds of idleInterval.
	minIdleInterval, maxIdleInterval = 250 * time.Millisecond, 15 * time.Second
	// maxOutage is how long an NDJSON stream without follow may make no progress because
	// partitions are unavailable, before it fails.
	maxOutage = time.Minute

	// endMarkerHeader is the request header that asks for endMarker, and the
	// response header that promises it.
	endMarkerHeader = "Millrace-End-Marker"
	// endMarker is the last line of a complete NDJSON stream. A proxy that speaks
	// HTTP/1.0 to the broker cannot tell a broken connection from the end of a
	// reply, so only the body can show its client that nothing is missing.
	endMarker = `{"end":true}` + "\n"
	// keepAlive is what an idle NDJSON stream sends. It becomes the start of the next line, where
	// every JSON parser ignores it. A blank line would break programs that parse each line.
	keepAlive = ' '
)

var errShuttingDown = apierr.New(apierr.LeaderUnavailable, "the broker is shutting down; try again, through any broker")

// idleInterval returns how long a stream waits for records before it wakes up to check its
// partitions and to send a keep-alive. It follows the limit on waits, so a proxy whose timeout
// allows the longest wait also leaves streams open.
func (a *API) idleInterval() time.Duration {
	return min(max(a.Limits.Wait/4, minIdleInterval), maxIdleInterval)
}

// wantsEndMarker reports whether the request asks for endMarker.
func wantsEndMarker(r *http.Request) (bool, error) {
	value := r.Header.Get(endMarkerHeader)
	if value != "" && value != "true" && value != "false" {
		return false, apierr.New(apierr.InvalidRequest, "the header %s must be true or false, not %.40q", endMarkerHeader, value)
	}
	return value == "true", nil
}

// streamNDJSON sends the records as NDJSON, one on each line. If the request asks for
// endMarker, a complete stream ends with that line.
func (a *API) streamNDJSON(w http.ResponseWriter, r *http.Request, f *request) error {
	marked, err := wantsEndMarker(r)
	if err != nil {
		return err
	}
	ctx, stop := a.UntilStopping(r.Context())
	defer stop()
	rd, err := a.openReader(ctx, f)
	if err == nil && !f.follow {
		err = rd.StopAtEnd(ctx)
	}
	if err != nil {
		return err
	}
	out := output.New(a.Env, w, r, f.topic, output.NDJSON, f.follow)
	defer out.Free()
	if marked {
		w.Header().Set(endMarkerHeader, "true")
	}

	// A stream gets keep-alives only if it cannot end normally with one, which would leave a last line that is not JSON.
	keepsAlive := marked || f.follow && f.readOptions.MaxBytes == math.MaxInt
	lastProgress, lastSent := time.Now(), time.Now()
	err = a.streamRecords(ctx, rd, out, func(result cluster.ReadResult) error {
		if err := errorIfMissedDeletes(result); err != nil {
			return err
		}
		if result.Records > 0 || result.Unmatched > 0 || len(result.Failures) == 0 {
			lastProgress = time.Now()
		} else if !f.follow && time.Since(lastProgress) > maxOutage {
			return result.Failures[0].Err
		}
		if result.Records > 0 {
			lastSent = time.Now()
		} else if keepsAlive && time.Since(lastSent) >= a.idleInterval() {
			pending := out.Pending()
			*pending, lastSent = append(*pending, keepAlive), time.Now()
		}
		return nil
	})
	if err == nil && out.RecordCount() == 0 && f.wait > 0 {
		rd.Resume()
		var result cluster.ReadResult
		if result, err = a.readOrWait(r.Context(), rd, out, f.wait); err == nil {
			err = cmp.Or(errorForWholeRequest(result, rd), errorIfMissedDeletes(result))
		}
	}
	if err == nil && marked {
		pending := out.Pending()
		*pending = append(*pending, endMarker...)
	}
	if err == nil {
		err = out.Finish()
	}
	return out.AbortIfStarted(err)
}

// errorIfMissedDeletes fails an NDJSON stream that has missed a tombstone. The format cannot report
// that, and an export that looked complete would bring a deleted key back.
func errorIfMissedDeletes(result cluster.ReadResult) error {
	if len(result.MissedDeletes) == 0 {
		return nil
	}
	return apierr.New(apierr.Conflict, "compaction removed a tombstone of partition %d before it was read; "+
		"start again without the cursor, or go on with format=json, which reports this as missed_deletes", result.MissedDeletes[0])
}

// streamRecords reads records and sends them to the client until the reader is done. The records of
// the last read stay in out's buffer for the caller to finish. It calls afterRead after
// every read, and reads at least once per idleInterval. Nothing is sent before the first read
// succeeds, so a bad request still gets an error status.
func (a *API) streamRecords(ctx context.Context, rd *cluster.Reader, out *output.Writer, afterRead func(cluster.ReadResult) error) error {
	for {
		result, err := rd.Read(ctx, out)
		if err == nil && !out.Started() {
			err = errorForWholeRequest(result, rd)
		}
		if err == nil {
			err = afterRead(result)
		}
		if ctx.Err() != nil && (err != nil || !rd.Done()) {
			return errShuttingDown // The other possible cause is that the client left, and then nobody sees the error.
		}
		if err != nil {
			return err
		}
		failure := permanentFailure(result)
		if failure == nil && rd.Done() {
			return nil
		}
		if err := errors.Join(out.Flush(), failure); err != nil {
			return err
		}
		if result.Records == 0 {
			idleCtx, cancel := context.WithTimeout(ctx, a.idleInterval())
			rd.Await(idleCtx)
			cancel()
		}
	}
}

// permanentFailure returns the first error in result that is not retryable, or nil.
func permanentFailure(result cluster.ReadResult) error {
	for _, f := range result.Failures {
		if !f.Err.Code.Retryable() {
			return f.Err
		}
	}
	return nil
}
