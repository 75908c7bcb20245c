package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
)

// keyOrder checks that each delivery is the oldest unfinished record of its key.
type keyOrder struct {
	*queueFixture
	mu         sync.Mutex
	unfinished map[string][]string // by key
	// finished is sent a value for each committed ack.
	finished chan struct{}
}

// work receives once, and gives each record a random outcome.
func (k *keyOrder) work(ctx context.Context, via int, random *rand.Rand) error {
	l, err := k.tryReceive(ctx, via, ReceiveRequest{Limit: 1 + random.IntN(3), Wait: 2 * waitTimeout, Lease: MaxLease})
	if err != nil {
		return err
	}
	for i, text := range strings.Fields(l.text) {
		value, _, _ := strings.Cut(text, "#")
		key, _, _ := strings.Cut(value, "=")
		kind := []string{queue.Ack, queue.Ack, queue.Retry, queue.Release}[random.IntN(4)]
		k.mu.Lock()
		if len(k.unfinished[key]) == 0 || k.unfinished[key][0] != value {
			k.Errorf("%s is delivered while its key has %v left", text, k.unfinished[key])
		} else if kind == queue.Ack {
			k.unfinished[key] = k.unfinished[key][1:]
		}
		k.mu.Unlock()
		if _, err := k.via(via).Report(ctx, k.jobs, "work", QueueOutcome{Kind: kind, Receipts: l.receipts[i : i+1]}); err != nil {
			return err
		}
		if kind == queue.Ack {
			k.finished <- struct{}{}
		}
	}
	return nil
}

// The workers wait for longer than the test may take, so a missed wake-up fails it.
func TestWaitingWorkersFinishEveryKeyInOrderWhileTheQueueChanges(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	must(t, f.via(1).AlterQueue(f.ctx(), f.jobs, "work", QueueSettings{MaxAttempts: new(0)}))
	k := &keyOrder{queueFixture: f, unfinished: map[string][]string{}, finished: make(chan struct{}, 100)}
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for id := range 6 {
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(id))); ctx.Err() == nil; {
				if err := k.work(ctx, 1+id%3, random); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}

	// The producer has its own copy of the fixture, because its topic changes while the workers read theirs.
	random, producer, partitions := rand.New(rand.NewPCG(2, 0)), *f, 1
	alter := func(s QueueSettings) { must(t, f.via(1).AlterQueue(f.ctx(), f.jobs, "work", s)) }
	for round := range 40 {
		switch round % 8 {
		case 1:
			partitions++
			_, err := f.nodes[1].AlterTopic(f.ctx(), "jobs", TopicSettings{Partitions: &partitions})
			must(t, err)
			producer.jobs.Partitions = partitions
		case 3:
			alter(QueueSettings{Filter: new(fmt.Sprintf("offset > -%d", round)), MaxInFlight: new(1 + random.IntN(8))})
		case 5:
			alter(QueueSettings{Paused: new(true)})
		case 7:
			f.makeOwner(1 + round%3)
		}
		const perRound = 8
		for i := range perRound {
			partition := partitions - 1 - random.IntN(min(partitions, 2))
			key := fmt.Sprint(partition, "/", random.IntN(2))
			value := fmt.Sprint(key, "=", round*perRound+i)
			k.mu.Lock()
			k.unfinished[key] = append(k.unfinished[key], value)
			k.mu.Unlock()
			producer.add(1+i%3, partition, value)
		}
		if round%8 == 5 {
			alter(QueueSettings{Paused: new(false)})
		}
		for timeout, left := f.ctx(), perRound; left > 0; left-- {
			select {
			case <-k.finished:
			case <-timeout.Done():
				t.Fatalf("round %d has %d records left, and the counts are %+v", round, left, f.counts(1))
			}
		}
	}
}
