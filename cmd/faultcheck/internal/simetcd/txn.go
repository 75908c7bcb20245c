package simetcd

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// transact applies all of a transaction in one revision, or none of it. Every comparison, nested
// or not, sees the keys as they were before the transaction.
func (s *Server) transact(txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	succeeded := map[*pb.TxnRequest]bool{}
	if err := s.decide(txn, succeeded); err != nil {
		return nil, err
	}
	reply := s.store.execute(txn, succeeded)
	reply.Header = s.store.header()
	s.publish(s.store.commit())
	return reply, nil
}

func branchOf(txn *pb.TxnRequest, succeeded bool) []*pb.RequestOp {
	if succeeded {
		return txn.Success
	}
	return txn.Failure
}

// decide notes in succeeded which branches will run, and fails if one of their operations cannot.
func (s *Server) decide(txn *pb.TxnRequest, succeeded map[*pb.TxnRequest]bool) error {
	succeeded[txn] = !slices.ContainsFunc(txn.Compare, func(c *pb.Compare) bool { return !s.store.holds(c) })
	for _, op := range branchOf(txn, succeeded[txn]) {
		revision, leaseID := op.GetRequestRange().GetRevision(), op.GetRequestPut().GetLease()
		switch {
		case revision > s.store.revision:
			return rpctypes.ErrGRPCFutureRev
		case revision > 0 && revision < s.store.compacted:
			return rpctypes.ErrGRPCCompacted
		case leaseID != 0 && s.leases[leaseID] == nil:
			return rpctypes.ErrGRPCLeaseNotFound
		case op.GetRequestTxn() != nil:
			if err := s.decide(op.GetRequestTxn(), succeeded); err != nil {
				return err
			}
		}
	}
	return nil
}

// holds reports whether a comparison is true of every key in its range. If there is no such key,
// a comparison of values is false, and any other compares with 0.
func (s *store) holds(c *pb.Compare) bool {
	kvs := s.read(rangeOf(c), s.revision)
	if len(kvs) == 0 {
		return c.Target != pb.Compare_VALUE && holdsFor(c, &mvccpb.KeyValue{})
	}
	return !slices.ContainsFunc(kvs, func(kv *mvccpb.KeyValue) bool { return !holdsFor(c, kv) })
}

func holdsFor(c *pb.Compare, kv *mvccpb.KeyValue) bool {
	var order int
	switch c.Target {
	case pb.Compare_VALUE:
		order = bytes.Compare(kv.Value, c.GetValue())
	case pb.Compare_VERSION:
		order = cmp.Compare(kv.Version, c.GetVersion())
	case pb.Compare_CREATE:
		order = cmp.Compare(kv.CreateRevision, c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(kv.ModRevision, c.GetModRevision())
	case pb.Compare_LEASE:
		order = cmp.Compare(kv.Lease, c.GetLease())
	}
	switch c.Result {
	case pb.Compare_LESS:
		return order < 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_NOT_EQUAL:
		return order != 0
	default:
		return order == 0
	}
}

func (s *store) execute(txn *pb.TxnRequest, succeeded map[*pb.TxnRequest]bool) *pb.TxnResponse {
	reply := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: succeeded[txn]}
	for _, op := range branchOf(txn, reply.Succeeded) {
		result := &pb.ResponseOp{}
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			result.Response = &pb.ResponseOp_ResponseRange{ResponseRange: s.executeRange(op.RequestRange)}
		case *pb.RequestOp_RequestPut:
			result.Response = &pb.ResponseOp_ResponsePut{ResponsePut: s.executePut(op.RequestPut)}
		case *pb.RequestOp_RequestDeleteRange:
			result.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: s.executeDelete(op.RequestDeleteRange)}
		case *pb.RequestOp_RequestTxn:
			result.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: s.execute(op.RequestTxn, succeeded)}
		}
		reply.Responses = append(reply.Responses, result)
	}
	return reply
}

func (s *store) executePut(r *pb.PutRequest) *pb.PutResponse {
	previous := s.put(r.Key, r.Value, r.Lease)
	if !r.PrevKv {
		previous = nil
	}
	return &pb.PutResponse{Header: s.header(), PrevKv: previous}
}

func (s *store) executeDelete(r *pb.DeleteRangeRequest) *pb.DeleteRangeResponse {
	kvs := s.read(rangeOf(r), s.revision)
	for _, kv := range kvs {
		s.delete(kv)
	}
	reply := &pb.DeleteRangeResponse{Header: s.header(), Deleted: int64(len(kvs))}
	if r.PrevKv {
		reply.PrevKvs = kvs
	}
	return reply
}
