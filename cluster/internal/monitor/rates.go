package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
)

// ratesTimeout is how long Rates waits for another broker to answer.
const ratesTimeout = time.Second

// Rates are the whole cluster's traffic. A record is counted by the broker
// that its client called, so forwarding and replication add nothing.
type Rates struct {
	// Seconds holds the counts for each of the most recent complete seconds, oldest first. The
	// first of them begins at Start.
	Start   time.Time
	Seconds []traffic.Counts
	// Recent holds each topic's totals over the last RecentSeconds, keyed by topic name.
	// Topics without traffic are left out.
	Recent map[string]traffic.Counts
	// Missing lists the brokers whose traffic is not included because they are down or did not
	// answer, in order of id.
	Missing []int
}

// RateMeter counts this broker's traffic, and adds up that of all brokers.
type RateMeter struct {
	self    int
	cache   *metastore.Cache
	peers   *peer.Client
	traffic *traffic.Meter
}

// NewRateMeter returns the RateMeter of the broker whose id is self.
func NewRateMeter(self int, cache *metastore.Cache, peers *peer.Client, meter *traffic.Meter) *RateMeter {
	return &RateMeter{self: self, cache: cache, peers: peers, traffic: meter}
}

// CountSent counts records that were sent to a client. Produced records are counted by
// topicio.Client.Produce.
func (m *RateMeter) CountSent(t catalog.Topic, records, bytes int) {
	m.traffic.Add(t.ID, time.Now().Unix(), traffic.Counts{RecordsOut: int64(records), BytesOut: int64(bytes)})
}

// CountDuplicates counts records that were dropped because of their sources' marks.
func (m *RateMeter) CountDuplicates(t catalog.Topic, records int) {
	m.traffic.AddDropped(t.ID, traffic.Dropped{Duplicates: int64(records)})
}

// CountRefused counts records that did not satisfy the topic's require setting.
func (m *RateMeter) CountRefused(t catalog.Topic, records int) {
	m.traffic.AddDropped(t.ID, traffic.Dropped{Refused: int64(records)})
}

// CountSkipped counts values that were left out of a request under on_invalid=skip.
func (m *RateMeter) CountSkipped(t catalog.Topic, values int) {
	m.traffic.AddDropped(t.ID, traffic.Dropped{Skipped: int64(values)})
}

// Rates asks every live broker for its recent traffic on the topics.
func (m *RateMeter) Rates(ctx context.Context, topics []catalog.Topic) Rates {
	q := traffic.Query{End: time.Now().Unix()}
	for _, t := range topics {
		q.TopicIDs = append(q.TopicIDs, t.ID)
	}
	sum, missing := m.gatherTraffic(ctx, q)
	rates := Rates{Start: time.Unix(q.End-traffic.HistorySeconds, 0), Seconds: sum.Seconds[:], Recent: map[string]traffic.Counts{}, Missing: missing}
	for _, t := range topics {
		if recent, ok := sum.Recent[t.ID]; ok {
			rates.Recent[t.Name] = recent
		}
	}
	return rates
}

func (m *RateMeter) gatherTraffic(ctx context.Context, q traffic.Query) (sum *traffic.Report, missing []int) {
	ctx, cancel := context.WithTimeout(ctx, ratesTimeout)
	defer cancel()
	var (
		calls sync.WaitGroup
		mu    sync.Mutex
		down  []int
	)
	view := m.cache.View()
	sum = m.traffic.Report(q)
	for id, broker := range view.Brokers {
		if id == m.self {
			continue
		}
		if _, live := view.Live[id]; !live {
			down = append(down, id)
			continue
		}
		calls.Go(func() {
			report, err := m.peers.Remote(id, broker.URL).Traffic(ctx, q)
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
