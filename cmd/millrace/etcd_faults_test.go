//go:build unix

package main_test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

// leasesByKey returns the lease of each broker and group member.
func leasesByKey(t *testing.T, etcd *clientv3.Client) map[string]int64 {
	t.Helper()
	reply, err := etcd.Get(within(t, testTimeout), "/millrace/", clientv3.WithPrefix())
	must(t, err)
	leases := map[string]int64{}
	for _, kv := range reply.Kvs {
		if key := string(kv.Key); strings.Contains(key, "/live/") {
			leases[key] = kv.Lease
		}
	}
	return leases
}

// Each member hangs in turn, so one of them is etcd's leader, and one is the member that a broker uses.
func TestNoLeaseIsLostWhileOneOfThreeEtcdMembersHangs(t *testing.T) {
	t.Parallel()
	const leaseTTL = 3 * time.Second
	ctx, e := within(t, testTimeout), startExternalEtcd(t, 3)
	c := e.startBrokers(2, "--lease-ttl", leaseTTL.String())
	wantEveryBrokerToFollowEtcd(t, c, "orders")
	keepPolling(t, c, "orders-1", 2, openapi.PollRequest{Wait: "50s", SessionTimeout: leaseTTL.String()})
	before := leasesByKey(t, e.connect(0, "", ""))
	if len(before) != 4 {
		t.Fatalf("want the leases of two brokers and two group members, got %v", before)
	}

	for i, member := range e.members {
		leads := sumOfSeries(t, e.urls[i], "etcd_server_is_leader") == 1
		must(t, member.Signal(syscall.SIGSTOP))
		began := time.Now()
		for _, b := range c.Brokers {
			_, err := connect(t, b.URL).Groups(ctx, "orders-1")
			must(t, err)
		}
		t.Logf("member %d hangs (leader: %v); both brokers had read from etcd after %v", i, leads, time.Since(began).Round(10*time.Millisecond))
		time.Sleep(time.Until(began.Add(leaseTTL + 500*time.Millisecond))) // A lease must have time to expire.
		must(t, c.AwaitInSync(ctx))
		wantEveryBrokerToFollowEtcd(t, c, fmt.Sprint("hang", i))
		wantAWaitingPollToTakeOver(t, c.Broker(1), fmt.Sprint("hang", i, "-1"))
		after := leasesByKey(t, e.connect((i+1)%3, "", ""))
		maps.DeleteFunc(after, func(key string, _ int64) bool { return strings.Contains(key, "/late/") })
		if !maps.Equal(before, after) {
			t.Fatalf("while member %d hung, the leases went from %v to %v", i, before, after)
		}
		// The member is restarted, because an etcd leader that resumes may revoke the leases that
		// have expired by its own clock.
		member.Kill()
		must(t, member.Start())
		_, err := e.connect(i, "", "").Get(ctx, "any")
		must(t, err)
	}
}

func TestTheLeaseLengthThatEtcdGrantsIsUsed(t *testing.T) {
	t.Parallel()
	// This etcd grants no lease of less than 6 s.
	ctx, e := within(t, testTimeout), startExternalEtcd(t, 1, "--election-timeout", "4000")
	c := e.startBrokers(1, "--lease-ttl", "1s")
	b := c.Broker(1)
	must(t, e.members[0].Signal(syscall.SIGSTOP))
	time.Sleep(1200 * time.Millisecond) // The lease that the broker asked for would have expired by now.
	if sumOfSeries(t, b.URL, "millrace_etcd_connected") != 1 {
		t.Error("the broker takes its lease for expired")
	}
	must(t, e.members[0].Signal(syscall.SIGCONT))

	wantEveryBrokerToFollowEtcd(t, c, "orders")
	_, err := connect(t, b.URL).Poll(ctx, "orders-1", "g", openapi.PollRequest{Member: "m", SessionTimeout: "2s"})
	must(t, err)
	stored, err := e.connect(0, "", "").Get(ctx, "/millrace/groups/", clientv3.WithPrefix())
	must(t, err)
	if text := fmt.Sprint(stored.Kvs); !strings.Contains(text, `granted_ms\":6000`) {
		t.Errorf("the group member's record lacks the granted length: %s", text)
	}

	// A broker with a new data folder must wait out the whole lease of its predecessor.
	b.Kill()
	must(t, os.RemoveAll(b.DataDir))
	must(t, b.Start())
	must(t, b.AwaitReady(ctx, false))
	wantText(t, b.Log(), "etcd grants a longer lease")
}

func TestAnExternalEtcdAtItsQuotaIsNamedCountedAndLogged(t *testing.T) {
	t.Parallel()
	ctx, e := within(t, testTimeout), startExternalEtcd(t, 1, "--quota-backend-bytes", "1000000")
	c, etcd := e.startBrokers(1), e.connect(0, "", "")
	b, api := c.Broker(1), connectWithoutRetries(t, c.Broker(1))
	wantEveryBrokerToFollowEtcd(t, c, "orders")
	_, err := etcd.Put(ctx, "/filler", strings.Repeat("x", 1000000))
	wantText(t, fmt.Sprint(err), "database space exceeded")

	for range 2 {
		_, err = api.CreateTopic(ctx, "refused", openapi.TopicSettings{})
		if !apierr.Is(err, apierr.MetadataUnavailable) || !strings.Contains(err.Error(), "space quota") {
			t.Errorf("creating a topic gives %v", err)
		}
	}
	refusals, lines := sumOfSeries(t, b.URL, "millrace_etcd_quota_refusals_total"), strings.Count(b.Log(), `msg="etcd has reached its space quota`)
	if refusals < 2 || lines != 1 {
		t.Errorf("got %v refusals and %d log lines, want at least 2 and exactly 1", refusals, lines)
	}
	_, err = api.ProduceValues(ctx, "orders-1", []byte("1"), client.ValuesOptions{})
	must(t, err)

	must(t, testbed.PollUntilOK(ctx, func() error { _, err := etcd.AlarmDisarm(ctx, &clientv3.AlarmMember{}); return err }))
	wantEveryBrokerToFollowEtcd(t, c, "afterwards")
}
