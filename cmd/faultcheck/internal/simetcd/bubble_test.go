package simetcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/simnet"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T, endpoint string, options ...grpc.DialOption) *clientv3.Client {
	c := must(clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, DialOptions: options, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
	}))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// bubble is a client on the host "client" and the stand-in on the host "etcd".
type bubble struct {
	*clientv3.Client
	network *simnet.Network
	host    *simnet.Host
	server  *Server
}

func inBubble(t *testing.T, seed uint64, test func(t *testing.T, b bubble)) {
	synctest.Test(t, func(t *testing.T) {
		b := bubble{network: simnet.New(seed), server: New(seed)}
		t.Cleanup(b.network.Close)
		t.Cleanup(b.server.Close)
		b.host = b.network.Host("etcd")
		b.server.Serve(must(b.host.Listen(2379)))
		client := b.network.Host("client")
		b.Client = connect(t, "http://etcd:2379", grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return client.Dial(ctx, "tcp", address)
		}))
		test(t, b)
	})
}

func TestClientSurvivesCutsAndRestarts(t *testing.T) {
	for seed := range uint64(20) {
		inBubble(t, seed, func(t *testing.T, b bubble) {
			events := b.Watch(t.Context(), "k", clientv3.WithRev(1))
			wantEvent := func(value string) {
				t.Helper()
				equal(t, string((<-events).Events[0].Kv.Value), value)
			}
			roundTrip := func(value string) {
				t.Helper()
				must(b.Get(t.Context(), "k")) // The client retries a read until it has reconnected.
				must(b.Put(t.Context(), "k", value))
				wantEvent(value)
			}
			roundTrip("first")

			heal := b.network.Cut("client", "etcd")
			wantError(t, errorOf(b.Put(within(t, time.Second), "k", "during the cut")), context.DeadlineExceeded)
			time.Sleep(time.Minute)
			equal(t, string(b.server.Get("k")["k"]), "first")
			b.server.DropConnections()
			heal()
			roundTrip("after the cut")

			b.server.DropConnections()
			roundTrip("after a restart")

			b.host.PowerOff()
			time.Sleep(time.Minute)
			b.server.Serve(must(b.network.Host("etcd").Listen(2379)))
			roundTrip("after a power loss")
			b.network.Cut("etcd", "client") // The bubble must also end cleanly during a fault.
		})
	}
}

func TestLoseQuorum(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, b bubble) {
		ctx, strict := t.Context(), clientv3.WithRequireLeader(t.Context())
		must(b.Put(ctx, "k", "v", clientv3.WithLease(must(b.Grant(ctx, 5)).ID)))
		strictEvents, events := b.Watch(strict, "k"), b.Watch(ctx, "k")
		heal := b.server.LoseQuorum()
		cancelled := <-strictEvents
		wantError(t, cancelled.Err(), rpctypes.ErrNoLeader)
		wantError(t, errorOf(b.Put(strict, "other", "v")), rpctypes.ErrNoLeader)
		wantError(t, errorOf(b.Put(ctx, "other", "v")), rpctypes.ErrTimeout)
		wantError(t, errorOf(b.Get(within(t, time.Second), "k")), context.DeadlineExceeded)
		equal(t, must(b.Get(ctx, "k", clientv3.WithSerializable())).Count, 1)

		time.AfterFunc(time.Second, heal)
		must(b.Put(ctx, "other", "v"))
		healedAt := time.Now()
		equal(t, (<-events).Events[0].Type, clientv3.EventTypeDelete)
		equal(t, time.Since(healedAt).Round(time.Second), 5*time.Second)
	})
}

func TestTimeOutWrites(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, b bubble) {
		heal := b.server.TimeOutWrites(1)
		var seen Counts
		for i := range 30 {
			key := fmt.Sprintf("%02d", i)
			if _, err := b.Put(within(t, 3*time.Second), key, "v"); !errors.Is(err, rpctypes.ErrTimeout) {
				wantError(t, err, context.DeadlineExceeded)
			}
			atOnce := len(b.server.Get(key))
			time.Sleep(maxLateness + time.Second)
			later := len(b.server.Get(key))
			seen = Counts{seen.AtOnce + atOnce, seen.Late + later - atOnce, seen.Never + 1 - later}
		}
		equal(t, b.server.Counts(), seen)
		equal(t, min(seen.AtOnce, seen.Late, seen.Never) > 0, true)
		heal()
		must(b.Put(t.Context(), "k", "v"))
	})
}

func TestLateWriteComparesWhenItIsApplied(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, b bubble) {
		for b.server.Counts().Late == 0 {
			revision := must(b.Put(t.Context(), "k", "old")).Header.Revision
			heal := b.server.TimeOutWrites(1)
			unchanged := clientv3.Compare(clientv3.ModRevision("k"), "=", revision)
			wantError(t, errorOf(b.Txn(t.Context()).If(unchanged).Then(clientv3.OpPut("k", "late")).Commit()), rpctypes.ErrTimeout)
			heal()
			must(b.Put(t.Context(), "k", "new"))
			time.Sleep(maxLateness)
			equal(t, string(b.server.Get("k")["k"]), "new")
		}
	})
}

func TestDelayedWatchesStayInOrder(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, b bubble) {
		b.server.DelayWatches(time.Minute)
		events, start := b.Watch(t.Context(), "k"), time.Now()
		for range 10 {
			must(b.Put(t.Context(), "k", "v"))
		}
		for i := range int64(10) {
			equal(t, (<-events).Events[0].Kv.Version, i+1)
		}
		equal(t, time.Since(start) > time.Second, true)
	})
}

func TestExpireLeasesAndCompact(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, b bubble) {
		id := must(b.Grant(t.Context(), 60)).ID
		revision := must(b.Put(t.Context(), "k", "v", clientv3.WithLease(id))).Header.Revision
		b.server.ExpireLeases()
		b.server.Compact()
		equal(t, len(b.server.Get("")), 0)
		wantError(t, errorOf(b.KeepAliveOnce(t.Context(), id)), rpctypes.ErrLeaseNotFound)
		wantError(t, errorOf(b.Get(t.Context(), "k", clientv3.WithRev(revision))), rpctypes.ErrCompacted)
	})
}

func TestRefusesWhatIsNotImplemented(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, b bubble) {
		reply := <-b.Watch(t.Context(), "k", clientv3.WithFilterPut())
		for _, err := range []error{
			reply.Err(),
			errorOf(b.Get(t.Context(), "k", clientv3.WithMinModRev(1))),
			errorOf(b.Put(t.Context(), "k", "", clientv3.WithIgnoreValue())),
			errorOf(b.MemberList(t.Context())),
		} {
			if !strings.Contains(fmt.Sprint(err), "Unimplemented") {
				t.Errorf("got the error %v, want a refusal", err)
			}
		}
	})
}
