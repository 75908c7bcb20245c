package simetcd

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func (s *store) executeRange(r *pb.RangeRequest) *pb.RangeResponse {
	revision := r.Revision
	if revision <= 0 {
		revision = s.revision
	}
	kvs := s.read(rangeOf(r), revision)
	reply := &pb.RangeResponse{Header: s.header(), Count: int64(len(kvs))}
	if r.CountOnly {
		return reply
	}
	reply.More = r.Limit > 0 && reply.Count > r.Limit
	if reply.More && r.SortOrder == pb.RangeRequest_NONE {
		// Unless an order is given, etcd reads one key past the limit and sorts only what it read.
		kvs = kvs[:r.Limit+1]
	}
	slices.SortStableFunc(kvs, func(a, b *mvccpb.KeyValue) int {
		if r.SortOrder == pb.RangeRequest_DESCEND {
			a, b = b, a
		}
		return compareBy(r.SortTarget, a, b)
	})
	if reply.More {
		kvs = kvs[:r.Limit]
	}
	if r.KeysOnly {
		for i, kv := range kvs {
			kvs[i] = &mvccpb.KeyValue{Key: kv.Key, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: kv.Version}
			// etcd answers from its index, which has no leases, unless it needs the values to sort.
			if r.SortTarget == pb.RangeRequest_VALUE {
				kvs[i].Lease = kv.Lease
			}
		}
	}
	reply.Kvs = kvs
	return reply
}

func compareBy(target pb.RangeRequest_SortTarget, a, b *mvccpb.KeyValue) int {
	switch target {
	case pb.RangeRequest_VERSION:
		return cmp.Compare(a.Version, b.Version)
	case pb.RangeRequest_CREATE:
		return cmp.Compare(a.CreateRevision, b.CreateRevision)
	case pb.RangeRequest_MOD:
		return cmp.Compare(a.ModRevision, b.ModRevision)
	case pb.RangeRequest_VALUE:
		return bytes.Compare(a.Value, b.Value)
	default:
		return bytes.Compare(a.Key, b.Key)
	}
}
