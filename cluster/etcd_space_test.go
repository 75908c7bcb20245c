package cluster

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const fillerPrefix = "/filler/"

// startWithSmallQuota starts a broker whose embedded etcd has the smallest quota.
func startWithSmallQuota(t *testing.T, c Config) *Broker {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c.Advertise, c.Etcd.QuotaBytes = "http://"+listener.Addr().String(), embedded.MinQuotaBytes
	c.Logger = slog.New(slog.NewTextHandler(t.Output(), nil)).With("broker", c.ID)
	b, err := Start(t.Context(), c)
	must(t, err)
	server := &http.Server{Handler: b.PeerHandler()}
	go server.Serve(listener) //nolint:errcheck // Serve returns when the test closes it.
	t.Cleanup(func() {
		stats, _ := b.etcdStats()
		t.Logf("broker %d ended with %+v", c.ID, stats)
		must(t, server.Close())
		must(t, b.Close())
	})
	return b
}

// fillEtcd writes keys until etcd refuses, and checks the error that a client then gets and the metrics.
func fillEtcd(t *testing.T, b *Broker) {
	t.Helper()
	value := strings.Repeat("x", 256<<10)
	for i := 0; ; i++ {
		if _, err := b.client.Txn(t.Context(), nil, clientv3.OpPut(fmt.Sprint(fillerPrefix, i), value)); err != nil && strings.Contains(err.Error(), "quota") {
			break
		} else if i > 1000 {
			t.Fatalf("the error does not name the quota: %v", err)
		}
	}
	if _, err := b.CreateTopic(t.Context(), "refused", TopicSettings{}); !apierr.Is(err, apierr.MetadataUnavailable) || !strings.Contains(err.Error(), "space quota") {
		t.Fatalf("creating a topic at the quota gives %v", err)
	}
	tc := &testCluster{TB: t}
	tc.eventually("the metrics show the alarm and the refusals", func() bool {
		metrics := tc.metricsWithPrefix(b, "millrace_etcd_")
		return metrics["space_alarm"] == 1 && metrics["quota_refusals_total"] >= 2
	})
	_, err := b.client.Txn(t.Context(), nil, clientv3.OpDelete(fillerPrefix, clientv3.WithPrefix()))
	must(t, err)
}

func TestABrokerWhoseEtcdIsAtItsQuotaStarts(t *testing.T) {
	t.Parallel()
	c := Config{DataDir: t.TempDir()}
	b := startWithSmallQuota(t, c)
	fillEtcd(t, b)
	must(t, b.Close())
	b = startWithSmallQuota(t, c)
	_, err := b.CreateTopic(t.Context(), "orders", TopicSettings{})
	must(t, err)
	// The statistics are measured about twice a second, so they show the end of the alarm later than a write does.
	(&testCluster{TB: t}).eventually("the statistics show a defragmentation and no alarm", func() bool {
		stats, _ := b.etcdStats()
		return stats.Defragmentations > 0 && !stats.Alarm
	})
}

func TestThreeMembersFreeTheirSpaceWithoutLosingALease(t *testing.T) {
	if testing.Short() {
		t.Skip("forms a cluster and fills three etcd members")
	}
	t.Parallel()
	tc := &testCluster{TB: t}
	var brokers []*Broker
	membership := MembershipConfig{Listen: "127.0.0.1:0", Key: NewKey()}
	for id := 1; id <= 3; id++ {
		dir := t.TempDir()
		if id == 1 {
			must(t, InitDataFolder(t.Context(), dir))
		}
		brokers = append(brokers, startWithSmallQuota(t, Config{ID: id, DataDir: dir, Membership: membership, LeaseTTL: 5 * time.Second}))
		membership.Join = []string{brokers[0].config.Advertise}
	}
	before := map[*Broker]meta.Registration{}
	for _, b := range brokers {
		tc.eventually("the broker votes", func() bool { return b.metadataRole(b.config.ID) == meta.RoleVoter })
		before[b] = b.member.Registration()
	}
	fillEtcd(t, brokers[1])
	for _, b := range brokers {
		tc.eventually("the member has shrunk", func() bool {
			stats, _ := b.etcdStats()
			return stats.SizeBytes < stats.QuotaBytes/10*9 && !stats.Alarm
		})
	}
	tc.eventually("etcd takes writes", func() bool {
		_, err := brokers[2].client.Txn(t.Context(), nil, clientv3.OpPut(fillerPrefix, ""))
		return err == nil
	})
	for _, b := range brokers {
		if after := b.member.Registration(); after != before[b] {
			t.Errorf("broker %d went from the lease %v to %v", b.config.ID, before[b], after)
		}
	}
}
