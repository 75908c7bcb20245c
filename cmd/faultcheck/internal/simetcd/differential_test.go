package simetcd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// generator makes requests about a few keys and leases, so that they often meet.
type generator struct {
	*rand.Rand
	revision int64
}

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }
func (g generator) key() []byte      { return []byte{'a' + byte(g.IntN(10))} }
func (g generator) recent() int64    { return max(g.revision+1-g.Int64N(12), 0) }

func (g generator) end() []byte {
	return [][]byte{nil, nil, g.key(), []byte(noEnd)}[g.IntN(4)]
}

func (g generator) compare() *pb.Compare {
	c := &pb.Compare{Key: g.key(), RangeEnd: g.end(), Result: pb.Compare_CompareResult(g.IntN(4)), Target: pb.Compare_CompareTarget(g.IntN(5))}
	switch c.Target {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: g.Int64N(3)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: g.recent()}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: g.recent()}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: g.key()}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: g.Int64N(3)}
	}
	return c
}

func (g generator) get() *pb.RangeRequest {
	return &pb.RangeRequest{
		Key: g.key(), RangeEnd: g.end(), Limit: g.Int64N(4), Revision: g.recent() * g.Int64N(2), KeysOnly: g.oneIn(3), CountOnly: g.oneIn(6),
		SortOrder: pb.RangeRequest_SortOrder(g.IntN(3)), SortTarget: pb.RangeRequest_SortTarget(g.IntN(5)),
	}
}

func (g generator) put() *pb.PutRequest {
	return &pb.PutRequest{Key: g.key(), Value: g.key(), Lease: g.Int64N(3) * g.Int64N(2), PrevKv: g.oneIn(2)}
}

func (g generator) delete() *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: g.key(), RangeEnd: g.end(), PrevKv: g.oneIn(2)}
}

func (g generator) txn(depth int) *pb.TxnRequest {
	txn := &pb.TxnRequest{Success: g.ops(depth), Failure: g.ops(depth)}
	for range g.IntN(3) {
		txn.Compare = append(txn.Compare, g.compare())
	}
	return txn
}

func (g generator) ops(depth int) (ops []*pb.RequestOp) {
	for range g.IntN(4) {
		op := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: g.put()}}
		switch {
		case depth > 0 && g.oneIn(4):
			op.Request = &pb.RequestOp_RequestTxn{RequestTxn: g.txn(depth - 1)}
		case g.oneIn(3):
			op.Request = &pb.RequestOp_RequestRange{RequestRange: g.get()}
		case g.oneIn(5):
			// etcd lets a transaction put a key after a delete with no end has removed it, and can
			// then exit once that revision is compacted. So these deletes always have an end.
			r := g.delete()
			if string(r.RangeEnd) == noEnd {
				r.RangeEnd = []byte("z")
			}
			op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}
		}
		ops = append(ops, op)
	}
	return ops
}

type reply interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// call returns a method, a request for it, and an empty reply.
func (g generator) call() (string, proto.Message, reply) {
	switch n := g.IntN(40); {
	case n < 8:
		return pb.KV_Range_FullMethodName, g.get(), &pb.RangeResponse{}
	case n < 16:
		return pb.KV_Put_FullMethodName, g.put(), &pb.PutResponse{}
	case n < 17:
		return pb.KV_DeleteRange_FullMethodName, g.delete(), &pb.DeleteRangeResponse{}
	case n < 18:
		return pb.KV_Compact_FullMethodName, &pb.CompactionRequest{Revision: max(g.recent(), 1)}, &pb.CompactionResponse{}
	case n < 21:
		return pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{ID: 1 + g.Int64N(2), TTL: 600}, &pb.LeaseGrantResponse{}
	case n < 22:
		return pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: 1 + g.Int64N(2)}, &pb.LeaseRevokeResponse{}
	default:
		return pb.KV_Txn_FullMethodName, g.txn(2), &pb.TxnResponse{}
	}
}

// observed is an etcd with a watch on all of its keys.
type observed struct {
	client  *clientv3.Client
	events  clientv3.WatchChan
	watched int64
}

// run makes a call, and describes its error, its reply and the events that it caused.
func (o *observed) run(ctx context.Context, method string, request proto.Message, r reply) string {
	if err := o.client.ActiveConnection().Invoke(ctx, method, request, r); err != nil {
		return status.Convert(err).String()
	}
	header := r.GetHeader()
	header.ClusterId, header.MemberId, header.RaftTerm = 0, 0, 0
	text := fmt.Sprint(r)
	for o.watched < header.Revision {
		batch, open := <-o.events
		if !open {
			return text + " and the watch ended"
		}
		for _, e := range batch.Events {
			text += fmt.Sprint("\n", e.Type, e.Kv, e.PrevKv)
			o.watched = e.Kv.ModRevision
		}
	}
	return text
}

func TestSameRepliesAsEtcd(t *testing.T) {
	t.Parallel()
	ctx := within(t, 2*time.Minute)
	observe := func(endpoint string) *observed {
		c := connect(t, endpoint)
		return &observed{c, c.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithPrevKV()), 1}
	}
	_, endpoint := startStandIn(t)
	etcd, standIn := observe(startReal(t)), observe(endpoint)
	g := generator{Rand: rand.New(rand.NewPCG(1, 0))}
	calls := 1500
	if testing.Short() {
		calls = 300
	}
	for i := range calls {
		method, request, empty := g.call()
		got := standIn.run(ctx, method, request, proto.CloneOf(empty))
		if want := etcd.run(ctx, method, request, empty); got != want {
			t.Fatalf("call %d, %s %v\nthe stand-in: %s\netcd: %s", i, method, request, got, want)
		}
		g.revision = etcd.watched
	}
}
