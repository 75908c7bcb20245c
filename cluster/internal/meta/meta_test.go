package meta

import (
	"slices"
	"testing"
)

func TestOffsetsAreLoweredByLaterLosses(t *testing.T) {
	var p Partition
	for offset := range int64(maxLosses + 5) {
		p = p.WithLeader(1, 1).WithLoss(100 + offset)
	}
	for _, c := range []struct {
		offset int64
		epoch  int32
		want   int64
	}{{500, 0, 100}, {50, 0, 50}, {500, p.Epoch - 1, 120}, {500, p.Epoch, 500}} {
		if got := p.OffsetAfterLosses(c.offset, c.epoch); got != c.want || len(p.Losses) != maxLosses {
			t.Errorf("offset %d of epoch %d survives as %d, want %d", c.offset, c.epoch, got, c.want)
		}
	}
}

func TestMovesPairRemovedReplicasWithAddedOnes(t *testing.T) {
	p := Partition{Replicas: []int{1, 2, 3}}
	for _, c := range []struct {
		Partition
		want []Move
	}{
		{p.WithTarget([]int{3, 2, 1}), nil},
		{p.WithTarget([]int{4, 2, 5}), []Move{{1, 4}, {3, 5}}},
		{p.WithTarget([]int{4, 2, 3}).WithReplica(4), []Move{{1, 4}}},
		{p.WithTarget([]int{1, 2, 3, 4}), []Move{{To: 4}}},
		{p.WithTarget([]int{4, 2, 3}).WithReplica(4).WithTarget([]int{1, 2, 3}), []Move{{From: 4}}},
	} {
		if got := c.Moves(); !slices.Equal(got, c.want) {
			t.Errorf("%+v has the moves %v, want %v", c.Partition, got, c.want)
		}
	}
}

func TestLossesOfARestoreNeverCountAsAcceptedOnes(t *testing.T) {
	placement := Partition{Epoch: 3}.WithLoss(7).placement()
	for epoch := range int32(maxRestoreLosses + 5) {
		placement = placement.WithRestoreLoss(10+epoch, 20+int64(epoch))
	}
	p := placement.Partition()
	if len(p.Losses) != 1+maxRestoreLosses || !p.LostDataSinceEpoch(2) || p.LostDataSinceEpoch(3) || p.OffsetAfterLosses(500, 3) != 20 {
		t.Fatalf("after many restores the losses are %v", p.Losses)
	}
	// A group's epoch is never below that of the last restore, so only these losses may lower it.
	for p.Epoch = 100; p.Epoch < 100+2*maxLosses; p.Epoch++ {
		p = p.WithLoss(400)
	}
	if len(p.Losses) != maxLosses+maxRestoreLosses || !p.LostDataSinceEpoch(99) {
		t.Fatalf("after many elections the losses are %v", p.Losses)
	}
	restoredOnly := Placement{Epoch: 10}.WithRestoreLoss(10, 20).Partition()
	for range 2 * maxLosses {
		restoredOnly = restoredOnly.WithLeader(1, 1).WithLoss(400)
	}
	if got := restoredOnly.OffsetAfterLosses(500, 10); got != 400 {
		t.Fatalf("a group is lowered to %d, want 400", got)
	}
}
