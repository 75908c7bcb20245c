package meta

import (
	"context"
	"errors"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Move is one copy of a partition on its way. From is 0 for a copy that is
// added, and To for one that is dropped.
type Move struct{ From, To int }

// Moving reports whether the partition is bound for other replicas, or for
// another order of them.
func (p Partition) Moving() bool { return len(p.Target) > 0 }

// Destination returns the replicas that the partition has once it is at rest.
func (p Partition) Destination() []int {
	if p.Moving() {
		return p.Target
	}
	return p.Replicas
}

// Origin returns the replicas that the partition had when it was last at rest.
func (p Partition) Origin() []int { return except(p.Replicas, p.Adding...) }

// Filling reports whether the broker's copy is new, and not yet in sync.
func (p Partition) Filling(broker int) bool {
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
	from, to := except(p.Replicas, p.Target...), except(p.Target, p.Origin()...)
	moves := make([]Move, max(len(from), len(to)))
	for i, id := range from {
		moves[i].From = id
	}
	for i, id := range to {
		moves[i].To = id
	}
	return moves
}

// BoundFor returns p with a new destination. It neither adds nor drops a replica.
func (p Partition) BoundFor(target []int) Partition {
	if p.Target = target; len(p.Adding) == 0 && slices.Equal(target, p.Replicas) {
		p.Target = nil
	}
	return p
}

// Joined returns p with a new replica, which is outside the in-sync set.
func (p Partition) Joined(broker int) Partition {
	p.Replicas = append(slices.Clone(p.Replicas), broker)
	p.Adding = append(slices.Clone(p.Adding), broker)
	return p
}

// Abandoned returns the new copies that are neither in sync nor wanted any more.
func (p Partition) Abandoned() []int { return except(except(p.Adding, p.Target...), p.ISR...) }

// Dropping returns p without some replicas, and with orders to delete them. That
// begins a new epoch, so that nothing known of such a copy can be credited to a
// later one on the same broker.
func (p Partition) Dropping(brokers []int) Partition {
	if len(brokers) > 0 {
		p.Replicas, p.ISR, p.Adding = except(p.Replicas, brokers...), except(p.ISR, brokers...), except(p.Adding, brokers...)
		p.Dropped = slices.Concat(p.Dropped, brokers)
		p.Epoch++
	}
	return p
}

// Arrived returns p at rest on its target, dropping every other copy.
func (p Partition) Arrived() Partition {
	p = p.Dropping(except(p.Replicas, p.Target...))
	p.Replicas, p.Target, p.Adding = p.Target, nil, nil
	return p
}

// Discharged returns p without its order to the broker.
func (p Partition) Discharged(broker int) Partition {
	p.Dropped = except(p.Dropped, broker)
	return p
}

// CarryOutDrop calls remove if etcd itself, and not just a cached view, orders
// the broker to delete its copy of the partition. It then records that as done.
func (c *Client) CarryOutDrop(ctx context.Context, key PartitionKey, broker int, remove func() error) error {
	for {
		p, err := c.Partition(ctx, key)
		if err != nil || !slices.Contains(p.Dropped, broker) {
			return err
		}
		if err := remove(); err != nil {
			return err
		}
		name := c.keys.partition(key)
		if _, err := c.write(ctx, when(Unchanged(name, p.Revision)), Put(name, p.Discharged(broker))); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// UpdateBroker replaces the record that had b.Revision.
func (c *Client) UpdateBroker(ctx context.Context, id int, b Broker) (revision int64, err error) {
	return c.write(ctx, when(Unchanged(c.keys.broker(id), b.Revision)), Put(c.keys.broker(id), b))
}

// ForgetBroker removes the record that had b.Revision, unless the broker is live.
func (c *Client) ForgetBroker(ctx context.Context, id int, b Broker) (revision int64, err error) {
	key := c.keys.broker(id)
	return c.write(ctx, when(Unchanged(key, b.Revision), Unchanged(c.keys.live(id), 0)), clientv3.OpDelete(key))
}

// except returns a copy of ids without the unwanted ones.
func except(ids []int, unwanted ...int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return slices.Contains(unwanted, id) })
}
