package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// awaitRound ends a wait whose caller may have vanished without a trace.
	awaitRound     = 30 * time.Second
	confirmTimeout = time.Second
)

func (s *Set) held(key meta.PartitionKey) (*Replica, error) {
	if r := s.replica(key); r != nil {
		return r, nil
	}
	return nil, apierr.New(apierr.LeaderUnavailable, "broker %d has not opened partition %d", s.ID, key.Index)
}

// Append implements peer.Node. Partitions are written in parallel.
func (s *Set) Append(ctx context.Context, shares []peer.PartitionBatch) ([]peer.AppendResult, error) {
	results := make([]peer.AppendResult, len(shares))
	if len(shares) == 1 {
		results[0] = s.appendShare(ctx, shares[0])
		return results, nil
	}
	var appends sync.WaitGroup
	for i, share := range shares {
		appends.Go(func() { results[i] = s.appendShare(ctx, share) })
	}
	appends.Wait()
	return results, nil
}

func (s *Set) appendShare(ctx context.Context, share peer.PartitionBatch) peer.AppendResult {
	r, err := s.held(share.Key)
	if err != nil {
		return peer.AppendResult{Err: apierr.From(err)}
	}
	return r.append(ctx, share.Batch, share.ExpectedOffset)
}

// Read implements peer.Node.
func (s *Set) Read(ctx context.Context, q peer.ReadQuery, dst []byte) (peer.Chunk, error) {
	r, err := s.held(q.Key)
	if err != nil {
		return peer.Chunk{}, err
	}
	return r.read(ctx, q, dst, s.stillLeads)
}

// stillLeads asks etcd or, failing that, every other in-sync member, one of
// which any successor would have to be.
func (s *Set) stillLeads(ctx context.Context, key meta.PartitionKey, state meta.Partition) bool {
	if s.Member.Connected(time.Now()) {
		ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
		defer cancel()
		if current, err := s.Client.Partition(ctx, key); err == nil {
			return current.Epoch == state.Epoch && current.Leader == state.Leader
		}
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	return !slices.ContainsFunc(state.ISR, func(id int) bool {
		reports, err := s.Node(id).Report(ctx, []meta.PartitionKey{key})
		return err != nil || reports.Replicas[0].Epoch != state.Epoch
	})
}

// Bounds implements peer.Node.
func (s *Set) Bounds(ctx context.Context, q peer.BoundsQuery) ([]peer.BoundsResult, error) {
	results := make([]peer.BoundsResult, len(q.Positions))
	if s.measure(q.Positions, results) || !q.Await {
		return results, nil
	}
	changed := newSignal()
	for _, p := range q.Positions {
		if r := s.replica(p.Key); r != nil {
			r.watch(changed)
			defer r.unwatch(changed)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, awaitRound)
	defer cancel()
	for !s.measure(q.Positions, results) && ctx.Err() == nil {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return results, nil
}

// measure fills in results, and reports whether any would end a wait.
func (s *Set) measure(positions []peer.Position, results []peer.BoundsResult) (news bool) {
	for i, p := range positions {
		var now snapshot
		r, err := s.held(p.Key)
		if err == nil {
			now, err = r.snapshot()
		}
		results[i] = peer.BoundsResult{Bounds: now.Bounds, Readable: err == nil && now.readable(p.Offset), Err: apierr.From(err)}
		news = news || err != nil || results[i].Readable
	}
	return news
}

// Segments implements peer.Node.
func (s *Set) Segments(_ context.Context, key meta.PartitionKey) ([]store.Segment, error) {
	r, err := s.held(key)
	if err != nil {
		return nil, err
	}
	return r.log.Segments(), nil
}

// Report implements peer.Node.
func (s *Set) Report(_ context.Context, keys []meta.PartitionKey) (peer.Reports, error) {
	reports := peer.Reports{Registration: s.Member.Registration(), Replicas: make([]peer.Report, len(keys))}
	for i, key := range keys {
		if r := s.replica(key); r != nil {
			reports.Replicas[i] = r.report()
		}
	}
	return reports, nil
}

// Copy implements peer.Node.
func (s *Set) Copy(_ context.Context, q peer.CopyQuery) ([]byte, error) {
	r, err := s.held(q.Key)
	if err != nil {
		return nil, err
	}
	return r.lend(q)
}
