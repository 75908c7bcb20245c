package meta

import (
	"slices"
)

// Move is one copy of a partition on its way. From is 0 for a copy that is
// added, and To for one that is dropped.
type Move struct{ From, To int }

// Moving reports whether the partition is bound for other replicas, or for
// another order of them.
func (p Partition) Moving() bool { return len(p.Target) > 0 }

// TargetReplicas returns the replicas that the partition has once it is at rest.
func (p Partition) TargetReplicas() []int {
	if p.Moving() {
		return p.Target
	}
	return p.Replicas
}

// OriginalReplicas returns the replicas that the partition had when it was last at rest.
func (p Partition) OriginalReplicas() []int { return except(p.Replicas, p.Adding...) }

// Bootstrapping reports whether the broker's copy is new, and not yet in sync.
func (p Partition) Bootstrapping(broker int) bool {
	return slices.Contains(p.Adding, broker) && !p.InSync(broker)
}

// DepartingFirst returns the in-sync set, starting with the members that a move
// is to drop. The caller must not change it.
func (p Partition) DepartingFirst() []int {
	if !p.Moving() {
		return p.ISR
	}
	departing := except(p.ISR, p.Target...)
	return append(departing, except(p.ISR, departing...)...)
}

// Moves pairs the copies that are to go with those that are to come.
func (p Partition) Moves() []Move {
	if !p.Moving() {
		return nil
	}
	from, to := except(p.Replicas, p.Target...), except(p.Target, p.OriginalReplicas()...)
	moves := make([]Move, max(len(from), len(to)))
	for i, id := range from {
		moves[i].From = id
	}
	for i, id := range to {
		moves[i].To = id
	}
	return moves
}

// WithTarget returns p with a new destination. It neither adds nor drops a replica.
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

// CancelledReplicas returns the new copies that are neither in sync nor wanted any more.
func (p Partition) CancelledReplicas() []int { return except(except(p.Adding, p.Target...), p.ISR...) }

// WithoutReplicas returns p without some replicas, and with orders to delete them. That
// begins a new epoch, so that nothing known of such a copy can be credited to a
// later one on the same broker.
func (p Partition) WithoutReplicas(brokers []int) Partition {
	if len(brokers) > 0 {
		p.Replicas, p.ISR, p.Adding = except(p.Replicas, brokers...), except(p.ISR, brokers...), except(p.Adding, brokers...)
		p.Dropped = slices.Concat(p.Dropped, brokers)
		p.Epoch++
	}
	return p
}

// WithMoveFinished returns p at rest on its target, dropping every other copy.
func (p Partition) WithMoveFinished() Partition {
	p = p.WithoutReplicas(except(p.Replicas, p.Target...))
	p.Replicas, p.Target, p.Adding = p.Target, nil, nil
	return p
}

// WithoutDropOrder returns p without its order to the broker.
func (p Partition) WithoutDropOrder(broker int) Partition {
	p.Dropped = except(p.Dropped, broker)
	return p
}

// except returns a copy of ids without the unwanted ones.
func except(ids []int, unwanted ...int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return slices.Contains(unwanted, id) })
}
