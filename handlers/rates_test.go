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

// trio is three brokers, each with a rig and a way to stop it.
type trio struct {
	rigs     [3]rig
	stops    [3]func()
	stopEtcd func()
}

func newTrio(t *testing.T) (c trio) {
	t.Parallel()
	etcd, err := cluster.StartEtcd(t.Context(), t.TempDir(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	c.stopEtcd = sync.OnceFunc(func() { _ = etcd.Close() })
	t.Cleanup(c.stopEtcd)
	for i := range c.rigs {
		b, stop := joinCluster(t, i+1, etcd.Endpoints())
		c.rigs[i], c.stops[i] = rigOn(t, b, Config{Version: "v1.2.3"}), stop
	}
	for _, g := range c.rigs {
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
	c := newTrio(t)
	first := c.rigs[0]
	topic, idle := first.topic(`"replicas":3`), first.topic()
	for _, g := range c.rigs {
		g.put(topic, 0, "1 2")
	}
	first.post(topic+"/partitions/0/records?expected_offset=0", envelope(`{"value":1}`)).fails(apierr.OffsetConflict)
	export := first.get(topic + "/records?format=ndjson").body
	stored := *as[openapi.Partition](first.get(topic + "/partitions/0")).SizeBytes
	for _, g := range c.rigs {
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
	g := newLockedRig(t, Config{})
	mine, other := g.free.topic(), g.free.topic()
	token := bearer + g.secret("consume:"+path.Base(mine))
	g.free.put(other, 0, "1")
	g.free.put(mine, 0, "1 2 3")
	g.post(mine+"/poll", `{"limit":2}`, token).is(http.StatusOK)
	g.eventually("the second is over", func() bool {
		sum := totals(as[openapi.Rates](g.get("/v1/rates", token)))
		return sum[0] == 3 && sum[1] == 2
	})
	g.get("/v1/rates?topic="+path.Base(other), token).fails(apierr.Forbidden)
}
