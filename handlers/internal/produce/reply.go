package produce

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/render"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

var replyBuffers memory.Pool

// produceError is a produce of which at least one share failed.
type produceError struct {
	cause    *apierr.Error
	outcomes []openapi.PartitionOutcome
}

func (e *produceError) Error() string { return e.cause.Error() }
func (e *produceError) Unwrap() error { return e.cause }

// AddDetails implements endpoint.DetailedError.
func (e *produceError) AddDetails(document *openapi.Error) { document.Partitions = e.outcomes }

// produceFailure returns nil if every share was written. Of several causes it
// reports a lasting one, since no retry could then succeed.
func produceFailure(shares []cluster.Share, outcomes []cluster.Outcome) error {
	var cause *apierr.Error
	for _, o := range outcomes {
		if err := apierr.From(o.Err); err != nil && (cause == nil || cause.Code.Retryable() && !err.Code.Retryable()) {
			cause = err
		}
	}
	if cause == nil {
		return nil
	}
	failure := &produceError{cause: cause}
	for i, o := range outcomes {
		fate := openapi.PartitionOutcome{Partition: shares[i].Partition, Outcome: openapi.OutcomeRejected}
		if o.Err == nil {
			fate.Outcome, fate.FirstOffset = openapi.OutcomeWritten, &outcomes[i].FirstOffset
		} else if o.Uncertain {
			fate.Outcome = openapi.OutcomeUnknown
		}
		failure.outcomes = append(failure.outcomes, fate)
	}
	return failure
}

func writeProduceReply(w http.ResponseWriter, r *http.Request, records *ingest.Request, outcomes []cluster.Outcome, detail bool) {
	reply := openapi.ProduceReply{
		Count:      len(records.Order()),
		Partitions: make([]openapi.AppendedRange, len(outcomes)),
		Skipped:    records.Skipped(),
	}
	for i, share := range records.Batches() {
		reply.Partitions[i] = openapi.AppendedRange{Partition: share.Partition, FirstOffset: outcomes[i].FirstOffset, Count: share.Count()}
	}
	if detail {
		reply.Records = recordPositions(records.Order(), reply.Partitions)
	}
	buf := replyBuffers.Get()
	defer buf.Free()
	buf.B = append(render.ProduceReply(buf.B, &reply), '\n')
	endpoint.WriteBody(w, r, http.StatusOK, endpoint.TypeJSON, buf.B)
}

// recordPositions returns the place of each record, given its partition.
func recordPositions(order []int32, shares []openapi.AppendedRange) []openapi.RecordPosition {
	next := make(map[int]int64, len(shares))
	for _, share := range shares {
		next[share.Partition] = share.FirstOffset
	}
	return endpoint.Map(order, func(p int32) openapi.RecordPosition {
		position := openapi.RecordPosition{Partition: int(p), Offset: next[int(p)]}
		next[int(p)]++
		return position
	})
}
