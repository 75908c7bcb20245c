package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// The marks of sources travel in the batches, so two logs with the same batches agree on them, provided
// that they agreed at their starts. The marks as of a log's start are its base snapshot. A follower
// gets one with every Reset reply, an empty follower has its own checked, and a replica that has lost
// its own asks the others.

// isOnlyInSync reports whether no other in-sync replica could lead instead of this one. Only then may a
// leader go on with what is left after damage, such as some of the marks.
func (r *Replica) isOnlyInSync() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.state.ISR) <= 1
}

// committedMarks returns the partition's marks, sorted by source, once they are all committed. It fails
// if the replica does not lead.
func (r *Replica) committedMarks(ctx context.Context) ([]store.Mark, error) {
	l := r.leadership()
	if l == nil {
		return nil, r.errNotLeader()
	}
	marks, dependsOn, err := r.log.Marks(r.isOnlyInSync())
	switch {
	case err != nil:
		return nil, r.toAPIError(err)
	case r.leadership() != l: // The marks may have come from another leader's batches.
		return nil, r.errNotLeader()
	}
	if err := r.awaitCommit(ctx, l, dependsOn); err != nil {
		return nil, err
	}
	return marks, nil
}

// marksAfter returns the first of a partition's sorted marks that the query asks for.
func marksAfter(q peer.SourcesQuery, partition int, marks []store.Mark) (page []peer.SourceMark) {
	for _, m := range marks {
		if key := (peer.SourceKey{Source: m.Source, Partition: partition}); len(page) < q.Limit && key.Compare(q.After) > 0 {
			page = append(page, peer.SourceMark{SourceKey: key, Sequence: m.Sequence, Updated: m.Updated})
		}
	}
	return page
}

// compareBaseMarks finishes the comparison with a follower that has no batches. Its marks may have come
// from records that an accepted data loss has removed since, which no batch is left to show. If they
// differ from the leader's, the follower is reset where it stands, and so gets the leader's.
func compareBaseMarks(log *store.Log, f peer.Fetch) (peer.FetchReply, error) {
	if f.Matched {
		return peer.FetchReply{Status: peer.Match}, nil
	}
	marks, complete, err := log.ExportMarks(f.End)
	switch {
	case err != nil:
		return peer.FetchReply{}, err
	case complete && store.MarksDigest(marks) != f.MarksDigest:
		return peer.FetchReply{Status: peer.Reset, Offset: f.End}, nil
	}
	return peer.FetchReply{Status: peer.Match}, nil
}

// withMarksForReset completes a Reset reply from leadership l. It appends to dst the marks as of the
// reply's offset.
func (r *Replica) withMarksForReset(l *leadership, reply peer.FetchReply, dst []byte) (peer.FetchReply, []byte) {
	marks, complete, err := r.log.ExportMarks(reply.Offset)
	if err == nil && !complete {
		if !r.isOnlyInSync() {
			return peer.FetchReply{Status: peer.Refused}, dst
		}
		// Later marks serve as well, and a later snapshot may still hold those that are lost.
		marks, _, err = r.log.ExportMarks(r.log.State().Committed)
	}
	switch {
	case r.leadership() != l || errors.Is(err, store.ErrOutOfRange): // Retention may have just moved the start.
		return peer.FetchReply{Status: peer.Refused}, dst
	case err != nil:
		return peer.FetchReply{Status: peer.Refused, Cause: err.Error()}, dst
	}
	return reply, append(dst, marks...)
}

// repairMarks tries once to replace the log's lost base snapshot, with its own later marks if those are
// complete, and otherwise with another replica's. If every replica has lost them, the leader goes on with
// what it has, and the followers then take that.
func (r *Replica) repairMarks(ctx context.Context, state meta.Partition, node nodeFunc) error {
	log := r.log.State()
	own, complete, err := r.log.ExportMarks(log.Committed)
	if err != nil {
		return err
	}
	if complete {
		return r.log.RepairMarks(log.Committed, own)
	}
	ctx, cancel := context.WithTimeout(ctx, repairFetchTimeout)
	defer cancel()
	var failures error
	for _, id := range state.Replicas {
		if id == r.self {
			continue
		}
		other, err := node(id).MarksForRepair(ctx, r.repairQuery(state, log.Start))
		if !r.matchesLeaderInEpoch(state.Epoch) {
			return r.errNotLeader()
		}
		if err == nil && other.Complete {
			if err = r.log.RepairMarks(other.Offset, other.Snapshot); err == nil {
				return nil
			}
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("broker %d: %w", id, err))
		}
	}
	if failures != nil || state.Leader != r.self {
		return errors.Join(failures, store.ErrMarksLost)
	}
	r.logger.Error("no replica has all of the sources' marks, so records that a source sends again may be stored twice")
	return r.log.RepairMarks(log.Committed, own)
}

// marksForRepair returns the marks that another replica needs to replace its base snapshot. It fails
// unless this log matches the leader's in the query's epoch, both before and after the read.
func (r *Replica) marksForRepair(q peer.RepairQuery) (marks peer.RepairMarks, err error) {
	if !r.matchesLeaderInEpoch(q.Epoch) {
		return marks, r.errNotLeader()
	}
	marks.Offset = max(q.Offset, r.log.State().Start)
	marks.Snapshot, marks.Complete, err = r.log.ExportMarks(marks.Offset)
	switch {
	case err != nil:
		return marks, r.toAPIError(err)
	case !r.matchesLeaderInEpoch(q.Epoch):
		return marks, r.errNotLeader()
	}
	return marks, nil
}
