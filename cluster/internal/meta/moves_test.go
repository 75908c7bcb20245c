package meta

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func TestAMovedCopyIsDeletedOnlyOnAnOrderInEtcd(t *testing.T) {
	ctx, c := newClient(t)
	key := PartitionKey{TopicID: create(ctx, c, "orders", 1).ID}
	removes := func(key PartitionKey, broker int, outcome error) (removed bool) {
		if err := c.CarryOutDrop(ctx, key, broker, func() error { removed = true; return outcome }); !errors.Is(err, outcome) {
			t.Fatal(err)
		}
		return removed
	}
	if removes(key, 2, nil) {
		t.Fatal("deleted a replica")
	}
	applied(ctx, c, Change{Key: key, Next: must(c.Partition(ctx, key)).BoundFor([]int{1}).Arrived()})
	if removes(key, 1, nil) || removes(PartitionKey{TopicID: NewID()}, 2, nil) {
		t.Fatal("deleted on an order to another broker, or for another topic")
	}
	if !removes(key, 2, errors.New("the disk failed")) || !removes(key, 2, nil) || removes(key, 2, nil) {
		t.Fatal("the order should last until it has been carried out, and no longer")
	}
}

func TestOnlyABrokerThatIsNotLiveIsForgotten(t *testing.T) {
	ctx, c := newClient(t)
	live := register(ctx, c, 1)
	broker := must(c.List(ctx)).Brokers[1]
	if _, err := c.ForgetBroker(ctx, 1, broker); !errors.Is(err, ErrConflict) {
		t.Fatalf("forgetting a live broker gave %v", err)
	}
	if err := c.Revoke(ctx, live.Registration); err != nil {
		t.Fatal(err)
	}
	must(c.ForgetBroker(ctx, 1, broker))

	// A process that was only paused has not taken stock of its folder since.
	was := Broker{FolderID: "folder"}
	if _, err := c.Register(ctx, 1, was, was, Live{Registration: must(c.Grant(ctx, time.Minute))}); !errors.Is(err, ErrConflict) {
		t.Fatalf("registering again without a restart gave %v", err)
	}
}

func TestMovesPairWhatGoesWithWhatComes(t *testing.T) {
	p := Partition{Replicas: []int{1, 2, 3}}
	for _, c := range []struct {
		Partition
		want []Move
	}{
		{p.BoundFor([]int{3, 2, 1}), nil},
		{p.BoundFor([]int{4, 2, 5}), []Move{{1, 4}, {3, 5}}},
		{p.BoundFor([]int{4, 2, 3}).Joined(4), []Move{{1, 4}}},
		{p.BoundFor([]int{1, 2, 3, 4}), []Move{{To: 4}}},
		{p.BoundFor([]int{4, 2, 3}).Joined(4).BoundFor([]int{1, 2, 3}), []Move{{From: 4}}},
	} {
		if got := c.Moves(); !slices.Equal(got, c.want) {
			t.Errorf("%+v has the moves %v, want %v", c.Partition, got, c.want)
		}
	}
}
