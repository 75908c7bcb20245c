package main_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// externalEtcd is an etcd of one or more processes that a test starts with flags of its own.
type externalEtcd struct {
	t       *testing.T
	members []*testbed.Process
	urls    []string
}

// startExternalEtcd returns once every member serves reads.
func startExternalEtcd(t *testing.T, members int, flags ...string) *externalEtcd {
	t.Helper()
	e, binary, dir, ports := &externalEtcd{t: t}, etcdBinary(t), t.TempDir(), new(testbed.Cluster)
	t.Cleanup(func() { must(t, ports.Close()) })
	reserveURL := func() string {
		addr, err := ports.ReserveAddr()
		must(t, err)
		return "http://" + addr
	}
	var peers []string
	for i := range members {
		e.urls, peers = append(e.urls, reserveURL()), append(peers, fmt.Sprintf("m%d=%s", i, reserveURL()))
	}
	for i, url := range e.urls {
		name, peerURL, _ := strings.Cut(peers[i], "=")
		member := testbed.NewProcess(filepath.Join(dir, name+".log"), binary, append([]string{
			"--name", name, "--data-dir", filepath.Join(dir, name), "--log-level", "error",
			"--listen-client-urls", url, "--advertise-client-urls", url,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", strings.Join(peers, ","),
		}, flags...)...)
		must(t, member.Start())
		t.Cleanup(member.Kill)
		e.members = append(e.members, member)
	}
	for i := range members {
		_, err := e.connect(i, "", "").Get(within(t, testTimeout), "any")
		must(t, err)
	}
	return e
}

// connect returns a client of one member.
func (e *externalEtcd) connect(member int, user, password string) *clientv3.Client {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: e.urls[member : member+1], Username: user, Password: password, Logger: zap.NewNop()})
	must(e.t, err)
	e.t.Cleanup(func() { _ = etcd.Close() })
	return etcd
}

func (e *externalEtcd) startBrokers(brokers int, flags ...string) *testbed.Cluster {
	e.t.Helper()
	flags = append(flags, "--etcd", strings.Join(e.urls, ","), "--default-replicas", "1")
	c := startCluster(e.t, testbed.Options{Brokers: 1, Flags: flags})
	for range brokers - 1 {
		_, err := c.AddBroker()
		must(e.t, err)
	}
	must(e.t, c.AwaitInSync(within(e.t, testTimeout)))
	return c
}

// sumOfSeries adds up the series at a server's /metrics whose names and labels begin with prefix.
func sumOfSeries(t *testing.T, url, prefix string) (sum float64) {
	t.Helper()
	request, err := http.NewRequestWithContext(within(t, testTimeout), http.MethodGet, url+"/metrics", nil)
	must(t, err)
	reply, err := http.DefaultClient.Do(request)
	must(t, err)
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			must(t, err)
			sum += value
		}
	}
	return sum
}

// enableEtcdAuth turns authentication on, with the user "root" and a user "broker" who may access
// only the cluster's keys.
func enableEtcdAuth(t *testing.T, etcd *clientv3.Client, password string) {
	ctx := within(t, testTimeout)
	done := func(_ any, err error) { must(t, err) }
	done(etcd.RoleAdd(ctx, "root"))
	done(etcd.RoleAdd(ctx, "broker"))
	done(etcd.RoleGrantPermission(ctx, "broker", "/millrace/", clientv3.GetPrefixRangeEnd("/millrace/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	for _, user := range []string{"root", "broker"} {
		done(etcd.UserAdd(ctx, user, password))
		done(etcd.UserGrantRole(ctx, user, user))
	}
	done(etcd.AuthEnable(ctx))
}

// connectWithoutRetries returns a client that shows every 503 to its caller.
func connectWithoutRetries(t *testing.T, b *testbed.Broker) *client.Client {
	return connectWith(t, client.Config{URLs: []string{b.URL}, RetryFor: -1})
}

// wantEveryBrokerToFollowEtcd creates a topic through each broker, and waits until the others list it.
func wantEveryBrokerToFollowEtcd(t *testing.T, c *testbed.Cluster, name string) {
	t.Helper()
	ctx := within(t, testTimeout)
	for _, creator := range c.Brokers {
		topic := fmt.Sprint(name, "-", creator.ID)
		_, err := connectWithoutRetries(t, creator).CreateTopic(ctx, topic, openapi.TopicSettings{Partitions: new(1)})
		must(t, err)
		for _, b := range c.Brokers {
			api := connectWithoutRetries(t, b)
			must(t, testbed.PollUntilOK(ctx, func() error { _, err := api.Topic(ctx, topic); return err }))
		}
	}
}

// keepPolling has members of the group "idle" poll an empty topic, spread over the brokers, and
// returns once all have joined. They poll until stop is called or the test ends.
func keepPolling(t *testing.T, c *testbed.Cluster, topic string, members int, request openapi.PollRequest) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var polling sync.WaitGroup
	for i := range members {
		api, request := connect(t, c.Brokers[i%len(c.Brokers)].URL), request
		request.Member = fmt.Sprint("m", i)
		polling.Go(func() {
			for ctx.Err() == nil {
				reply, err := api.Poll(ctx, topic, "idle", request)
				if request.Ack = reply.Ack; err != nil && ctx.Err() == nil {
					t.Errorf("%s: %v", request.Member, err)
					return
				}
			}
		})
	}
	stop = func() { cancel(); polling.Wait() }
	t.Cleanup(stop)
	awaitMembers(t, connect(t, c.URLs()...), topic, "idle", members)
	return stop
}

func awaitMembers(t *testing.T, api *client.Client, topic, group string, want int) {
	t.Helper()
	ctx := within(t, testTimeout)
	must(t, testbed.PollUntilOK(ctx, func() error {
		g, err := api.Group(ctx, topic, group)
		if err == nil && len(g.Members) != want {
			return fmt.Errorf("the group has %d members, want %d", len(g.Members), want)
		}
		return err
	}))
}
