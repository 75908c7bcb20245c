package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// groupState is a group's data from etcd, together with the assignment of partitions to members
// that is computed from them. It is immutable.
type groupState struct {
	*meta.Group
	// holders and target are indexed by partition. holders names the member that holds the
	// partition now, and target the member that should. "" means no member.
	holders, target []string
}

func newGroupState(g *meta.Group, partitions int) *groupState {
	holders := make([]string, partitions)
	for p := range holders {
		holders[p] = holderOf(g, p)
	}
	return &groupState{Group: g, holders: holders, target: assignPartitions(slices.Sorted(maps.Keys(g.Live)), holders)}
}

// holderOf returns the member that holds a partition, or "" if none does.
func holderOf(g *meta.Group, partition int) string {
	if claim := g.Claims[partition]; !claim.Released && isLive(g, claim.Member) {
		return claim.Member
	}
	return ""
}

func isLive(g *meta.Group, member string) bool {
	_, live := g.Live[member]
	return live
}

// partitionsHeldBy returns the partitions that the member holds.
func (s *groupState) partitionsHeldBy(member string) []int {
	return s.partitionsWhere(func(p int) bool { return s.holders[p] == member })
}

// partitionsToRelease returns the partitions that the member holds but that are assigned to another
// member.
func (s *groupState) partitionsToRelease(member string) []int {
	return s.partitionsWhere(func(p int) bool { return s.holders[p] == member && s.target[p] != member })
}

// claimablePartitions returns the partitions that are assigned to the member and that no member
// holds.
func (s *groupState) claimablePartitions(member string) []int {
	return s.partitionsWhere(func(p int) bool { return s.holders[p] == "" && s.target[p] == member })
}

func (s *groupState) partitionsWhere(match func(partition int) bool) (partitions []int) {
	for p := range s.holders {
		if match(p) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// claimOf returns a partition's claim. If nothing has been committed since the group was
// created or last reset, the claim has the group's start offset.
func claimOf(g *meta.Group, partition int) meta.Claim {
	claim, claimed := g.Claims[partition]
	start := g.Start.Partition(partition)
	claim.CommittedAt = cmp.Or(claim.CommittedAt, start.CommittedAt)
	if !claimed || claim.Resets != start.Resets {
		claim.Offset, claim.Epoch, claim.Resets, claim.DeletesFrom = start.Offset, start.Epoch, start.Resets, start.DeletesFrom
	}
	return claim
}

// dataLossAdjuster lowers a group's offsets to account for the data losses that a view records for
// the group's topic.
type dataLossAdjuster struct {
	view    *meta.View
	topicID string
}

// positionAfterLosses returns a claim's offset, lowered if an operator has accepted the loss of
// records before it. The result has the view's leader epoch, so a loss that the view does not show
// yet will still lower any offset that is read from this position.
func (l dataLossAdjuster) positionAfterLosses(partition int, claim meta.Claim) meta.EpochPosition {
	p := l.view.Partition(meta.PartitionKey{TopicID: l.topicID, Index: partition})
	return meta.EpochPosition{Partition: partition, Offset: p.OffsetAfterLosses(claim.Offset, claim.Epoch), Epoch: p.Epoch, DeletesFrom: claim.DeletesFrom}
}

// committedPosition returns the position from which the group continues in a partition.
func (l dataLossAdjuster) committedPosition(g *meta.Group, partition int) meta.EpochPosition {
	return l.positionAfterLosses(partition, claimOf(g, partition))
}

// withPartitionsReset returns start with the given partitions reset to the positions.
func withPartitionsReset(start meta.GroupStart, positions []meta.EpochPosition) meta.GroupStart {
	starts := slices.Clone(start.Starts)
	for _, m := range positions {
		for len(starts) <= m.Partition {
			starts = append(starts, meta.StartOffset{})
		}
		s := &starts[m.Partition]
		s.Offset, s.Epoch, s.Resets, s.DeletesFrom = m.Offset, m.Epoch, s.Resets+1, m.DeletesFrom
	}
	return meta.GroupStart{Starts: starts}
}
