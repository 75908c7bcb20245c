package replica

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// inheritedCommitWait is how long a read by key waits for a new leader to commit what it has inherited.
// The caller then tries again, and so notices if another broker has taken over.
const inheritedCommitWait = time.Second

// readKey returns a key's latest committed record. It fails unless the replica leads, and can confirm that
// it still did after the call began.
func (r *Replica) readKey(ctx context.Context, q peer.KeyQuery) (peer.KeyResult, error) {
	l := r.leadership()
	if l == nil {
		return peer.KeyResult{}, r.errNotLeader()
	}
	if q.AwaitChangeFrom != nil {
		return peer.KeyResult{}, r.awaitKeyChange(ctx, l, q)
	}
	if err := r.awaitInheritedCommit(ctx, l); err != nil {
		return peer.KeyResult{}, err
	}
	result, err := r.lookUpKey(l, q.Key)
	if err != nil {
		return peer.KeyResult{}, err
	}
	if !r.confirmLeadership(ctx, l) {
		return peer.KeyResult{}, r.errNotLeader()
	}
	if !result.Exists || q.Known.Matches(result.KeyState) {
		result.Batch = nil
	}
	return result, nil
}

// awaitInheritedCommit waits until leadership l has committed the records that it began with. An earlier
// leader may have acknowledged any of them.
func (r *Replica) awaitInheritedCommit(ctx context.Context, l *leadership) error {
	if done, err := r.commitResult(l, l.EpochStart()); done && err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, inheritedCommitWait)
	defer cancel()
	if r.awaitCommit(ctx, l, l.EpochStart()) != nil {
		return apierr.New(apierr.LeaderUnavailable, "the keys of %s cannot be read until its in-sync replicas answer its new leader", r.name())
	}
	return nil
}

// lookUpKey returns the latest record of a key that leadership l has committed.
func (r *Replica) lookUpKey(l *leadership, key []byte) (peer.KeyResult, error) {
	s, err := r.snapshotIfLeader()
	if err != nil {
		return peer.KeyResult{}, err
	}
	batch, err := r.log.ReadKey(key, s.End)
	switch {
	case r.leadership() != l:
		return peer.KeyResult{}, r.errNotLeader()
	case err != nil:
		return peer.KeyResult{}, r.readError(err, s.state)
	case batch == nil || batch.HasTombstones():
		return peer.KeyResult{}, nil
	}
	version := peer.KeyVersion{Epoch: batch.LeaderEpoch(), Offset: batch.BaseOffset()}
	return peer.KeyResult{KeyState: peer.KeyState{Exists: true, Version: version}, Batch: batch}, nil
}

// storeConditionOf returns the batch's condition in the store's form, or nil if there is nothing to check.
func storeConditionOf(b peer.PartitionBatch) *store.Condition {
	if b.Condition == nil || b.Condition.AllowsAll() {
		return nil
	}
	condition := &store.Condition{Holds: func(latest store.KeyVersion) bool {
		return b.Condition.Allows(peer.KeyState{Exists: latest.Exists, Version: peer.KeyVersion{Epoch: latest.Epoch, Offset: latest.Offset}})
	}}
	for record := range b.Batch.Records() {
		condition.Key = record.Key
	}
	return condition
}

// errForFailedCondition returns the answer to an append whose condition did not hold under leadership l.
// That is PreconditionFailed only once the record that it failed on is committed, and l is confirmed.
func (r *Replica) errForFailedCondition(ctx context.Context, l *leadership, failed *store.ConditionError) *apierr.Error {
	if err := r.awaitCommit(ctx, l, max(failed.DependsOn, l.EpochStart())); err != nil {
		return err
	}
	switch {
	case !r.confirmLeadership(ctx, l):
		return r.errNotLeader()
	case failed.Latest.Exists:
		return apierr.New(apierr.PreconditionFailed, "the key has a value that the request's condition does not allow; get the key for its current ETag")
	}
	return apierr.New(apierr.PreconditionFailed, "the key has no value, and the request's condition needs one")
}
