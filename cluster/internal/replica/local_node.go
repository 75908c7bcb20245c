package replica

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// maxBoundsWait is the longest that Bounds waits for records. It ends the wait of a
	// remote caller that has disappeared without closing its connection.
	maxBoundsWait = 30 * time.Second
	// confirmTimeout bounds each call that confirms a leadership or a registration.
	confirmTimeout = time.Second
)

// localNode implements peer.Node on this broker's own replicas.
type localNode struct {
	self     int
	replicas *replicaRegistry
	applied  *appliedRevision
	client   *metastore.Client
	recorder *restorecheck.Recorder
	cache    *metastore.Cache
	member   *member.Member
	remote   remoteFunc

	registrationCheck *registrationCheck
}

// node returns n itself for this broker's id, and a remote client for any other id.
func (n *localNode) node(id int) peer.Node {
	if id == n.self {
		return n
	}
	return n.remote(id)
}

// replica returns the partition's replica, or a retryable error if none is open on this broker.
func (n *localNode) replica(key meta.PartitionKey) (*Replica, error) {
	if r := n.replicas.get(key); r != nil {
		return r, nil
	}
	return nil, apierr.New(apierr.LeaderUnavailable, "broker %d has not opened partition %d", n.self, key.Index)
}

// Append implements peer.Node. Partitions are written in parallel.
func (n *localNode) Append(ctx context.Context, batches []peer.PartitionBatch) ([]peer.AppendResult, error) {
	results := make([]peer.AppendResult, len(batches))
	if len(batches) == 1 {
		results[0] = n.appendOne(ctx, batches[0])
	} else {
		n.appendMany(ctx, batches, results)
	}
	return results, nil
}

func (n *localNode) appendOne(ctx context.Context, b peer.PartitionBatch) peer.AppendResult {
	r, err := n.replica(b.Key)
	if err != nil {
		return peer.AppendResult{Err: apierr.From(err)}
	}
	return r.appendAndAwaitCommit(ctx, nil, b)
}

// Read implements peer.Node.
func (n *localNode) Read(ctx context.Context, q peer.ReadQuery, dst []byte) (peer.ReadResult, error) {
	r, err := n.replica(q.Key)
	if err != nil {
		return peer.ReadResult{}, err
	}
	arrived := time.Now()
	result, err := r.read(ctx, q, dst, n.stillLeads)
	n.confirmEnd(ctx, r, &result.Bounds, arrived)
	return result, err
}

// ReadKey implements peer.Node.
func (n *localNode) ReadKey(ctx context.Context, q peer.KeyQuery) (peer.KeyResult, error) {
	r, err := n.replica(q.Partition)
	if err != nil {
		return peer.KeyResult{}, err
	}
	return r.readKey(ctx, q)
}

// Compact implements peer.Node. A log that is not open yet is left out, like that of a broker that is down.
func (n *localNode) Compact(_ context.Context, keys []meta.PartitionKey) error {
	for _, key := range keys {
		if r := n.replicas.get(key); r != nil {
			r.log.Compact()
		}
	}
	return nil
}

