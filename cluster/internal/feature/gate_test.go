package feature

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fixture is a Gate on a real etcd, which holds a cluster as the first release founded it.
type fixture struct {
	*testing.T
	*Gate
	ctx context.Context
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	logger := slog.New(slog.DiscardHandler)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	etcd := must(embedded.Start(ctx, t.TempDir(), "", 0, logger))
	client := must(metastore.Connect(metastore.Options{Endpoints: etcd.Endpoints(), Prefix: "/test"}))
	must(client.Txn(ctx, nil, metastore.Put("/test/cluster", meta.Cluster{Format: 1, ID: "c1", PeerSecret: "secret"})))
	cache := must(metastore.NewCache(ctx, client, logger))
	var running sync.WaitGroup
	running.Go(func() { cache.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
		if err := errors.Join(client.Close(), etcd.Close()); err != nil {
			t.Error(err)
		}
	})
	return fixture{t, NewGate(client, cache, logger), ctx}
}

// register makes a broker live. A level of 0 is left out of the record, as the first release does.
func (f fixture) register(id int, level Level) meta.Registration {
	live := meta.Live{Level: level, Registration: must(f.client.GrantLease(f.ctx, time.Minute))}
	must(f.client.Register(f.ctx, id, meta.Broker{}, meta.Broker{}, live))
	return live.Registration
}

func (f fixture) revoke(r meta.Registration) {
	if err := f.client.RevokeLease(f.ctx, r); err != nil {
		f.Fatal(err)
	}
}

// wantLevel checks both keys that hold the level, and that the cluster's identity is unchanged.
func (f fixture) wantLevel(want Level) {
	f.Helper()
	cluster, view := must(f.client.Cluster(f.ctx, false)), must(f.client.ReadView(f.ctx))
	if cluster != (meta.Cluster{Format: want, ID: "c1", PeerSecret: "secret"}) || view.Level != want {
		f.Fatalf("got the record %+v and a view at level %d, want level %d", cluster, view.Level, want)
	}
}

func TestRequireNamesTheBrokersThatAreOldOrDownAndRaisesOnceThereAreNone(t *testing.T) {
	f := newFixture(t)
	f.register(1, Level2)
	old := f.register(2, 0)
	f.revoke(f.register(3, Level2))

	err := f.RaiseIfBelow(f.ctx, Level2, "a queue")
	want := "a queue needs feature level 2 on every broker, but broker 2 supports only level 1 and broker 3 is down;"
	if !apierr.Is(err, apierr.UpgradeNeeded) || !strings.HasPrefix(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
	f.revoke(old)
	f.register(2, Level2)
	f.register(3, Level2)
	f.wantLevel(meta.Level1)

	var calls errgroup.Group
	for range 8 {
		calls.Go(func() error {
			if err := f.RaiseIfBelow(f.ctx, Level2, "a queue"); err != nil || f.cache.View().Level == Level2 {
				return err
			}
			return errors.New("the call returned before the view showed the level")
		})
	}
	if err := calls.Wait(); err != nil {
		t.Fatal(err)
	}
	f.wantLevel(Level2)
}

func TestRequireNeedsNeitherEtcdNorEveryBrokerOnceTheLevelIsRaised(t *testing.T) {
	f := newFixture(t)
	registration := f.register(1, Level2)
	if err := f.RaiseIfBelow(f.ctx, Level2, "a queue"); err != nil {
		t.Fatal(err)
	}
	f.revoke(registration)
	must(f.cache.Await(f.ctx, func(v *meta.View) bool { return len(v.Live) == 0 }))
	if err := NewGate(nil, f.cache, nil).RaiseIfBelow(f.ctx, Level2, "a queue"); err != nil {
		t.Fatal(err)
	}
}

func TestTheLevelIsNotRaisedFromAnOutdatedView(t *testing.T) {
	for name, change := range map[string]func(fixture, meta.Registration){
		"a broker stops":          func(f fixture, r meta.Registration) { f.revoke(r) },
		"a broker is downgraded":  func(f fixture, r meta.Registration) { f.revoke(r); f.register(1, 0) },
		"an old broker joins":     func(f fixture, _ meta.Registration) { f.register(2, 0) },
		"a broker joins and ends": func(f fixture, _ meta.Registration) { f.revoke(f.register(2, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			registration := f.register(1, Level2)
			view := must(f.client.ReadView(f.ctx))
			change(f, registration)
			if _, err := f.client.RaiseLevel(f.ctx, view, Level2); !errors.Is(err, metastore.ErrConflict) {
				t.Errorf("got %v, want a conflict", err)
			}
			if err := f.RaiseIfBelow(f.ctx, Level2, "a queue"); !apierr.Is(err, apierr.UpgradeNeeded) {
				t.Errorf("got %v, want %s", err, apierr.UpgradeNeeded)
			}
			f.wantLevel(meta.Level1)
		})
	}
}

func TestTheLevelOfTheLargestSupportedClusterCanBeRaised(t *testing.T) {
	f := newFixture(t)
	for id := 1; id <= 125; id++ {
		f.register(id, Level2)
	}
	if err := f.RaiseIfBelow(f.ctx, Level2, "a queue"); err != nil {
		t.Fatal(err)
	}
	f.wantLevel(Level2)
}

func TestAnOldBrokerThatRegistersAfterTheRaiseIsNotAvailable(t *testing.T) {
	f := newFixture(t)
	f.register(1, Level2)
	if err := f.RaiseIfBelow(f.ctx, Level2, "a queue"); err != nil {
		t.Fatal(err)
	}
	f.register(2, 0)
	if live := must(f.cache.Sync(f.ctx)).Live; !live[1].Available() || live[2].Available() {
		t.Errorf("got %+v, want only broker 1 to be available", live)
	}
}

func TestThisReleaseRefusesAClusterAtALaterLevel(t *testing.T) {
	f := newFixture(t)
	must(f.client.RaiseLevel(f.ctx, f.cache.View(), meta.SupportedLevel+1))
	_, onOpen := f.client.Cluster(f.ctx, true)
	_, onList := f.client.ReadView(f.ctx)
	_, onRegister := f.client.Register(f.ctx, 1, meta.Broker{}, meta.Broker{}, meta.Live{Level: meta.SupportedLevel})
	for step, err := range map[string]error{"opening": onOpen, "listing": onList, "registering": onRegister} {
		if err == nil || !strings.Contains(err.Error(), "the cluster is at feature level 3, and this version of Millrace supports levels up to 2") {
			t.Errorf("%s: got %v, want a refusal that names both levels", step, err)
		}
	}
}
