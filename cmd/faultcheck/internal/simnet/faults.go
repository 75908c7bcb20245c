package simnet

import (
	"slices"
	"time"
)

type faultKind int

const (
	cutDirection faultKind = iota
	cutCalls
	refuseCalls
	delayDirection
)

// fault is a condition of the path between two hosts. It lasts until it is healed.
type fault struct {
	kind     faultKind
	from, to string
	maxDelay time.Duration
}

// Cut stops all packets from one host to another. They wait and arrive after healing, even if
// their sender has closed the connection or died meanwhile. Dials in either direction hang. Cuts
// may overlap, and heal may be called more than once.
func (n *Network) Cut(from, to string) (heal func()) {
	return n.add(&fault{kind: cutDirection, from: from, to: to})
}

// CutCalls is like Cut, but stops both directions of the connections that from dials to to.
// Connections that to dials keep working.
func (n *Network) CutCalls(from, to string) (heal func()) {
	return n.add(&fault{kind: cutCalls, from: from, to: to})
}

// Refuse acts as a firewall that answers with resets. It refuses the connections that from dials to
// to, and resets from's end of those that are open. The other end hears nothing until a keep-alive
// probe fails.
func (n *Network) Refuse(from, to string) (heal func()) {
	heal = n.add(&fault{kind: refuseCalls, from: from, to: to})
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		if c.isDialer && c.local.host == from && c.peer.local.host == to {
			c.abort()
			time.AfterFunc(keepAliveTime, func() {
				n.mu.Lock()
				defer n.mu.Unlock()
				c.peer.abort()
			})
		}
	}
	return heal
}

func (n *Network) refuses(from, to string) bool {
	return slices.ContainsFunc(n.faults, func(f *fault) bool { return f.kind == refuseCalls && f.from == from && f.to == to })
}

// Delay adds a random latency of up to limit to each packet from one host to another. The bytes
// of a connection stay in order.
func (n *Network) Delay(from, to string, limit time.Duration) (heal func()) {
	return n.add(&fault{kind: delayDirection, from: from, to: to, maxDelay: max(limit, 0)})
}

// Reset resets both ends of every connection between two hosts, and drops the bytes in flight.
func (n *Network) Reset(a, b string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		if c.local.host == a && c.peer.local.host == b {
			c.abort()
			c.peer.abort()
		}
	}
}

func (n *Network) add(f *fault) (heal func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = append(n.faults, f)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.faults = slices.DeleteFunc(n.faults, func(other *fault) bool { return other == f })
		n.wakeAll()
	}
}

// carries reports whether a packet can get from one host to another now. fromDialer says whether
// its sender is the end that dialled the connection.
func (n *Network) carries(from, to string, fromDialer bool) bool {
	if m := n.machines[to]; m != nil && m.off {
		return false
	}
	dialer, target := from, to
	if !fromDialer {
		dialer, target = to, from
	}
	return !slices.ContainsFunc(n.faults, func(f *fault) bool {
		return f.kind == cutDirection && f.from == from && f.to == to ||
			f.kind == cutCalls && f.from == dialer && f.to == target
	})
}

// latency draws the time that one packet takes.
func (n *Network) latency(from, to string) time.Duration {
	total := minLatency + time.Duration(n.random.Int64N(int64(maxLatency-minLatency)))
	for _, f := range n.faults {
		if f.kind == delayDirection && f.from == from && f.to == to {
			total += time.Duration(n.random.Int64N(int64(f.maxDelay) + 1))
		}
	}
	return total
}
