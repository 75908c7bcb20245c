package main_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var etcdLoginRun = flag.Duration("etcd-login-run", 0, "if set, 100 group members poll for this long, which is four lifetimes of etcd's tokens")

const etcdPassword = "etcd-password"

func TestBrokersLogInToEtcdOnlyWhenTheirTokenIsRefused(t *testing.T) {
	t.Parallel()
	brokers, members, lifetime, run, wait, bcryptCost := 2, 8, 2*time.Second, 4*time.Second, "500ms", "4"
	if *etcdLoginRun > 0 {
		brokers, members, lifetime, run, wait, bcryptCost = 3, 100, *etcdLoginRun/4, *etcdLoginRun, "5s", "10"
	}
	key := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(key, []byte("a key that signs this test's tokens"), 0o600))
	for kind, tokenFlag := range map[string]string{
		"simple": fmt.Sprint("--auth-token-ttl=", int(lifetime.Seconds())),
		"JWT":    fmt.Sprintf("--auth-token=jwt,sign-method=HS256,priv-key=%s,ttl=%s", key, lifetime),
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			e := startExternalEtcd(t, 1, tokenFlag, "--bcrypt-cost", bcryptCost)
			enableEtcdAuth(t, e.connect(0, "", ""), etcdPassword)
			c := e.startBrokers(brokers, "--etcd-user", "broker", "--etcd-password", etcdPassword, "--log-level", "debug")
			wantEveryBrokerToFollowEtcd(t, c, "orders")
			stopPolling := keepPolling(t, c, "orders-1", members, openapi.PollRequest{Wait: wait})

			logins := func() float64 {
				return sumOfSeries(t, e.urls[0], `grpc_server_started_total{grpc_method="Authenticate"`)
			}
			cpuSeconds := func() float64 { return sumOfSeries(t, e.urls[0], "process_cpu_seconds_total") }
			began, loginsBefore, cpuBefore := time.Now(), logins(), cpuSeconds()
			time.Sleep(run) // The tokens must have time to expire.
			got, cpu, took := int(logins()-loginsBefore), cpuSeconds()-cpuBefore, time.Since(began)
			t.Logf("in %v, etcd had %d logins and used %.1f%% of a core", took.Round(time.Second), got, 100*cpu/took.Seconds())
			// A simple token lasts while it is used, unless its broker is starved of CPU time. A JWT's
			// expiry is rounded down to a whole second.
			allowed := brokers
			if kind == "JWT" {
				allowed = brokers * (1 + int(took/(lifetime-time.Second)))
			}
			if got > allowed {
				t.Errorf("%d logins, want at most %d", got, allowed)
			}
			wantAWaitingPollToTakeOver(t, c.Broker(1), "orders-2")
			for _, b := range c.Brokers {
				if strings.Contains(b.Log(), "cannot follow") {
					t.Errorf("a watch of broker %d broke", b.ID)
				}
			}

			// A new user raises etcd's auth revision, which makes it refuse every older JWT.
			_, err := e.connect(0, "root", etcdPassword).UserAdd(t.Context(), "other", etcdPassword)
			must(t, err)
			wantEveryBrokerToFollowEtcd(t, c, "after-new-user")

			// A restart makes etcd forget simple tokens, and the brokers must open their watches again.
			stopPolling()
			e.members[0].Kill()
			must(t, e.members[0].Start())
			for _, url := range c.URLs() {
				_, err := connect(t, url).Groups(within(t, testTimeout), "orders-1")
				must(t, err)
			}
			must(t, c.AwaitInSync(within(t, testTimeout)))
			wantEveryBrokerToFollowEtcd(t, c, "after-restart")
		})
	}
}

// wantAWaitingPollToTakeOver checks that a broker can open a watch on a new group. Only that watch
// tells a waiting poll that the holder of the topic's one partition has left.
func wantAWaitingPollToTakeOver(t *testing.T, b *testbed.Broker, topic string) {
	t.Helper()
	ctx, api := within(t, testTimeout), connectWithoutRetries(t, b)
	_, err := api.ProduceValues(ctx, topic, []byte("1"), client.ValuesOptions{})
	must(t, err)
	_, err = api.Poll(ctx, topic, "late", openapi.PollRequest{Member: "a", Start: openapi.Earliest})
	must(t, err)
	outcome := make(chan error, 1)
	go func() {
		reply, err := api.Poll(ctx, topic, "late", openapi.PollRequest{Member: "b", Wait: "20s"})
		if err == nil && len(reply.Records) != 1 {
			err = fmt.Errorf("the waiting poll got %d records, want 1", len(reply.Records))
		}
		outcome <- err
	}()
	awaitMembers(t, api, topic, "late", 2)
	must(t, api.LeaveGroup(ctx, topic, "late", "a"))
	must(t, <-outcome)
}

func TestABrokerNamesWhatIsWrongWithItsEtcdUser(t *testing.T) {
	t.Parallel()
	e := startExternalEtcd(t, 1, "--bcrypt-cost", "4")
	enableEtcdAuth(t, e.connect(0, "", ""), etcdPassword)
	for flags, want := range map[string]string{
		"--etcd-password wrong": `etcd refuses the user "broker"`,
		"--etcd-password " + etcdPassword + " --etcd-prefix /other": `etcd does not let the user "broker" read below "/other/"`,
	} {
		output := outputOf(t, append([]string{"serve", "--listen", "127.0.0.1:0", "--data", t.TempDir(), "--etcd", e.urls[0], "--etcd-user", "broker"},
			strings.Fields(flags)...)...)
		if !strings.Contains(output, want) || strings.Contains(output, "waiting for etcd") {
			t.Errorf("%s: want %q without a wait, got\n%s", flags, want, output)
		}
	}
}
