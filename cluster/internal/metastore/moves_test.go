package metastore

import (
	"errors"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func TestAMovedCopyIsDeletedOnlyOnAnOrderInEtcd(t *testing.T) {
	ctx, c := newClient(t)
	key := meta.PartitionKey{TopicID: create(ctx, c, "orders", 1).ID}
	removes := func(key meta.PartitionKey, broker int, outcome error) (removed bool) {
		if err := c.DropReplicaIfOrdered(ctx, key, broker, func() error { removed = true; return outcome }); !errors.Is(err, outcome) {
			t.Fatal(err)
		}
		return removed
	}
	if removes(key, 2, nil) {
		t.Fatal("deleted a replica")
	}
	applied(ctx, c, meta.PartitionChange{Key: key, Next: must(c.Partition(ctx, key)).WithTarget([]int{1}).WithMoveFinished()})
	if removes(key, 1, nil) || removes(meta.PartitionKey{TopicID: meta.NewID()}, 2, nil) {
		t.Fatal("deleted on an order to another broker, or for another topic")
	}
	if !removes(key, 2, errors.New("the disk failed")) || !removes(key, 2, nil) || removes(key, 2, nil) {
		t.Fatal("the order should last until it has been carried out, and no longer")
	}
}

func TestOnlyABrokerThatIsNotLiveIsForgotten(t *testing.T) {
	ctx, c := newClient(t)
	live := register(ctx, c, 1)
	broker := must(c.ReadView(ctx)).Brokers[1]
	if _, err := c.ForgetBroker(ctx, 1, broker); !errors.Is(err, ErrConflict) {
		t.Fatalf("forgetting a live broker gave %v", err)
	}
	if err := c.RevokeLease(ctx, live.Registration); err != nil {
		t.Fatal(err)
	}
	must(c.ForgetBroker(ctx, 1, broker))

	// A process that was only paused has not compared its folder with the metadata since.
	was := meta.Broker{FolderID: "folder"}
	if _, err := c.Register(ctx, 1, was, was, meta.Live{Registration: must(c.GrantLease(ctx, time.Minute))}); !errors.Is(err, ErrConflict) {
		t.Fatalf("registering again without a restart gave %v", err)
	}
}
