package group

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// drawGroup returns members in order, and an owner or "" for each partition.
func drawGroup(t *rapid.T, maxMembers, maxPartitions int) (members, owners []string) {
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
	shares := slices.Sorted(maps.Values(counts))
	return len(counts) == len(members) && shares[len(shares)-1]-shares[0] <= 1
}

func moves(owners, target []string) (n int) {
	for p, owner := range owners {
		if owner != "" && owner != target[p] {
			n++
		}
	}
	return n
}

// fewestMoves tries every way to complete a target.
func fewestMoves(members, owners, target []string) int {
	fewest := len(owners)
	if len(target) == len(owners) {
		if isEven(members, target) {
			return moves(owners, target)
		}
		return fewest
	}
	for _, member := range members {
		fewest = min(fewest, fewestMoves(members, owners, append(target, member)))
	}
	return fewest
}

func TestNoEvenAssignmentMakesFewerMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, owners := drawGroup(t, 4, 7)
		target := assign(members, owners)
		if got, fewest := moves(owners, target), fewestMoves(members, owners, nil); !isEven(members, target) || got != fewest {
			t.Fatalf("%q takes %d moves, and an even assignment takes %d", target, got, fewest)
		}
	})
}

func TestAssignmentIsEvenAndHoldsStillWhileItIsCarriedOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, owners := drawGroup(t, 30, 120)
		target := assign(members, owners)
		if !isEven(members, target) {
			t.Fatalf("%q is not even", target)
		}
		for _, p := range rapid.SliceOfN(rapid.IntRange(0, len(owners)-1), 0, 200).Draw(t, "steps") {
			if owners[p] == "" {
				owners[p] = target[p]
			} else if owners[p] != target[p] {
				owners[p] = ""
			}
			if now := assign(members, owners); !slices.Equal(now, target) {
				t.Fatalf("with the owners %q the target went from %q to %q", owners, target, now)
			}
		}
	})
}
