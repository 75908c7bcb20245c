package main_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const churnKeys, churnWorkers, churnPartitions = 1000, 6, 12

// churn runs group members that keep joining and leaving, and counts the records
// that they handle. Record n has the value n and the key n % churnKeys.
type churn struct {
	groupTopic
	batchRecords int

	mu sync.Mutex
	// handled[n] is the number of deliveries of record n, and unacknowledged[n] is
	// the number of those deliveries that were never committed.
	handled, unacknowledged []int
	distinct, joins, kills  int
	orderErr                error
}

func startChurn(t *testing.T) *churn {
	records := smallOrFull(30_000, 1_000_000)
	c := &churn{
		groupTopic: startGroupCluster(t, 3).topic(t, "orders", churnPartitions), batchRecords: smallOrFull(100, 500),
		handled: make([]int, records), unacknowledged: make([]int, records),
	}
	var body []byte
	for n := range records {
		if body = fmt.Appendf(body, `{"key":%d,"value":%d}`+"\n", n%churnKeys, n); (n+1)%5000 == 0 {
			_, err := c.api.ProduceNDJSON(c.ctx, c.name, body, client.ProduceOptions{})
			must(t, err)
			body = nil
		}
	}
	return c
}

func numberOf(r openapi.Record) int {
	n, _ := strconv.Atoi(string(r.Value))
	return n
}

func (c *churn) handle(records []openapi.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		n := numberOf(r)
		if n >= churnKeys && c.handled[n-churnKeys] == 0 {
			c.orderErr = fmt.Errorf("record %d came before record %d, which has its key", n, n-churnKeys)
		}
		if c.handled[n]++; c.handled[n] == 1 {
			c.distinct++
		}
	}
}

// markUnacknowledged records that the records in the given partitions were
// delivered but not committed.
func (c *churn) markUnacknowledged(records []openapi.Record, partitions []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		if slices.Contains(partitions, r.Partition) {
			c.unacknowledged[numberOf(r)]++
		}
	}
}

// runWorker runs one member until it has handled the given number of batches. The
// member then leaves the group or, if killed is true, stops without leaving.
func (c *churn) runWorker(ctx context.Context, batches int, killed bool) error {
	api, kill := c.connect()
	options := client.ConsumeOptions{BatchRecords: c.batchRecords, Limit: batches * c.batchRecords}
	if killed {
		options.Limit, options.SessionTimeout = 0, 2*time.Second
	}
	var previous []openapi.Record
	err := api.Consume(ctx, c.name, "g", options, func(reply openapi.PollReply) error {
		if killed { // its short session may have expired, which rejects its ack
			c.markUnacknowledged(previous, reply.Rejected)
		}
		c.handle(reply.Records)
		if previous = reply.Records; killed && len(reply.Records) > 0 {
			if batches--; batches == 0 {
				c.markUnacknowledged(reply.Records, reply.Partitions)
				kill()
				return errKilled
			}
		}
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.joins++
	if errors.Is(err, errKilled) {
		c.kills++
		return nil
	}
	return err
}

// run keeps starting workers until every record has been handled. A worker is
// killed if its number is a multiple of killEvery; 0 kills none. run calls midway
// once a third of the records have been handled.
func (c *churn) run(killEvery int, midway func()) {
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	workers, failed := errgroup.WithContext(ctx)
	began := time.Now()
	for slot := range churnWorkers {
		workers.Go(func() (err error) {
			random := rand.New(rand.NewPCG(1, uint64(slot)))
			for worker := slot; err == nil && failed.Err() == nil; worker++ {
				err = c.runWorker(failed, 3+random.IntN(20), killEvery > 0 && worker%killEvery == 0)
			}
			return err
		})
	}
	progress := c.awaitHandled(failed, len(c.handled)/3)
	midway()
	progress = errors.Join(progress, c.awaitHandled(failed, len(c.handled)))
	if progress == nil {
		c.awaitGroup("g", caughtUp)
	}
	stop()
	must(c.t, errors.Join(workers.Wait(), progress, c.orderErr))

	for n, times := range c.handled {
		if times > 1+c.unacknowledged[n] {
			c.t.Fatalf("record %d came %d times, of which %d went unacknowledged", n, times, c.unacknowledged[n])
		}
	}
	repeated := len(slices.DeleteFunc(slices.Clone(c.handled), func(times int) bool { return times == 1 }))
	c.t.Logf("%d records in %v; %d workers joined, %d were killed, %d records were repeated",
		c.distinct, time.Since(began).Round(time.Millisecond), c.joins, c.kills, repeated)
}

func (c *churn) awaitHandled(ctx context.Context, records int) error {
	return testbed.PollUntilOK(ctx, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.distinct < records {
			return fmt.Errorf("%d of %d records have been handled", c.distinct, records)
		}
		return nil
	})
}

func TestWorkersThatComeAndGoGetEachRecordOnceInOrder(t *testing.T) {
	startChurn(t).run(0, func() {})
}

func TestKilledWorkersAndAKilledBrokerRepeatOnlyUnacknowledgedBatches(t *testing.T) {
	c := startChurn(t)
	c.run(5, c.Broker(2).Kill)
	if c.kills == 0 {
		t.Error("no worker was killed")
	}
}
