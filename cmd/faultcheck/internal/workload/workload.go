// Package workload runs the clients of a fault test: producers, readers, the
// members of a consumer group, the workers of a queue and of a pipeline, the users of a compacted
// topic, and a client that keeps recreating a topic. Except in the pipeline, which uses the Go client's own retries, each
// call is a single attempt through a random broker. The history has its start and end times.
package workload

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

// These describe the workload's main topic. The other topics have as many replicas.
const (
	Topic      = "faults"
	Partitions = 3
	Replicas   = 3
)

var mainSettings = openapi.TopicSettings{Partitions: new(Partitions), Replicas: new(Replicas), SegmentBytes: new(int64(segmentBytes))}

// lastingTopics are the topics that exist for the whole run.
var lastingTopics = []openapi.NewTopic{
	{Name: Topic, TopicSettings: mainSettings},
	{Name: outputTopic, TopicSettings: mainSettings},
	{Name: tableTopic, TopicSettings: tableSettings},
}

// Config describes a workload.
type Config struct {
	// URLs and Transport are how clients reach the brokers.
	URLs      []string
	Transport *http.Transport
	Seed      uint64
	// Interval is how long a client waits between calls, on average. It waits twice as long between long polls.
	Interval time.Duration
	// BulkPause is the mean time between two bulk loads, each of which makes the queue write a snapshot.
	BulkPause time.Duration
}

const (
	segmentBytes = 8 << 10
	// callTimeout is short, so that a client whose call hangs on a faulty broker
	// soon tries another broker, while the fault is still active.
	callTimeout = 1500 * time.Millisecond

	producersOfEachKind = 2
	members             = 3
	workers             = 8
)

// Workload is a set of running clients. Start, StopProducersAndAddReader, ElectAndFetch,
// CheckReadersCaughtUp and Stop must be called from a single goroutine.
type Workload struct {
	// keyed and keyless each hold one client per broker. The keyless clients send no
	// idempotency key.
	keyed, keyless []*client.Client
	// Calls to the queue bypass the Go client, and use these broker URLs and this HTTP client.
	urls                []string
	http                *http.Client
	seed                uint64
	interval, bulkPause time.Duration

	extraReader        *simulatedClient // makes the fetches that ElectAndFetch asks for, under the first reader's name
	readers            []string
	clients, producers sync.WaitGroup
	running            context.Context
	stop               context.CancelFunc
	producing          context.Context
	stopProducing      context.CancelFunc

	// bulkFailures is how many more attempts at bulk records the workers should fail.
	bulkFailures atomic.Int64
	// latestLeases maps a record's value to the history.Lease that a worker got for it last.
	latestLeases sync.Map

	mu      sync.Mutex
	history *history.History
}

// New creates the topics and the queue. ctx limits how long it waits for the brokers.
func New(ctx context.Context, c Config) (*Workload, error) {
	urls, transport := c.URLs, c.Transport
	transport.MaxIdleConnsPerHost = 16
	w := &Workload{
		urls: urls, http: &http.Client{Transport: transport, Timeout: callTimeout}, seed: c.Seed, interval: c.Interval, bulkPause: c.BulkPause,
		history: &history.History{
			Began: time.Now(), Partitions: Partitions,
			Queue:   history.Queue{MaxAttempts: maxAttempts, Jobs: map[string]history.DeliveryConstraints{}},
			Scratch: history.Scratch{Sent: map[string]int{}},
		},
	}
	var err error
	if w.keyed, err = newClientPerBroker(urls, transport); err != nil {
		return nil, err
	}
	if w.keyless, err = newClientPerBroker(urls, withoutIdempotencyKey{transport}); err != nil {
		return nil, err
	}
	for _, topic := range lastingTopics {
		if err := testbed.PollUntilOK(ctx, func() error { return createTopicUnlessItExists(ctx, w.keyed[0], topic.Name, topic.TopicSettings) }); err != nil {
			return nil, fmt.Errorf("creating the topic %s: %w", topic.Name, err)
		}
	}
	if err := testbed.PollUntilOK(ctx, func() error { return w.createQueue(ctx) }); err != nil {
		return nil, fmt.Errorf("creating the queue: %w", err)
	}
	return w, nil
}

func createTopicUnlessItExists(ctx context.Context, api *client.Client, name string, settings openapi.TopicSettings) error {
	if _, err := api.CreateTopic(ctx, name, settings); !apierr.Is(err, apierr.TopicExists) {
		return err
	}
	return nil
}

