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

// produceError is the error of a produce request in which at least one partition batch failed.
// It lists the outcome for every partition.
type produceError struct {
	cause    *apierr.Error
	outcomes []openapi.PartitionOutcome
}

func (e *produceError) Error() string { return e.cause.Error() }
func (e *produceError) Unwrap() error { return e.cause }

// AddDetails implements endpoint.DetailedError.
func (e *produceError) AddDetails(document *openapi.Error) { document.Partitions = e.outcomes }

// produceFailure returns nil if every partition batch was written, and otherwise a
// *produceError. If there are several causes it prefers one that is not retryable, because
// retrying the request could then never succeed.
func produceFailure(batches []cluster.Share, outcomes []cluster.Outcome) error {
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
		outcome := openapi.PartitionOutcome{Partition: batches[i].Partition, Outcome: openapi.OutcomeRejected}
		if o.Err == nil {
			outcome.Outcome, outcome.FirstOffset = openapi.OutcomeWritten, &outcomes[i].FirstOffset
		} else if o.Uncertain {
			outcome.Outcome = openapi.OutcomeUnknown
		}
		failure.outcomes = append(failure.outcomes, outcome)
	}
	return failure
}

func writeProduceReply(w http.ResponseWriter, r *http.Request, records *ingest.Request, outcomes []cluster.Outcome, detail bool) {
	reply := openapi.ProduceReply{
		Count:      len(records.RecordPartitions()),
		Partitions: make([]openapi.AppendedRange, len(outcomes)),
		Skipped:    records.Skipped(),
	}
	for i, batch := range records.Batches() {
		reply.Partitions[i] = openapi.AppendedRange{Partition: batch.Partition, FirstOffset: outcomes[i].FirstOffset, Count: batch.Count()}
	}
	if detail {
		reply.Records = recordPositions(records.RecordPartitions(), reply.Partitions)
	}
	buf := replyBuffers.Get()
	defer buf.Free()
	buf.B = append(render.ProduceReply(buf.B, &reply), '\n')
	endpoint.WriteBody(w, r, http.StatusOK, endpoint.TypeJSON, buf.B)
}

// recordPositions returns the partition and offset of each record. recordPartitions has each record's
// partition, in the order of the request.
func recordPositions(recordPartitions []int32, ranges []openapi.AppendedRange) []openapi.RecordPosition {
	next := make(map[int]int64, len(ranges))
	for _, appended := range ranges {
		next[appended.Partition] = appended.FirstOffset
	}
	return endpoint.Map(recordPartitions, func(p int32) openapi.RecordPosition {
		position := openapi.RecordPosition{Partition: int(p), Offset: next[int(p)]}
		next[int(p)]++
		return position
	})
}
