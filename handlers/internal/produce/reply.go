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
	"github.com/millrace-mq/millrace/store"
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
			outcome.Outcome = openapi.OutcomeWritten
			if o.Count > 0 {
				outcome.FirstOffset = &outcomes[i].FirstOffset
			}
		} else if o.Uncertain {
			outcome.Outcome = openapi.OutcomeUnknown
		}
		failure.outcomes = append(failure.outcomes, outcome)
	}
	return failure
}

// replyFor returns the counts and the ranges of offsets of the batches that succeeded.
func replyFor(batches []cluster.Share, outcomes []cluster.Outcome) openapi.ProduceReply {
	reply := openapi.ProduceReply{Partitions: make([]openapi.AppendedRange, 0, len(outcomes))}
	for i, o := range outcomes {
		if o.Err != nil {
			continue
		}
		reply.Count, reply.Duplicates = reply.Count+o.Count, reply.Duplicates+o.Duplicates.Len()
		if o.Count > 0 {
			reply.Partitions = append(reply.Partitions, openapi.AppendedRange{Partition: batches[i].Partition, FirstOffset: o.FirstOffset, Count: o.Count})
		}
	}
	return reply
}

func writeReply(w http.ResponseWriter, r *http.Request, reply *openapi.ProduceReply) {
	buf := replyBuffers.Get()
	defer buf.Free()
	buf.B = append(render.ProduceReply(buf.B, reply), '\n')
	endpoint.WriteBody(w, r, http.StatusOK, endpoint.TypeJSON, buf.B)
}

// recordPositions returns the partition and offset of each record, in the order of the request.
// outcomes belong to the request's batches, and stored holds their ranges of offsets.
func recordPositions(records *ingest.Request, outcomes []cluster.Outcome, stored []openapi.AppendedRange) []openapi.RecordPosition {
	type batchCursor struct {
		duplicates store.RecordSet
		index      int   // the index of the next record in its batch
		offset     int64 // the offset of the next record that was stored
	}
	cursors := make(map[int32]*batchCursor, len(outcomes))
	for i, batch := range records.Batches() {
		o := outcomes[i]
		if o.Count+o.Duplicates.Len() != batch.Count() { // This is a repeat, and the first attempt had other records.
			return positionsIn(stored)
		}
		cursors[int32(batch.Partition)] = &batchCursor{duplicates: o.Duplicates, offset: o.FirstOffset}
	}
	return endpoint.Map(records.RecordPartitions(), func(partition int32) openapi.RecordPosition {
		c := cursors[partition]
		position := openapi.RecordPosition{Partition: int(partition), Offset: cluster.NoOffset, Duplicate: c.duplicates.Has(c.index)}
		if c.index++; !position.Duplicate {
			position.Offset = c.offset
			c.offset++
		}
		return position
	})
}

// positionsIn lists every offset in the ranges.
func positionsIn(ranges []openapi.AppendedRange) (positions []openapi.RecordPosition) {
	for _, r := range ranges {
		for i := range int64(r.Count) {
			positions = append(positions, openapi.RecordPosition{Partition: r.Partition, Offset: r.FirstOffset + i})
		}
	}
	return positions
}