// Start starts the clients, which run until Stop is called.
func (w *Workload) Start() {
	w.running, w.stop = context.WithCancel(context.Background())
	w.producing, w.stopProducing = context.WithCancel(w.running)
	ctx := w.running
	for _, kind := range producerKinds {
		for i := range producersOfEachKind {
			producer := w.newSimulatedClient(fmt.Sprint(kind, i))
			w.producers.Go(func() { producer.produceUntilStopped(ctx, kind) })
		}
	}
	w.startReader(ctx, "offsets0", (*simulatedClient).keepReadingByOffset)
	w.startReader(ctx, "offsets1", (*simulatedClient).keepReadingByOffset)
	w.startReader(ctx, "cursor", (*simulatedClient).keepReadingByCursor)
	w.extraReader = w.newSimulatedClient(w.readers[0])
	for i := range members {
		member := w.newSimulatedClient(fmt.Sprint("member", i))
		w.clients.Go(func() { member.consumeAsGroupMember(ctx) })
	}
	for i := range workers {
		worker := &worker{simulatedClient: w.newSimulatedClient(fmt.Sprint("worker", i))}
		w.clients.Go(func() { worker.receiveAndReportLoop(ctx) })
	}
	for i := range tableClients {
		c := &tableClient{simulatedClient: w.newSimulatedClient(fmt.Sprint("table", i)), seen: map[string]keyVersion{}}
		w.producers.Go(func() { c.keepUsingKeys(ctx) })
	}
	for i := range pipeWorkers {
		w.clients.Go(func() { w.newSimulatedClient(fmt.Sprint("pipe", i)).keepRunningPipeWorker(ctx) })
	}
	w.producers.Go(func() { w.newSimulatedClient(bulkProducer).produceBulkUntilStopped(ctx) })
	w.clients.Go(func() { w.newSimulatedClient("scratch").keepRecreatingScratchTopic(w.producing) })
	w.clients.Go(func() { w.newSimulatedClient("redriver").keepRedrivingDeadRecords(ctx) })
	w.clients.Go(func() { w.newSimulatedClient("watcher").keepRecordingQueueOwners(ctx) })
}

func (w *Workload) startReader(ctx context.Context, name string, read func(*simulatedClient, context.Context)) {
	reader := w.newSimulatedClient(name)
	w.readers = append(w.readers, name)
	w.clients.Go(func() { read(reader, ctx) })
}

func (w *Workload) newSimulatedClient(name string) *simulatedClient {
	return &simulatedClient{Workload: w, name: name, rng: rand.New(rand.NewPCG(w.seed, uint64(crc32.ChecksumIEEE([]byte(name)))))}
}

func newClientPerBroker(urls []string, transport http.RoundTripper) ([]*client.Client, error) {
	clients := make([]*client.Client, len(urls))
	for i, url := range urls {
		var err error
		config := client.Config{URLs: []string{url}, RetryFor: -1, HTTPClient: &http.Client{Transport: transport, Timeout: callTimeout}}
		if clients[i], err = client.New(config); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

// withoutIdempotencyKey is an http.RoundTripper that removes the idempotency key that the Go
// client adds to every produce request.
type withoutIdempotencyKey struct{ http.RoundTripper }

func (t withoutIdempotencyKey) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Idempotency-Key")
	return t.RoundTripper.RoundTrip(req)
}

// BrokerClient returns a client for one broker. The client does not retry, and its calls
// are not added to the history.
func (w *Workload) BrokerClient(id int) *client.Client { return w.keyed[id-1] }

// longPoll returns how long a fetch, a poll or a receive waits for records.
func (w *Workload) longPoll() time.Duration { return min(3*w.interval, maxProduceTimeout) }

// Elapsed returns the time since the run began, which is how the history stores times.
func (w *Workload) Elapsed() time.Duration { return time.Since(w.history.Began) }

// Stop ends the clients, and returns what they have recorded.
func (w *Workload) Stop() *history.History {
	w.stop()
	w.producers.Wait()
	w.clients.Wait()
	return w.history
}

func (w *Workload) updateHistory(change func(*history.History)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(w.history)
}

// simulatedClient is one simulated client: a producer, a reader, a group member or a
// client of the queue. Each one is used by a single goroutine.
type simulatedClient struct {
	*Workload
	name string
	rng  *rand.Rand
}

// callRandomBroker passes the client of a random broker to request, and returns a Call with
// that broker's id and the start and end times.
func (a *simulatedClient) callRandomBroker(clients []*client.Client, request func(*client.Client)) history.Call {
	broker := a.rng.IntN(len(clients))
	sent := a.Elapsed()
	request(clients[broker])
	return history.Call{Client: a.name, Broker: broker + 1, Sent: sent, Done: a.Elapsed()}
}

// sleepRandomly waits for a random time whose mean is the given duration. It returns false if ctx
// has ended.
func (a *simulatedClient) sleepRandomly(ctx context.Context, mean time.Duration) bool {
	return sleepUnlessCancelled(ctx, time.Duration(a.rng.Int64N(int64(2*mean))))
}

// sleepUnlessCancelled waits for d. It returns false if ctx has ended.
func sleepUnlessCancelled(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (a *simulatedClient) chanceOneIn(n int) bool { return a.rng.IntN(n) == 0 }

// randomMillis returns a whole number of milliseconds below limit.
func (a *simulatedClient) randomMillis(limit time.Duration) time.Duration {
	return time.Duration(a.rng.Int64N(limit.Milliseconds())) * time.Millisecond
}
