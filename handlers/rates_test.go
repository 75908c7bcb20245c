package handlers

import (
	"fmt"
	"net/http"
	"path"
	"sync"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// threeBrokers is a cluster of three brokers, each with a test server and a function that
// stops it.
type threeBrokers struct {
	servers  [3]testServer
	stops    [3]func()
	stopEtcd func()
}

func startThreeBrokers(t *testing.T) (c threeBrokers) {
	t.Parallel()
	etcd, err := cluster.StartEtcd(t.Context(), t.TempDir(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	c.stopEtcd = sync.OnceFunc(func() { _ = etcd.Close() })
	t.Cleanup(c.stopEtcd)
	for i := range c.servers {
		b, stop := joinCluster(t, i+1, etcd.Endpoints())
		c.servers[i], c.stops[i] = testServerOn(t, b, Config{Version: "v1.2.3"}), stop
	}
	for _, g := range c.servers {
		g.eventually("all are live", func() bool {
			brokers := g.server.env.Broker.Status().Brokers
			return len(brokers) == 3 && brokers[2].Alive
		})
	}
	return c
}

// totals adds up the samples: records in, records out, bytes in, bytes out.
func totals(rates openapi.Rates) (sum [4]int64) {
	for _, s := range rates.Samples {
		sum = [4]int64{sum[0] + s.RecordsIn, sum[1] + s.RecordsOut, sum[2] + s.BytesIn, sum[3] + s.BytesOut}
	}
	return sum
}

func TestRatesCountEachRecordOnceAndNameMissingBrokers(t *testing.T) {
	c := startThreeBrokers(t)
	first := c.servers[0]
	topic, idle := first.topic(`"replicas":3`), first.topic()
	for _, g := range c.servers {
		g.put(topic, 0, "1 2")
	}
	first.post(topic+"/partitions/0/records?expected_offset=0", envelope(`{"value":1}`)).fails(apierr.OffsetConflict)
	export := first.get(topic + "/records?format=ndjson").body
	stored := *as[openapi.Partition](first.get(topic + "/partitions/0")).SizeBytes
	for _, g := range c.servers {
		g.eventually("the second is over", func() bool {
			return totals(as[openapi.Rates](g.get("/v1/rates"))) == [4]int64{6, 6, stored, int64(len(export))}
		})
	}
	rates := as[openapi.Rates](first.get("/v1/rates?topic=" + path.Base(idle)))
	equal(t, []any{len(rates.Samples), rates.Samples[119].Timestamp - rates.Samples[0].Timestamp, totals(rates), rates.Topics}, []any{120, 119_000, [4]int64{}, []int{}})
	first.get("/v1/rates?topic=nowhere").fails(apierr.TopicNotFound)

	c.stops[2]()
	first.eventually("only broker 3 is missing", func() bool {
		rates = as[openapi.Rates](first.get("/v1/rates"))
		return fmt.Sprint(rates.MissingBrokers) == "[3]"
	})
	equal(t, totals(rates)[0], 4)
}

func TestRatesShowOnlyWhatTheTokenMaySee(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	mine, other := g.withoutTokens.topic(), g.withoutTokens.topic()
	token := bearer + g.secret("consume:"+path.Base(mine))
	g.withoutTokens.put(other, 0, "1")
	g.withoutTokens.put(mine, 0, "1 2 3")
	g.post(mine+"/poll", `{"limit":2}`, token).is(http.StatusOK)
	g.eventually("the second is over", func() bool {
		sum := totals(as[openapi.Rates](g.get("/v1/rates", token)))
		return sum[0] == 3 && sum[1] == 2
	})
	g.get("/v1/rates?topic="+path.Base(other), token).fails(apierr.Forbidden)
}
