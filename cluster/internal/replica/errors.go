package replica

import (
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// name describes the partition for error messages.
func (r *Replica) name() string {
	if meta.UserTopicID(r.id.TopicID) != r.id.TopicID {
		return "the queue's log"
	}
	return fmt.Sprintf("partition %d of topic %q", r.id.Partition, r.id.Topic)
}

func (r *Replica) errNotLeader() *apierr.Error {
	return apierr.New(apierr.LeaderUnavailable, "%s is changing leaders", r.name())
}

func (r *Replica) errNotWritable() *apierr.Error {
	return apierr.New(apierr.NotEnoughReplicas, "%s takes no writes until min_in_sync replicas are in sync and answering", r.name())
}

func (r *Replica) errOutOfRange(offset, start, end int64) *apierr.Error {
	err := apierr.New(apierr.OffsetOutOfRange, "offset %d is outside %s, which has start_offset %d and end_offset %d", offset, r.name(), start, end)
	err.Range = &apierr.Range{Start: start, End: end}
	return err
}

// toAPIError converts an error from the log to the API error that a client should see.
func (r *Replica) toAPIError(err error) *apierr.Error {
	if conflict, ok := errors.AsType[*store.OffsetConflictError](err); ok {
		return apierr.New(apierr.OffsetConflict, "expected_offset does not hold: the next offset of %s is %d", r.name(), conflict.Next)
	}
	if corrupt, ok := errors.AsType[*store.CorruptError](err); ok {
		apiErr := apierr.New(apierr.CorruptRecord, "offsets %d to %d of %s are damaged on disk; reading can go on at %d", corrupt.From, corrupt.To-1, r.name(), corrupt.To)
		apiErr.Range = &apierr.Range{Start: corrupt.From, End: corrupt.To}
		return apiErr
	}
	switch {
	case errors.Is(err, store.ErrKeyMismatch):
		return apierr.New(apierr.IdempotencyMismatch, "this Idempotency-Key was used for other records in %s", r.name())
	case errors.Is(err, store.ErrTooManySources):
		return apierr.New(apierr.Conflict, "%s keeps at most %d sources, and has no room for this request's new ones; "+
			"delete the sources that are no longer used", r.name(), store.MaxSources)
	case errors.Is(err, store.ErrFull):
		return apierr.New(apierr.StorageFull, "broker %d has no room for %s; writes resume when there is", r.self, r.name())
	case errors.Is(err, store.ErrClosed), errors.Is(err, store.ErrNotCompacted), errors.Is(err, store.ErrMarksLost): // The leader is stopping, or is damaged and steps down.
		return r.errNotLeader()
	case errors.Is(err, store.ErrFailed), errors.Is(err, store.ErrUncertain):
		return apierr.New(apierr.LeaderUnavailable, "broker %d cannot write %s just now: %v", r.self, r.name(), err)
	}
	return apierr.From(err)
}
