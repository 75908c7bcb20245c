package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/traffic"
)

// ratesTimeout is how long a broker that hangs can hold up Rates.
const ratesTimeout = time.Second

// RecentSeconds is how many seconds Rates.Recent covers.
const RecentSeconds = traffic.RecentSeconds

// Traffic is an amount of records on their way in and out.
type Traffic = traffic.Counts

// Rates are the whole cluster's traffic. A record is counted by the broker
// that its client called, so forwarding and replication add nothing.
type Rates struct {
	// Seconds are the last whole ones, oldest first, from Start on.
	Start   time.Time
	Seconds []Traffic
	// Recent has the sums over the last RecentSeconds, by name, of topics with any.
	Recent map[string]Traffic
	// Missing are the brokers whose share is lacking, in order.
	Missing []int
}

// CountSent notes records that have gone out to a client. Produce counts those that come in.
func (b *Broker) CountSent(t Topic, records, bytes int) {
	b.traffic.Add(t.ID, time.Now().Unix(), Traffic{RecordsOut: int64(records), BytesOut: int64(bytes)})
}

// Rates asks every live broker for its recent traffic on the topics.
func (b *Broker) Rates(ctx context.Context, topics []Topic) Rates {
	q := traffic.Query{End: time.Now().Unix()}
	for _, t := range topics {
		q.TopicIDs = append(q.TopicIDs, t.ID)
	}
	sum, missing := b.gatherTraffic(ctx, q)
	rates := Rates{Start: time.Unix(q.End-traffic.HistorySeconds, 0), Seconds: sum.Seconds[:], Recent: map[string]Traffic{}, Missing: missing}
	for _, t := range topics {
		if recent, ok := sum.Recent[t.ID]; ok {
			rates.Recent[t.Name] = recent
		}
	}
	return rates
}

func (b *Broker) gatherTraffic(ctx context.Context, q traffic.Query) (sum *traffic.Report, missing []int) {
	ctx, cancel := context.WithTimeout(ctx, ratesTimeout)
	defer cancel()
	var (
		calls sync.WaitGroup
		mu    sync.Mutex
		down  []int
	)
	view := b.cache.View()
	sum = b.traffic.Report(q)
	for id, broker := range view.Brokers {
		if id == b.config.ID {
			continue
		}
		if _, live := view.Live[id]; !live {
			down = append(down, id)
			continue
		}
		calls.Go(func() {
			report, err := b.peers.Remote(id, broker.URL).Traffic(ctx, q)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				missing = append(missing, id)
			} else {
				sum.Merge(&report)
			}
		})
	}
	calls.Wait()
	missing = append(missing, down...)
	slices.Sort(missing)
	return sum, missing
}
