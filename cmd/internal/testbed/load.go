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
	// Credentials are the cluster's token and certificates, or nil if it has none.
	Credentials *Credentials
	// Topic must be empty, and have no other writer.
	Topic openapi.Topic
	// Producers is the number of concurrent producers. Producer i writes to
	// partition i % Topic.Partitions, and tries URLs[i % len(URLs)] first.
	Producers         int
	RecordsPerRequest int
	// Interval is how long each producer waits between its requests.
	Interval time.Duration
}

// Load runs producers and records every acknowledgement that they receive. Each
// producer retries a request with the same idempotency key until it is
// acknowledged, so a stopped Load knows exactly what every partition must hold.
type Load struct {
	opts      LoadOptions
	transport *http.Transport
	producers *errgroup.Group
	failed    context.Context // is cancelled when any producer fails
	stop      chan struct{}

	mu           sync.Mutex
	acks         [][]ackedRequest // indexed by producer; each list is in the order sent
	errorReplies []string
}

// ackedRequest is an acknowledged request.
type ackedRequest struct {
	firstOffset    int64
	sent, answered time.Time
}

// StartLoad runs producers until Stop is called or ctx ends.
func StartLoad(ctx context.Context, o LoadOptions) *Load {
	l := &Load{
		opts:      o,
		transport: &http.Transport{MaxIdleConnsPerHost: o.Producers, TLSClientConfig: &tls.Config{RootCAs: o.Credentials.ClientConfig().RootCAs}},
		stop:      make(chan struct{}),
		acks:      make([][]ackedRequest, o.Producers),
	}
	l.producers, l.failed = errgroup.WithContext(ctx)
	for producer := range o.Producers {
		l.producers.Go(func() error { return l.produceUntilStopped(l.failed, producer) })
	}
	return l
}

func (l *Load) produceUntilStopped(ctx context.Context, producer int) error {
	first := producer % len(l.opts.URLs)
	api, err := client.New(client.Config{
		URLs:       slices.Concat(l.opts.URLs[first:], l.opts.URLs[:first]),
		Token:      l.opts.Credentials.ClientConfig().Token,
		RetryFor:   client.MaxRetryFor,
		HTTPClient: &http.Client{Transport: errorReplyRecorder{l}},
	})
	if err != nil {
		return err
	}
	for request := 0; ; request++ {
		var body []byte
		for i := range l.opts.RecordsPerRequest {
			body = append(appendUniqueValue(body, producer, request, i), '\n')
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
		l.acks[producer] = append(l.acks[producer], ackedRequest{reply.Partitions[0].FirstOffset, sent, time.Now()})
		l.mu.Unlock()
		select {
		case <-l.stop:
			return nil
		case <-time.After(l.opts.Interval):
		}
	}
}

func (l *Load) partitionOf(producer int) int { return producer % l.opts.Topic.Partitions }

// appendUniqueValue appends a record's JSON value to dst. The value is unique within a
// Load, because it names the producer, the request and the record's index.
func appendUniqueValue(dst []byte, producer, request, index int) []byte {
	return fmt.Appendf(dst, `{"producer":%d,"request":%d,"index":%d}`, producer, request, index)
}

// errorReplyRecorder is an http.RoundTripper that records error replies in a Load. The
// client retries after such replies, so the test would not otherwise see them.
type errorReplyRecorder struct{ load *Load }

func (w errorReplyRecorder) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.load.transport.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		w.load.mu.Lock()
		defer w.load.mu.Unlock()
		w.load.errorReplies = append(w.load.errorReplies, fmt.Sprintf("%s from %s at %s", resp.Status, req.URL.Host, time.Now().Format(time.StampMilli)))
	}
	return resp, err
}

// ErrorReplies describes every reply so far whose status was not 200. Connection
// failures are not included.
func (l *Load) ErrorReplies() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.errorReplies)
}

// AckCountsByProducerSince returns, for each producer, the number of acknowledged requests
// whose first attempt was sent at or after since.
func (l *Load) AckCountsByProducerSince(since time.Time) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make([]int, len(l.acks))
	for producer, acks := range l.acks {
		first, _ := slices.BinarySearchFunc(acks, since, func(a ackedRequest, t time.Time) int { return a.sent.Compare(t) })
		counts[producer] = len(acks) - first
	}
	return counts
}

// MaxLatencySince returns the highest latency, including retries, among the requests
// that were acknowledged after since.
func (l *Load) MaxLatencySince(since time.Time) (longest time.Duration) {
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

// AwaitProgress waits until every producer has sent the given number of further
// requests and had them acknowledged. It returns an error if a producer fails or
// the context given to StartLoad ends first.
func (l *Load) AwaitProgress(requests int) error {
	since := time.Now()
	return PollUntilOK(l.failed, func() error {
		if counts := l.AckCountsByProducerSince(since); slices.Min(counts) < requests {
			return fmt.Errorf("the producers have had %v of %d requests acknowledged", counts, requests)
		}
		return nil
	})
}

// Stop stops the producers and waits until their requests in flight are
// acknowledged. If any producer failed, Stop returns the first such error.
func (l *Load) Stop() error {
	close(l.stop)
	defer l.transport.CloseIdleConnections()
	return l.producers.Wait()
}
