package embedded

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// InterceptTransactions is a gRPC interceptor for a client of this server in the same process. It
// passes transactions directly to the server's handler, which still enforces its limits and its
// quota. This saves the round trip through the socket, which costs more than a group's commit
// itself. All other calls use the socket, because watches and leases need the server's own
// interceptors.
func (s *Server) InterceptTransactions(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	txn, ok := request.(*etcdserverpb.TxnRequest)
	if !ok {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	s.kvMu.RLock()
	defer s.kvMu.RUnlock()
	if s.kv == nil {
		return rpctypes.ErrGRPCStopped
	}
	got, err := s.kv.Txn(ctx, txn)
	if err == nil {
		out := reply.(*etcdserverpb.TxnResponse)
		out.Header, out.Succeeded, out.Responses = got.Header, got.Succeeded, got.Responses
	}
	return err
}