// stillLeads reports whether the leader named in state is confirmed to lead in state's epoch.
// It asks etcd. If etcd does not answer, it asks every member of the in-sync set for its epoch,
// since a new leader would have to be one of them.
func (n *localNode) stillLeads(ctx context.Context, key meta.PartitionKey, state meta.Partition) bool {
	if n.member.Connected(time.Now()) {
		ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
		defer cancel()
		if current, err := n.client.Partition(ctx, key); err == nil {
			return current.Epoch == state.Epoch && current.Leader == state.Leader
		}
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	return !slices.ContainsFunc(state.ISR, func(id int) bool {
		reports, err := n.node(id).Report(ctx, []meta.PartitionKey{key})
		return err != nil || reports.Replicas[0].Epoch != state.Epoch
	})
}

// Bounds implements peer.Node.
func (n *localNode) Bounds(ctx context.Context, q peer.BoundsQuery) ([]peer.BoundsResult, error) {
	arrived, results := time.Now(), make([]peer.BoundsResult, len(q.Positions))
	if !n.fillBounds(q.Positions, results) && q.Await {
		n.awaitBounds(ctx, q.Positions, results)
	}
	for i, p := range q.Positions {
		if r := n.replicas.get(p.Key); r != nil && !q.Await {
			n.confirmEnd(ctx, r, &results[i].Bounds, arrived)
		} else {
			results[i].Bounds.EndKnown = false
		}
	}
	for i, offsets := range q.AppendTimesOf[:min(len(q.AppendTimesOf), len(results))] {
		if r := n.replicas.get(q.Positions[i].Key); r != nil && results[i].Bounds.EndKnown {
			results[i].AppendTimes = r.appendTimes(offsets, results[i].Bounds, arrived.Add(appendTimesBudget))
		}
	}
	return results, nil
}

// awaitBounds repeats fillBounds until a result is ready, for at most maxBoundsWait.
func (n *localNode) awaitBounds(ctx context.Context, positions []peer.PartitionOffset, results []peer.BoundsResult) {
	changed := newSignal()
	for _, p := range positions {
		if r := n.replicas.get(p.Key); r != nil {
			r.watch(changed)
			defer r.unwatch(changed)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, maxBoundsWait)
	defer cancel()
	for !n.fillBounds(positions, results) && ctx.Err() == nil {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// fillBounds stores the current result for each partition and offset in results. It reports whether
// any result is readable or is an error, either of which ends a caller's wait.
func (n *localNode) fillBounds(positions []peer.PartitionOffset, results []peer.BoundsResult) (ready bool) {
	for i, p := range positions {
		var current leaderSnapshot
		r, err := n.replica(p.Key)
		if err == nil {
			current, err = r.snapshotIfLeader()
		}
		results[i] = peer.BoundsResult{Bounds: current.Bounds, Readable: err == nil && current.readWouldAnswer(p.Offset), Err: apierr.From(err)}
		ready = ready || err != nil || results[i].Readable
	}
	return ready
}

// Sources implements peer.Node.
func (n *localNode) Sources(ctx context.Context, q peer.SourcesQuery) (page []peer.SourceMark, _ error) {
	for _, key := range q.Keys {
		r, err := n.replica(key)
		if err != nil {
			return nil, err
		}
		marks, err := r.committedMarks(ctx)
		if err != nil {
			return nil, err
		}
		page = peer.FirstMarks(append(page, marksAfter(q, key.Index, marks)...), q.Limit)
	}
	return page, nil
}

// Segments implements peer.Node.
func (n *localNode) Segments(_ context.Context, key meta.PartitionKey) ([]store.Segment, error) {
	r, err := n.replica(key)
	if err != nil {
		return nil, err
	}
	return r.log.Segments(), nil
}

// Report implements peer.Node.
func (n *localNode) Report(_ context.Context, keys []meta.PartitionKey) (peer.ReplicaReports, error) {
	reports := peer.ReplicaReports{Registration: n.member.Registration(), Replicas: make([]peer.ReplicaReport, len(keys))}
	reports.Live = map[int]meta.Registration{}
	for id, live := range n.cache.View().Live {
		reports.Live[id] = live.Registration
	}
	for i, key := range keys {
		if r := n.replicas.get(key); r != nil {
			reports.Replicas[i] = r.report()
		}
	}
	return reports, nil
}

// ReadForRepair implements peer.Node.
func (n *localNode) ReadForRepair(_ context.Context, q peer.RepairQuery) (peer.RepairBatches, error) {
	r, err := n.replica(q.Key)
	if err != nil {
		return peer.RepairBatches{}, err
	}
	return r.readForRepair(q)
}

// MarksForRepair implements peer.Node.
func (n *localNode) MarksForRepair(_ context.Context, q peer.RepairQuery) (peer.RepairMarks, error) {
	r, err := n.replica(q.Key)
	if err != nil {
		return peer.RepairMarks{}, err
	}
	return r.marksForRepair(q)
}

// Applied implements peer.Node.
func (n *localNode) Applied(ctx context.Context, revision int64) error {
	if !n.applied.await(ctx, revision) {
		return apierr.New(apierr.Timeout, "broker %d has not yet applied the change", n.self)
	}
	return n.recorder.RecordCurrentView(ctx)
}
