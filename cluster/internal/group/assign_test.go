package group

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// drawGroup generates sorted member names, and the member that holds each partition, or "" for
// none.
func drawGroup(t *rapid.T, maxMembers, maxPartitions int) (members, holders []string) {
	for i := range rapid.IntRange(1, maxMembers).Draw(t, "members") {
		members = append(members, strconv.Itoa(i))
	}
	slices.Sort(members)
	return members, rapid.SliceOfN(rapid.SampledFrom(append([]string{""}, members...)), 1, maxPartitions).Draw(t, "owners")
}

func isEven(members, target []string) bool {
	counts := map[string]int{}
	for _, member := range members {
		counts[member] = 0
	}
	for _, member := range target {
		counts[member]++
	}
	quotas := slices.Sorted(maps.Values(counts))
	return len(counts) == len(members) && quotas[len(quotas)-1]-quotas[0] <= 1
}

func moves(holders, target []string) (n int) {
	for p, holder := range holders {
		if holder != "" && holder != target[p] {
			n++
		}
	}
	return n
}

// fewestMoves tries every way to complete target, and returns the fewest partitions that change
// member in any even assignment.
func fewestMoves(members, holders, target []string) int {
	fewest := len(holders)
	if len(target) == len(holders) {
		if isEven(members, target) {
			return moves(holders, target)
		}
		return fewest
	}
	for _, member := range members {
		fewest = min(fewest, fewestMoves(members, holders, append(target, member)))
	}
	return fewest
}

func TestNoEvenAssignmentMakesFewerMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, holders := drawGroup(t, 4, 7)
		target := assignPartitions(members, holders)
		if got, fewest := moves(holders, target), fewestMoves(members, holders, nil); !isEven(members, target) || got != fewest {
			t.Fatalf("%q takes %d moves, and an even assignment takes %d", target, got, fewest)
		}
	})
}

func TestAssignmentIsEvenAndStableWhileItIsCarriedOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, holders := drawGroup(t, 30, 120)
		target := assignPartitions(members, holders)
		if !isEven(members, target) {
			t.Fatalf("%q is not even", target)
		}
		for _, p := range rapid.SliceOfN(rapid.IntRange(0, len(holders)-1), 0, 200).Draw(t, "steps") {
			if holders[p] == "" {
				holders[p] = target[p]
			} else if holders[p] != target[p] {
				holders[p] = ""
			}
			if now := assignPartitions(members, holders); !slices.Equal(now, target) {
				t.Fatalf("with the owners %q the target went from %q to %q", holders, target, now)
			}
		}
	})
}
