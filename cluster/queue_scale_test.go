package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// workInBackground holds one record's lease, and then produces, receives and acknowledges one record
// after another through a broker. The result ends that work, and checks that every record was
// delivered exactly once and that the lease is still held.
func (q operatedQueue) workInBackground(via int) (stop func()) {
	q.Helper()
	q.produce(via, q.parent, "held")
	held := q.take("held")
	b := q.nodes[via].Broker
	var stopping atomic.Bool
	var done int64
	failure := make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && (done == 0 || !stopping.Load()); done++ {
			err = q.workOnOneRecord(b, fmt.Sprint(done))
		}
		failure <- err
	}()
	return func() {
		q.Helper()
		stopping.Store(true)
		must(q.TB, <-failure)
		q.awaitCounts(1, 0, done)
		q.report(queue.Extend, 0, held...)
	}
}

func (q operatedQueue) workOnOneRecord(b *Broker, value string) error {
	ctx, cancel := context.WithTimeout(q.Context(), waitTimeout)
	defer cancel()
	if err := b.Produce(ctx, q.parent, []Share{partitionBatch(0, "", value)})[0].Err; err != nil {
		return err
	}
	ack := QueueOutcome{Kind: queue.Ack}
	err := b.Queues().Receive(ctx, q.parent, q.name, ReceiveRequest{Limit: 10, MaxBytes: 1 << 20, Wait: 20 * time.Second, EndWait: ctx}, func(r *Received) error {
		if len(r.Records) != 1 || strings.Trim(string(r.Records[0].Value), `"`) != value || r.Leases[0].Attempt != 1 {
			return fmt.Errorf("received %+v, want the first attempt at record %s", r.Leases, value)
		}
		ack.Receipts = []string{string(r.AppendReceipt(nil, 0))}
		return nil
	})
	if err == nil {
		_, err = b.Queues().Report(ctx, q.parent, q.name, ack)
	}
	return err
}

// awaitNoTrace waits until no data folder and no etcd key has the queue's id in it.
func (q operatedQueue) awaitNoTrace() {
	q.Helper()
	id := strings.TrimPrefix(q.hidden.Name, "_queue.")
	q.eventually("nothing is left of queue "+q.name, func() bool {
		reply, err := q.nodes[q.running()[0]].client.Txn(q.ctx(), nil, clientv3.OpGet("", clientv3.WithPrefix()))
		must(q.TB, err)
		left := strings.Contains(reply.Responses[0].String(), id)
		for _, n := range q.nodes {
			for _, folder := range []string{".", "holdings", "aside"} {
				files, err := filepath.Glob(filepath.Join(n.config.DataDir, folder, "*"+id+"*"))
				must(q.TB, err)
				left = left || len(files) > 0
			}
		}
		return !left
	})
}

func TestAQueueFollowsDrainsRebalancesAndReplicaChangesUnderLoad(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	q := tc.operateQueue(topic, "mail")
	tc.join(0, 2, 3)
	stop := q.workInBackground(2)
	awaitBoth := func(replicas ...int) {
		t.Helper()
		tc.awaitReplicas(topic, replicas...)
		tc.awaitReplicas(q.hidden, replicas...)
	}

	tc.setReplicas(topic, 3)
	awaitBoth(1, 2, 3)
	_, err := tc.nodes[2].AlterTopic(tc.ctx(), topic.Name, TopicSettings{Replicas: new(2), MinInSync: new(1)})
	must(t, err)
	tc.drain(1)
	awaitBoth(2, 3)
	tc.awaitDeleted(1, q.hidden)
	tc.awaitQueueMetrics(tc.state(2, q.hidden).Replicas[0], map[string]float64{"in_sync_replicas": 2, "min_in_sync_replicas": 1})
	tc.stop(1)
	must(t, tc.nodes[2].Forget(tc.ctx(), 1))

	tc.join(0, 4, 5)
	plan, err := tc.nodes[2].Rebalance(tc.ctx(), false)
	if must(t, err); len(plan.Moves) != 2 {
		t.Errorf("the plan is %+v, want two moves", plan)
	}
	tc.eventually("each broker holds one of the four replicas", func() bool {
		return !slices.ContainsFunc(tc.nodes[2].Status().Brokers, func(b BrokerStatus) bool { return b.Replicas != 1 })
	})
	stop()
}

func TestTheMoveOfAQueuesLogCanBeCancelled(t *testing.T) {
	skipIfShort(t)
	tc := newThrottledCluster(t, 2)
	topic := tc.create("orders", 1, 1)
	q := tc.operateQueue(topic, "mail")
	tc.produceEach(topic, "a", "b", "c", "d")
	q.report(queue.Ack, 0, q.take("a", "b", "c")...)
	owner := tc.state(1, q.hidden).Leader
	held := q.take("d")

	tc.setReplicas(topic, 2)
	moves := tc.nodes[1].Moves()
	if !slices.ContainsFunc(moves, func(m Move) bool { return m.Topic == topic.Name && m.Queue == q.name }) {
		t.Fatalf("the moves are %+v", moves)
	}
	must(t, tc.nodes[1].CancelMoves(tc.ctx()))
	tc.awaitReplicas(q.hidden, owner)
	tc.awaitDeleted(3-owner, q.hidden)
	q.report(queue.Extend, 0, held...)
	q.awaitCounts(1, 0, 3)
}

func TestABrokerThatWasDownDeletesTheLogsOfDeletedQueues(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	kept, doomed := tc.create("kept", 1, 3), tc.create("doomed", 1, 3)
	working, deleted, withTopic := tc.operateQueue(kept, "working"), tc.operateQueue(kept, "deleted"), tc.operateQueue(doomed, "mail")
	tc.awaitInSync()
	stop := working.workInBackground(1)
	tc.stop(3)
	must(t, deleted.client().DeleteQueue(tc.ctx(), kept, deleted.name))
	must(t, tc.nodes[1].DeleteTopic(tc.ctx(), doomed.Name))
	tc.start(3)
	deleted.awaitNoTrace()
	withTopic.awaitNoTrace()
	stop()

	// Orders to a broker that never returns end when it is forgotten.
	tc.stop(3)
	tc.setReplicas(kept, 2)
	tc.awaitReplicas(kept, 1, 2)
	tc.awaitReplicas(working.hidden, 1, 2)
	must(t, working.client().DeleteQueue(tc.ctx(), kept, working.name))
	must(t, tc.nodes[1].Forget(tc.ctx(), 3))
	delete(tc.nodes, 3)
	working.awaitNoTrace()
	_, err := working.client().Describe(tc.ctx(), kept, working.name)
	wantCode(t, err, apierr.QueueNotFound)
}
