package embedded

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// Shortcut is an interceptor for a client of this server. It hands transactions
// straight to the server's own handler, with its limits and its quota, since the
// trip through the socket costs more than a group's commit does. Watches and
// leases need the server's interceptors, and go the ordinary way.
func (s *Server) Shortcut(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	txn, ok := request.(*etcdserverpb.TxnRequest)
	if !ok {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	s.closing.RLock()
	defer s.closing.RUnlock()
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
