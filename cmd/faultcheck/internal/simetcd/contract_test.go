package simetcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster"
)

func startReal(t *testing.T) (endpoint string) {
	etcd := must(cluster.StartEtcd(t.Context(), t.TempDir(), "", slog.Default())) // If etcd exits, its log says why.
	t.Cleanup(func() { _ = etcd.Close() })
	return etcd.Endpoints()[0]
}

func startStandIn(t *testing.T) (*Server, string) {
	s, l := New(1), must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(s.Close)
	s.Serve(l)
	return s, "http://" + l.Addr().String()
}

// subject is an etcd under test, real or not.
type subject struct {
	*clientv3.Client
	// timeOutWrites makes every write time out until heal is called.
	timeOutWrites func() (heal func())
}

// realSubject times writes out by losing, in turn, the request and the reply.
func realSubject(t *testing.T) subject {
	failing, calls := false, 0
	lose := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if !failing {
			return invoke(ctx, method, request, reply, conn, options...)
		}
		if calls++; calls%2 == 0 {
			_ = invoke(context.WithoutCancel(ctx), method, request, reply, conn, options...)
		}
		return rpctypes.ErrGRPCTimeout
	}
	return subject{connect(t, startReal(t), grpc.WithChainUnaryInterceptor(lose)), func() func() {
		failing = true
		return func() { failing = false }
	}}
}

func standInSubject(t *testing.T) subject {
	s, endpoint := startStandIn(t)
	return subject{connect(t, endpoint), func() func() { return s.TimeOutWrites(1) }}
}

func TestContract(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) subject{"etcd": realSubject, "stand-in": standInSubject} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			for _, c := range contract {
				t.Run(c.name, func(t *testing.T) { c.test(within(t, time.Minute), t, s) })
			}
		})
	}
}

var contract = []struct {
	name string
	test func(context.Context, *testing.T, subject)
}{
	{"transactions", testTransactions},
	{"limits", testLimits},
	{"leases", testLeases},
	{"expiry", testExpiry},
	{"watches and compaction", testWatches},
	{"timeouts", testTimeouts},
}

func unchanged(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

func nested(ops ...clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, ops, nil) }

// describe lists the events of a watch's reply, with their revisions counted from base.
func describe(reply clientv3.WatchResponse, base int64) (text string) {
	for _, e := range reply.Events {
		text += fmt.Sprintf("%s %s +%d;", e.Type, e.Kv.Key, e.Kv.ModRevision-base)
	}
	return text
}

