package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func placeOn(racks []string, partitions, replicas int) []meta.Partition {
	view := &meta.View{Brokers: map[int]meta.Broker{}}
	for i, rack := range racks {
		view.Brokers[i+1] = meta.Broker{Rack: rack}
	}
	return Place(view, slices.Collect(maps.Keys(view.Brokers)), meta.Topic{Replicas: replicas}, partitions)
}

func spread(counts []int) int { return slices.Max(counts) - slices.Min(counts) }

// checkPlacement checks that the brokers' counts of leaders and of replicas differ by at most
// one, and that each partition is on as many racks as possible.
func checkPlacement(t *testing.T, racks []string, partitions, replicas int) {
	t.Helper()
	leaders, held := make([]int, len(racks)), make([]int, len(racks))
	rackCount := len(slices.Compact(slices.Sorted(slices.Values(racks))))
	for _, p := range placeOn(racks, partitions, replicas) {
		used := map[string]bool{}
		for _, id := range p.Replicas {
			held[id-1]++
			used[racks[id-1]] = true
		}
		leaders[p.Leader-1]++
		if len(slices.Compact(p.ISR)) != replicas || p.Leader != p.Replicas[0] || len(used) != min(replicas, rackCount) {
			t.Fatalf("%d × %d on %q: %+v", partitions, replicas, racks, p)
		}
	}
	if spread(leaders) > 1 || spread(held) > 1 {
		t.Errorf("%d × %d on %q: leaders %v, replicas %v", partitions, replicas, racks, leaders, held)
	}
}

func TestPlacementIsEvenOverBrokersAndRacks(t *testing.T) {
	for _, shape := range [][2]int{{1, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 5}, {1, 7}, {2, 2}, {2, 3}, {3, 1}, {3, 2}, {3, 3}, {4, 2}} {
		var racks []string
		for i := range shape[0] * shape[1] {
			racks = append(racks, fmt.Sprint("rack-", i/shape[1]))
		}
		for replicas := 1; replicas <= min(5, len(racks)); replicas++ {
			for partitions := 1; partitions <= 30; partitions++ {
				checkPlacement(t, racks, partitions, replicas)
			}
		}
	}
}

func TestSpreadingOverRacksTakesPriorityOverEvenCounts(t *testing.T) {
	for _, p := range placeOn([]string{"a", "a", "a", "b"}, 12, 2) {
		if !p.InSync(4) {
			t.Fatalf("%v are all in one rack", p.Replicas)
		}
	}
}

func TestABrokersLeadershipsHaveDifferentSuccessors(t *testing.T) {
	successors := make([]int, 2)
	for _, p := range placeOn([]string{"", "", ""}, 12, 3) {
		if p.Leader == 1 {
			successors[p.Replicas[1]-2]++
		}
	}
	if spread(successors) > 0 {
		t.Fatalf("brokers 2 and 3 would take over %v of broker 1's partitions", successors)
	}
}
