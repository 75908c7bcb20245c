package metastore

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// losingConn delivers requests to etcd, but drops etcd's replies while its address is the silent one.
type losingConn struct {
	net.Conn
	address string
	silent  *atomic.Value
}

func (c losingConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || c.silent.Load() != c.address {
			return n, err
		}
	}
}

// connectByTwoAddresses returns a client that takes direct's etcd for two members, and a function
// that makes the member in use stop answering.
func connectByTwoAddresses(t *testing.T, direct *Client) (_ *Client, silence func()) {
	var silent atomic.Value
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(direct.etcd.Endpoints()[0], "unix://"))
		return losingConn{conn, address, &silent}, err
	}
	c := must(Connect(Options{Endpoints: []string{"127.0.0.1:1", "127.0.0.1:2"}, Prefix: "/test", Dial: dial}))
	t.Cleanup(func() { _ = c.Close() })
	must(c.ReadView(t.Context()))
	return c, func() { silent.Store(c.etcd.route.Load().endpoint) }
}

func TestAWriteWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	ctx, direct := newClient(t)
	c, silence := connectByTwoAddresses(t, direct)
	silence()
	if _, err := c.write(ctx, nil, clientv3.OpPut("/test/once", "")); err == nil || errors.Is(err, ErrConflict) {
		t.Fatalf("got %v, want an unknown outcome", err)
	}
	if kvs := must(c.Txn(ctx, nil, clientv3.OpGet("/test/once"))).Responses[0].GetResponseRange().Kvs; len(kvs) != 1 || kvs[0].Version != 1 {
		t.Fatalf("want a key that was written once, got %v", kvs)
	}
}

func TestARenewalAndTheWatchMoveToAMemberThatAnswers(t *testing.T) {
	t.Parallel()
	ctx, direct := newClient(t)
	c, silence := connectByTwoAddresses(t, direct)
	lease, cache := must(c.GrantLease(ctx, time.Minute)), must(NewCache(ctx, c, discard))
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { cache.Run(ctx) })
	defer func() { cancel(); running.Wait() }()
	must(cache.AwaitRevision(ctx, create(ctx, direct, "before", 1).Revision))

	silence()
	missed := create(ctx, direct, "missed", 1)
	if err := c.RenewLease(ctx, lease); err != nil {
		t.Fatal(err)
	}
	// gRPC's keepalive would end the old watch only after 13 s.
	soon, cancelSoon := context.WithTimeout(ctx, 8*time.Second)
	defer cancelSoon()
	must(cache.AwaitRevision(soon, missed.Revision))
}

func TestAWriteThatReachedNoMemberGoesToAnother(t *testing.T) {
	t.Parallel()
	ctx, direct := newClient(t)
	absent := "unix://" + t.TempDir() + "/absent"
	c := must(Connect(Options{Endpoints: []string{absent}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}))
	defer func() { _ = c.Close() }()
	c.SetEndpoints(append(direct.etcd.Endpoints(), absent))
	must(c.write(ctx, nil, clientv3.OpPut("/test/key", "")))
}

func TestAGroupsWatchFromACompactedRevisionEnds(t *testing.T) {
	t.Parallel()
	ctx, c := newClient(t)
	must(c.etcd.Compact(ctx, create(ctx, c, "orders", 1).Revision))
	if err := c.AwaitMembershipChange(ctx, meta.GroupKey{TopicID: "t", Name: "g"}, 1); err == nil || !strings.Contains(err.Error(), "compaction") {
		t.Fatalf("got %v", err)
	}
}

func TestLoginsAreSharedAndSpaced(t *testing.T) {
	t.Parallel()
	ctx, direct := newClient(t)
	admin := direct.etcd.route.Load().client
	must(admin.RoleAdd(ctx, "root"))
	must(admin.UserAdd(ctx, "root", "password"))
	must(admin.UserGrantRole(ctx, "root", "root"))
	c := must(Connect(Options{Endpoints: direct.etcd.Endpoints(), User: "root", Password: "password"}))
	defer func() { _ = c.Close() }()

	// Authentication is turned on while the client runs. All the refused calls wait for one login.
	must(admin.AuthEnable(ctx))
	var calls sync.WaitGroup
	var tokens [20]*authToken
	for i := range tokens {
		calls.Go(func() {
			must(c.ReadView(ctx))
			tokens[i] = c.etcd.login.token.Load()
		})
	}
	calls.Wait()
	for _, token := range tokens {
		if token != tokens[0] || token.text == "" {
			t.Fatal("the calls did not share one login")
		}
	}

	// After a restore, the token holds a position that raft's log has not reached, and etcd waits for it.
	c.etcd.login.token.Store(&authToken{"token.1000000"})
	for _, err := c.ReadView(ctx); err != nil; _, err = c.ReadView(ctx) {
		if ctx.Err() != nil {
			t.Fatalf("the token from before a restore is kept: %v", err)
		}
	}

	must(c.etcd.route.Load().client.UserChangePassword(c.etcd.login.token.Load().addTo(ctx), "root", "changed"))
	var attempts [2]*loginAttempt
	for i := range attempts {
		if _, err := c.ReadView(ctx); err == nil || !strings.Contains(err.Error(), "check --etcd-user and --etcd-password") {
			t.Fatalf("got %v", err)
		}
		attempts[i] = c.etcd.startLogin(c.etcd.login.token.Load())
	}
	if attempts[0] != attempts[1] {
		t.Error("a refused password was tried again at once")
	}
}

func TestEtcdsLimitsAreNamed(t *testing.T) {
	t.Parallel()
	ctx, c := newClient(t)
	var gets []clientv3.Op
	for range maxTxnOps + 1 {
		gets = append(gets, clientv3.OpGet("key"))
	}
	for want, ops := range map[string][]clientv3.Op{"--max-txn-ops": gets, "--max-request-bytes": {clientv3.OpPut("key", strings.Repeat("x", 1600<<10))}} {
		if _, err := c.Txn(ctx, nil, ops...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOnlyAWriteThatEtcdCannotHaveAppliedIsRepeated(t *testing.T) {
	t.Parallel()
	c := must(Connect(Options{Endpoints: []string{"unix://" + t.TempDir() + "/absent"}}))
	defer func() { _ = c.Close() }()
	for first, wantAttempts := range map[error]int{
		rpctypes.ErrGRPCNoLeader: 2, rpctypes.ErrGRPCRequestTooManyRequests: 2, rpctypes.ErrGRPCNotSupportedForLearner: 2, rpctypes.ErrGRPCAuthOldRevision: 2,
		rpctypes.ErrGRPCTimeout: 1, rpctypes.ErrGRPCTimeoutDueToLeaderFail: 1, rpctypes.ErrGRPCLeaderChanged: 1, rpctypes.ErrGRPCStopped: 1, rpctypes.ErrGRPCCanceled: 1,
	} {
		attempts := 0
		_ = c.etcd.call(t.Context(), writePatience, func(context.Context, *route) (bool, error) {
			if attempts++; attempts == 1 {
				return false, first
			}
			return false, nil
		})
		if attempts != wantAttempts {
			t.Errorf("%v: %d attempts, want %d", first, attempts, wantAttempts)
		}
	}
}
