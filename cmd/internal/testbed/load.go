package testbed

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// LoadOptions describe the producers of a Load.
type LoadOptions struct {
	URLs []string
	// Credentials are the cluster's, if it has any.
	Credentials *Credentials
	// Topic must be empty, and have no other writer.
	Topic openapi.Topic
	// Producer i writes to partition i modulo the topic's count, and starts
	// with URL i modulo theirs.
	Producers         int
	RecordsPerRequest int
	// Interval is a producer's rest between requests.
	Interval time.Duration
}

// Load is a set of producers, and a note of all that they were told. Each
// repeats a request under its idempotency key until it is acknowledged, so a
// stopped Load knows exactly what every partition must hold.
type Load struct {
	opts      LoadOptions
	transport *http.Transport
	producers *errgroup.Group
	failed    context.Context // ends when a producer fails
	stop      chan struct{}

	mu           sync.Mutex
	acks         [][]ack // by producer, in order
	errorReplies []string
}

// ack is an acknowledged request.
type ack struct {
	firstOffset    int64
	sent, answered time.Time
}

// StartLoad runs producers until Stop is called or ctx ends.
func StartLoad(ctx context.Context, o LoadOptions) *Load {
	l := &Load{
		opts:      o,
		transport: &http.Transport{MaxIdleConnsPerHost: o.Producers, TLSClientConfig: &tls.Config{RootCAs: o.Credentials.Client().RootCAs}},
		stop:      make(chan struct{}),
		acks:      make([][]ack, o.Producers),
	}
	l.producers, l.failed = errgroup.WithContext(ctx)
	for producer := range o.Producers {
		l.producers.Go(func() error { return l.produce(l.failed, producer) })
	}
	return l
}

func (l *Load) produce(ctx context.Context, producer int) error {
	first := producer % len(l.opts.URLs)
	api, err := client.New(client.Config{
		URLs:       slices.Concat(l.opts.URLs[first:], l.opts.URLs[:first]),
		Token:      l.opts.Credentials.Client().Token,
		RetryFor:   client.MaxRetryFor,
		HTTPClient: &http.Client{Transport: watcher{l}},
	})
	if err != nil {
		return err
	}
	for request := 0; ; request++ {
		var body []byte
		for i := range l.opts.RecordsPerRequest {
			body = append(appendValue(body, producer, request, i), '\n')
		}
		options := client.ProduceOptions{Partition: new(l.partitionOf(producer))}
		sent := time.Now()
		reply, err := api.ProduceValues(ctx, l.opts.Topic.Name, body, client.ValuesOptions{ProduceOptions: options})
		if err != nil {
			return fmt.Errorf("producer %d, request %d: %w", producer, request, err)
		}
		if reply.Count != l.opts.RecordsPerRequest || len(reply.Partitions) != 1 {
			return fmt.Errorf("producer %d, request %d: wrong reply %+v", producer, request, reply)
		}
		l.mu.Lock()
		l.acks[producer] = append(l.acks[producer], ack{reply.Partitions[0].FirstOffset, sent, time.Now()})
		l.mu.Unlock()
		select {
		case <-l.stop:
			return nil
		case <-time.After(l.opts.Interval):
		}
	}
}

func (l *Load) partitionOf(producer int) int { return producer % l.opts.Topic.Partitions }

// appendValue gives each record of a Load a value of its own.
func appendValue(dst []byte, producer, request, index int) []byte {
	return fmt.Appendf(dst, `{"producer":%d,"request":%d,"index":%d}`, producer, request, index)
}

// watcher notes the error replies that the clients' retries would hide.
type watcher struct{ load *Load }

func (w watcher) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.load.transport.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		w.load.mu.Lock()
		defer w.load.mu.Unlock()
		w.load.errorReplies = append(w.load.errorReplies, fmt.Sprintf("%s from %s at %s", resp.Status, req.URL.Host, time.Now().Format(time.StampMilli)))
	}
	return resp, err
}

// ErrorReplies lists every reply with an error status so far. A failed connection
// is not a reply.
func (l *Load) ErrorReplies() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.errorReplies)
}

// Acknowledged counts, for each producer, the acknowledged requests that it
// first sent after a time.
func (l *Load) Acknowledged(since time.Time) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make([]int, len(l.acks))
	for producer, acks := range l.acks {
		first, _ := slices.BinarySearchFunc(acks, since, func(a ack, t time.Time) int { return a.sent.Compare(t) })
		counts[producer] = len(acks) - first
	}
	return counts
}

// LongestPause is the longest that a request answered after a time waited for
// its acknowledgement, retries included.
func (l *Load) LongestPause(since time.Time) (longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, acks := range l.acks {
		for _, a := range acks {
			if a.answered.After(since) {
				longest = max(longest, a.answered.Sub(a.sent))
			}
		}
	}
	return longest
}

// AwaitProgress waits until every producer has had so many new requests
// acknowledged. It gives up with the Load's context.
func (l *Load) AwaitProgress(requests int) error {
	since := time.Now()
	return Poll(l.failed, func() error {
		if counts := l.Acknowledged(since); slices.Min(counts) < requests {
			return fmt.Errorf("the producers have had %v of %d requests acknowledged", counts, requests)
		}
		return nil
	})
}

// Stop waits for the requests in flight to be acknowledged, and returns the
// first producer's failure.
func (l *Load) Stop() error {
	close(l.stop)
	defer l.transport.CloseIdleConnections()
	return l.producers.Wait()
}
