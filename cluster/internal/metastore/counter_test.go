package metastore

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func TestNoOrderIsCarriedOutOnceTheCounterHasGoneBack(t *testing.T) {
	ctx, c := newClient(t)
	deleted, moved := create(ctx, c, "deleted", 1), meta.PartitionKey{TopicID: create(ctx, c, "moved", 1).ID}
	must(c.DeleteTopic(ctx, deleted, []int{1}))
	must(c.write(ctx, nil, Put(c.keys.partition(moved), meta.Partition{Dropped: []int{1}}), Put(c.keys.counterKey("folder"), 4)))

	remove := func() error { return errors.New("the data was deleted") }
	for name, call := range map[string]func(*Client) error{
		"delete a topic": func(b *Client) error { return b.DeleteTopicDataIfOrdered(ctx, deleted.ID, 1, remove) },
		"drop a replica": func(b *Client) error { return b.DropReplicaIfOrdered(ctx, moved, 1, remove) },
		"advance":        func(b *Client) error { return b.AdvanceCounter(ctx, 0) },
		"register": func(b *Client) error {
			_, err := b.Register(ctx, 1, meta.Broker{}, meta.Broker{}, meta.Live{})
			return err
		},
	} {
		broker := must(Connect(Options{Endpoints: c.etcd.Endpoints(), Prefix: "/test"}))
		broker.UseCounter("folder", 5)
		if err := call(broker); err == nil || !strings.Contains(err.Error(), "counter in etcd is 4, and was 5") {
			t.Errorf("%s: got %v", name, err)
		}
		if _, err := broker.write(ctx, nil, Put(c.keys.controller(), meta.Controller{})); err == nil {
			t.Errorf("%s: the client still writes to etcd", name)
		}
		if err := broker.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestAWriteThatTimesOutIsNotMistakenForARestore(t *testing.T) {
	ctx, direct := newClient(t)
	// The first write is held back and fails. It reaches etcd just before the second, or never.
	for name, commitsLate := range map[string]bool{"late": true, "lost": false} {
		var held any
		writes := 0
		delay := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			if len(request.(*etcdserverpb.TxnRequest).Compare) > 0 {
				if writes++; writes == 1 {
					held = request
					return context.DeadlineExceeded
				} else if writes == 2 && commitsLate {
					if err := invoke(ctx, method, held, new(etcdserverpb.TxnResponse), conn, options...); err != nil {
						return err
					}
				}
			}
			return invoke(ctx, method, request, reply, conn, options...)
		}
		c := must(Connect(Options{Endpoints: direct.etcd.Endpoints(), Prefix: "/test", Shortcut: delay}))
		c.UseCounter(name, 0)
		if err := c.AdvanceCounter(ctx, 0); err == nil || c.Counter() != 0 {
			t.Errorf("%s: after the timeout the counter is %d, with error %v", name, c.Counter(), err)
		}
		want := map[bool]int64{true: 2, false: 1}[commitsLate]
		if err := errors.Join(c.AdvanceCounter(ctx, 0), c.CheckCounter(ctx), c.Close()); err != nil || c.Counter() != want {
			t.Errorf("%s: the counter is %d, want %d, with error %v", name, c.Counter(), want, err)
		}
	}
}

func TestAMalformedCounterIsNamedInTheError(t *testing.T) {
	ctx, c := newClient(t)
	c.UseCounter("folder", 0)
	for _, value := range []string{"", "0", "-1", "07", "+7", "seven"} {
		must(c.write(ctx, nil, clientv3.OpPut(c.counter.key, value)))
		if err := c.AdvanceCounter(ctx, 0); err == nil || !strings.Contains(err.Error(), "/test/counters/folder") || c.Outdated() != nil {
			t.Errorf("%q: got %v", value, err)
		}
	}
}