func testTransactions(ctx context.Context, t *testing.T, s subject) {
	first := must(s.Put(ctx, "t/a", "1")).Header.Revision
	// The nested comparison does not see the put that comes before it.
	ifAbsent := clientv3.OpTxn([]clientv3.Cmp{unchanged("t/b", 0)}, []clientv3.Op{clientv3.OpPut("t/a", "2")}, nil)
	reply := must(s.Txn(ctx).If(unchanged("t/a", first)).Then(clientv3.OpPut("t/b", "1"), ifAbsent).Commit())
	equal(t, reply.Header.Revision, first+1)
	a := must(s.Get(ctx, "t/a")).Kvs[0]
	equal(t, [3]int64{a.CreateRevision, a.ModRevision, a.Version}, [3]int64{first, first + 1, 2})
	equal(t, string(must(s.Get(ctx, "t/a", clientv3.WithRev(first))).Kvs[0].Value), "1")

	noneNewer := clientv3.Compare(clientv3.CreateRevision("t/"), "<", first+1).WithPrefix()
	reply = must(s.Txn(ctx).If(noneNewer).Then(clientv3.OpDelete("t/a")).Commit())
	equal(t, reply.Succeeded, false)
	equal(t, reply.Header.Revision, first+1)

	noLease := clientv3.OpPut("t/d", "", clientv3.WithLease(404))
	wantError(t, errorOf(s.Do(ctx, nested(clientv3.OpPut("t/c", ""), noLease))), rpctypes.ErrLeaseNotFound)
	equal(t, must(s.Get(ctx, "t/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count, 2)
}

func testLimits(ctx context.Context, t *testing.T, s subject) {
	puts := make([]clientv3.Op, 129)
	for i := range puts {
		puts[i] = clientv3.OpPut(fmt.Sprint("l/", i), "")
	}
	for _, c := range []struct {
		op   clientv3.Op
		want error
	}{
		{nested(puts[:128]...), nil},
		{nested(puts...), rpctypes.ErrTooManyOps},
		{nested(nested(puts[:127]...)), nil},
		{nested(nested(puts[:128]...)), rpctypes.ErrTooManyOps},
		{nested(puts[0], nested(puts[0])), rpctypes.ErrDuplicateKey},
		{nested(puts[0], clientv3.OpDelete("l/", clientv3.WithPrefix())), rpctypes.ErrDuplicateKey},
		{clientv3.OpPut("l", strings.Repeat("x", 1536<<10-30)), nil},
		{clientv3.OpPut("l", strings.Repeat("x", 1536<<10-20)), rpctypes.ErrRequestTooLarge},
		{clientv3.OpPut("", ""), rpctypes.ErrEmptyKey},
		{clientv3.OpGet("l", clientv3.WithRev(1<<40)), rpctypes.ErrFutureRev},
	} {
		wantError(t, errorOf(s.Do(ctx, c.op)), c.want)
	}
}

func testLeases(ctx context.Context, t *testing.T, s subject) {
	id := must(s.Grant(ctx, 600)).ID
	must(s.Put(ctx, "r/attached", "", clientv3.WithLease(id)))
	must(s.Put(ctx, "r/detached", "", clientv3.WithLease(id)))
	must(s.Put(ctx, "r/detached", ""))
	equal(t, must(s.KeepAliveOnce(ctx, id)).TTL, 600)
	left := must(s.TimeToLive(ctx, id, clientv3.WithAttachedKeys()))
	equal(t, fmt.Sprintf("%d %s", left.GrantedTTL, left.Keys), "600 [r/attached]")
	must(s.Revoke(ctx, id))
	equal(t, must(s.Get(ctx, "r/", clientv3.WithPrefix())).Count, 1)
	equal(t, must(s.TimeToLive(ctx, id)).TTL, -1)
	wantError(t, errorOf(s.KeepAliveOnce(ctx, id)), rpctypes.ErrLeaseNotFound)
	wantError(t, errorOf(s.Revoke(ctx, id)), rpctypes.ErrLeaseNotFound)
	wantError(t, errorOf(s.Grant(ctx, 1<<40)), rpctypes.ErrLeaseTTLTooLarge)
}

func testExpiry(ctx context.Context, t *testing.T, s subject) {
	if testing.Short() {
		t.Skip("waits for a lease to expire")
	}
	// The minimum follows the election timeout. It is 2 seconds by default, and 1 when embedded.
	shortest := must(s.Grant(ctx, 0)).TTL
	equal(t, shortest == 1 || shortest == 2, true)
	grantedAt := time.Now()
	onLease := clientv3.WithLease(must(s.Grant(ctx, 2)).ID)
	base := must(s.Txn(ctx).Then(clientv3.OpPut("e/b", "", onLease), clientv3.OpPut("e/a", "", onLease)).Commit()).Header.Revision
	equal(t, describe(<-s.Watch(ctx, "e/", clientv3.WithPrefix(), clientv3.WithRev(base+1)), base), "DELETE e/a +1;DELETE e/b +1;")
	equal(t, time.Since(grantedAt) >= 2*time.Second, true)
}

func testWatches(ctx context.Context, t *testing.T, s subject) {
	base := must(s.Put(ctx, "w/a", "")).Header.Revision
	from := func(revision int64) clientv3.WatchChan {
		return s.Watch(ctx, "w/", clientv3.WithPrefix(), clientv3.WithRev(revision))
	}
	live, future := from(0), from(base+2)
	must(s.Do(ctx, nested(clientv3.OpPut("w/b", ""), clientv3.OpPut("outside", ""), clientv3.OpDelete("w/a"))))
	equal(t, describe(<-live, base), "PUT w/b +1;DELETE w/a +1;")
	must(s.Put(ctx, "w/c", ""))
	equal(t, describe(<-future, base), "PUT w/c +2;")
	equal(t, describe(<-from(base), base), "PUT w/a +0;PUT w/b +1;DELETE w/a +1;PUT w/c +2;")

	must(s.Compact(ctx, base+1, clientv3.WithCompactPhysical()))
	equal(t, describe(<-from(base+1), base), "PUT w/b +1;DELETE w/a +1;PUT w/c +2;")
	tooOld := <-from(base)
	wantError(t, tooOld.Err(), rpctypes.ErrCompacted)
	equal(t, tooOld.CompactRevision, base+1)
	wantError(t, errorOf(s.Get(ctx, "w/a", clientv3.WithRev(base))), rpctypes.ErrCompacted)
	wantError(t, errorOf(s.Compact(ctx, base+1)), rpctypes.ErrCompacted)
	wantError(t, errorOf(s.Compact(ctx, base+100)), rpctypes.ErrFutureRev)
}

// testTimeouts repeats a write that times out, until it has seen one that happened and one that did
// not. Either way the write is whole, and repeating it with its comparison applies it only once.
func testTimeouts(ctx context.Context, t *testing.T, s subject) {
	for i, outcomes := 0, map[bool]bool{}; len(outcomes) < 2; i++ {
		key := fmt.Sprintf("o/%d/", i)
		create := func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return s.Txn(ctx).If(unchanged(key+"a", 0)).Then(clientv3.OpPut(key+"a", ""), clientv3.OpPut(key+"b", "")).Commit()
		}
		heal := s.timeOutWrites()
		if _, err := create(within(t, 100*time.Millisecond)); !errors.Is(err, rpctypes.ErrTimeout) {
			wantError(t, err, context.DeadlineExceeded)
		}
		heal()
		outcomes[must(create(ctx)).Succeeded] = true
		kvs := must(s.Get(ctx, key, clientv3.WithPrefix())).Kvs
		equal(t, [3]int64{kvs[0].Version, kvs[1].Version, kvs[0].ModRevision}, [3]int64{1, 1, kvs[1].ModRevision})
	}
}
