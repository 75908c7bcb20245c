package main_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi/client"
)

var (
	killRounds = flag.Int("kill-rounds", 5, "how often a broker under load is killed")
	etcdOutage = flag.Duration("etcd-outage", 5*time.Second, "how long etcd stays stopped")
)

// testTimeout is the deadline for a test's operations. It is far longer than any
// test should take.
const testTimeout = 2 * time.Minute

var (
	binDir         string
	millraceBinary = builtOnce(testbed.Millrace, "millrace")
	builtEtcd      = builtOnce(testbed.Etcd, "etcd")
)

// etcdBinary returns the path of an etcd server. Under -short it skips the test
// instead, because tests with a separate etcd process take seconds each.
func etcdBinary(t testing.TB) string {
	t.Helper()
	manual.SkipIfShort(t, "runs a separate etcd process")
	return builtEtcd(t)
}

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "millrace-bin"); err == nil {
		m.Run()
		err = os.RemoveAll(binDir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// builtOnce returns a function that returns the path of a program's binary. The
// program is compiled on the first call.
func builtOnce(program, name string) func(testing.TB) string {
	build := sync.OnceValue(func() error {
		return testbed.Build(context.Background(), program, filepath.Join(binDir, name))
	})
	return func(t testing.TB) string {
		t.Helper()
		must(t, build())
		return filepath.Join(binDir, name)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// within returns a context that ends after limit, or when the test ends.
func within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// startBrokers starts a cluster that is killed when the test ends. A single broker
// embeds etcd; several brokers use a separate etcd process.
func startBrokers(t testing.TB, brokers int) *testbed.Cluster {
	t.Helper()
	return startCluster(t, testbed.Options{Brokers: brokers})
}

// startCluster is startBrokers with further options.
func startCluster(t testing.TB, options testbed.Options) *testbed.Cluster {
	t.Helper()
	options.Millrace, options.Dir = cmp.Or(options.Millrace, millraceBinary(t)), cmp.Or(options.Dir, t.TempDir())
	if options.Brokers > 1 && !options.SharedEtcd {
		options.Etcd = etcdBinary(t)
	}
	c, err := testbed.Start(within(t, testTimeout), options)
	must(t, err)
	t.Cleanup(func() {
		must(t, c.Close())
		for _, b := range c.Brokers {
			if t.Failed() {
				t.Logf("broker %d:\n%s", b.ID, b.LogTail())
			}
		}
	})
	return c
}

// background starts the millrace binary with args, and kills the process when the
// test ends.
func background(t testing.TB, args ...string) *testbed.Process {
	t.Helper()
	p := testbed.NewProcess(filepath.Join(t.TempDir(), "output"), millraceBinary(t), args...)
	must(t, p.Start())
	t.Cleanup(p.Kill)
	return p
}

func connect(t testing.TB, urls ...string) *client.Client {
	t.Helper()
	return connectWith(t, client.Config{URLs: urls})
}

func connectWith(t testing.TB, config client.Config) *client.Client {
	t.Helper()
	api, err := client.New(config)
	must(t, err)
	return api
}
