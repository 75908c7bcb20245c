package meta

import (
	"slices"
)

// Move is the move of one replica between two brokers. From is 0 if the replica is only added,
// and To is 0 if it is only removed.
type Move struct{ From, To int }

// Moving reports whether the partition's replicas, or their order, are being changed.
func (p Partition) Moving() bool { return len(p.Target) > 0 }

// TargetReplicas returns the replicas that the partition will have when its move, if any, has
// finished.
func (p Partition) TargetReplicas() []int {
	if p.Moving() {
		return p.Target
	}
	return p.Replicas
}

// OriginalReplicas returns the replicas that the partition had before its current move, if any,
// began.
func (p Partition) OriginalReplicas() []int { return idsExcept(p.Replicas, p.Adding...) }

// Bootstrapping reports whether the broker's replica was added by the current move and is not
// in sync yet.
func (p Partition) Bootstrapping(broker int) bool {
	return slices.Contains(p.Adding, broker) && !p.InSync(broker)
}

// ISRWithDepartingFirst returns the in-sync set, starting with the members that a move
// is to drop. The caller must not change it.
func (p Partition) ISRWithDepartingFirst() []int {
	if !p.Moving() {
		return p.ISR
	}
	departing := idsExcept(p.ISR, p.Target...)
	return append(departing, idsExcept(p.ISR, departing...)...)
}

// Moves returns the partition's unfinished moves, by pairing each replica that is to be removed
// with one that is to be added.
func (p Partition) Moves() []Move {
	if !p.Moving() {
		return nil
	}
	from, to := idsExcept(p.Replicas, p.Target...), idsExcept(p.Target, p.OriginalReplicas()...)
	moves := make([]Move, max(len(from), len(to)))
	for i, id := range from {
		moves[i].From = id
	}
	for i, id := range to {
		moves[i].To = id
	}
	return moves
}

// WithTarget returns p with a new Target. It does not add or remove a replica itself.
func (p Partition) WithTarget(target []int) Partition {
	if p.Target = target; len(p.Adding) == 0 && slices.Equal(target, p.Replicas) {
		p.Target = nil
	}
	return p
}

// WithReplica returns p with a new replica, which is outside the in-sync set.
func (p Partition) WithReplica(broker int) Partition {
	p.Replicas = append(slices.Clone(p.Replicas), broker)
	p.Adding = append(slices.Clone(p.Adding), broker)
	return p
}

// CancelledReplicas returns the replicas that a move added, but that are no longer in Target
// and are not in sync.
func (p Partition) CancelledReplicas() []int {
	return idsExcept(idsExcept(p.Adding, p.Target...), p.ISR...)
}

// WithReplicasDropped returns p without the replicas on these brokers, and lists the brokers in
// Dropped so that they delete their data. It begins a new leader epoch, so that a removed
// replica's progress is never mistaken for that of a later replica on the same broker.
func (p Partition) WithReplicasDropped(brokers []int) Partition {
	if len(brokers) > 0 {
		p.Replicas, p.ISR, p.Adding = idsExcept(p.Replicas, brokers...), idsExcept(p.ISR, brokers...), idsExcept(p.Adding, brokers...)
		p.Dropped = slices.Concat(p.Dropped, brokers)
		p.Epoch++
	}
	return p
}

// WithMoveFinished returns p with Target as its replicas, and with every other replica removed.
func (p Partition) WithMoveFinished() Partition {
	p = p.WithReplicasDropped(idsExcept(p.Replicas, p.Target...))
	p.Replicas, p.Target, p.Adding = p.Target, nil, nil
	return p
}

// WithoutDropOrder returns p with the broker removed from Dropped, the list of former replicas that
// must still delete their data.
func (p Partition) WithoutDropOrder(broker int) Partition {
	p.Dropped = idsExcept(p.Dropped, broker)
	return p
}

// idsExcept returns a copy of ids without the unwanted ones.
func idsExcept(ids []int, unwanted ...int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return slices.Contains(unwanted, id) })
}
