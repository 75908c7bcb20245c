package group

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// state is a group's records with what follows from them. It never changes.
type state struct {
	*meta.Group
	// owners and target name, by partition, the member that has it and the one
	// that should; "" is nobody.
	owners, target []string
}

func newState(g *meta.Group, partitions int) *state {
	owners := make([]string, partitions)
	for p := range owners {
		if claim := g.Claims[p]; !claim.Released && isLive(g, claim.Member) {
			owners[p] = claim.Member
		}
	}
	return &state{Group: g, owners: owners, target: assign(slices.Sorted(maps.Keys(g.Live)), owners)}
}

func isLive(g *meta.Group, member string) bool {
	_, live := g.Live[member]
	return live
}

// owned returns the partitions that the member has.
func (s *state) owned(member string) []int {
	return s.where(func(p int) bool { return s.owners[p] == member })
}

// surplus returns the partitions that the member has to give up.
func (s *state) surplus(member string) []int {
	return s.where(func(p int) bool { return s.owners[p] == member && s.target[p] != member })
}

// claimable returns the free partitions that are meant for the member.
func (s *state) claimable(member string) []int {
	return s.where(func(p int) bool { return s.owners[p] == "" && s.target[p] == member })
}

func (s *state) where(match func(partition int) bool) (partitions []int) {
	for p := range s.owners {
		if match(p) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// claimOf returns a partition's claim, with the offset that the group started
// at or was reset to unless there has been a commit since.
func claimOf(g *meta.Group, partition int) meta.Claim {
	claim, claimed := g.Claims[partition]
	if start := g.Start.Partition(partition); !claimed || claim.Resets != start.Resets {
		claim.Offset, claim.Epoch, claim.Resets = start.Offset, start.Epoch, start.Resets
	}
	return claim
}

// logs tells what has become of a topic's partitions, as far as a view knows.
type logs struct {
	view    *meta.View
	topicID string
}

// mark returns where a claim's offset stands now: lower, if an operator has
// accepted the loss of records before it. The epoch is the view's, so a loss
// that the view does not know yet will lower whatever is read from this mark.
func (l logs) mark(partition int, claim meta.Claim) meta.EpochPosition {
	p := l.view.Partition(meta.PartitionKey{TopicID: l.topicID, Index: partition})
	return meta.EpochPosition{Partition: partition, Offset: p.OffsetAfterLosses(claim.Offset, claim.Epoch), Epoch: p.Epoch}
}

// committed returns the place from which the group goes on in a partition.
func (l logs) committed(g *meta.Group, partition int) meta.EpochPosition {
	return l.mark(partition, claimOf(g, partition))
}

// restart returns the charter with the group reset to the marks.
func restart(charter meta.GroupStart, marks []meta.EpochPosition) meta.GroupStart {
	starts := slices.Clone(charter.Starts)
	for _, m := range marks {
		for len(starts) <= m.Partition {
			starts = append(starts, meta.StartOffset{})
		}
		starts[m.Partition] = meta.StartOffset{Offset: m.Offset, Epoch: m.Epoch, Resets: starts[m.Partition].Resets + 1}
	}
	return meta.GroupStart{Starts: starts}
}
