package simetcd

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

// kvService runs a single read, put or delete as a transaction of one operation.
type kvService struct {
	pb.UnimplementedKVServer
	*Server
}

func (s kvService) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	reply, err := s.single(ctx, r, &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}})
	return reply.GetResponseRange(), err
}

func (s kvService) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	reply, err := s.single(ctx, r, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}})
	return reply.GetResponsePut(), err
}

func (s kvService) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	reply, err := s.single(ctx, r, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}})
	return reply.GetResponseDeleteRange(), err
}

func (s kvService) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	return s.run(ctx, r, r)
}

func (s kvService) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return write(ctx, s.Server, r, func() (*pb.CompactionResponse, error) {
		switch {
		case r.Revision <= s.store.compacted:
			return nil, rpctypes.ErrGRPCCompacted
		case r.Revision > s.store.revision:
			return nil, rpctypes.ErrGRPCFutureRev
		}
		s.store.compact(r.Revision)
		return &pb.CompactionResponse{Header: s.store.header()}, nil
	})
}

func (s kvService) single(ctx context.Context, request proto.Message, op *pb.RequestOp) (*pb.ResponseOp, error) {
	reply, err := s.run(ctx, request, &pb.TxnRequest{Success: []*pb.RequestOp{op}})
	if err != nil {
		return nil, err
	}
	return reply.Responses[0], nil
}

// run checks and runs txn, which stands for the client's request.
func (s kvService) run(ctx context.Context, request proto.Message, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	if err := checkTxn(txn, maxTxnOps); err != nil {
		return nil, err
	}
	for _, branch := range [][]*pb.RequestOp{txn.Success, txn.Failure} {
		if _, err := collectWrites(branch); err != nil {
			return nil, err
		}
	}
	apply := func() (*pb.TxnResponse, error) { return s.transact(txn) }
	serializable := true
	for _, op := range slices.Concat(txn.Success, txn.Failure) {
		// etcd treats a nested transaction as a write, even if it only reads.
		if op.GetRequestRange() == nil {
			return write(ctx, s.Server, request, apply)
		}
		serializable = serializable && op.GetRequestRange().Serializable
	}
	return read(ctx, s.Server, serializable, apply)
}
