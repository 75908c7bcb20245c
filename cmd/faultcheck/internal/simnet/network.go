// Package simnet is an in-memory network of named hosts, whose connections behave like TCP's and
// whose faults a test controls.
//
// It works inside a testing/synctest bubble: callers block only on a sync.Cond, and timers move
// the bytes. It has no goroutines of its own. One mutex, Network.mu, guards all of its state.
package simnet

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"
)

// Every packet takes between these two times to arrive, unless a fault delays it further.
const minLatency, maxLatency = 100 * time.Microsecond, time.Millisecond

// Network connects hosts. A Network that is used in a bubble must be made in that bubble.
type Network struct {
	mu sync.Mutex
	// changed wakes the callers of Dial and Accept.
	changed  sync.Cond
	random   *rand.Rand
	machines map[string]*machine
	// conns holds both ends of each connection. It is a slice so that faults visit the
	// connections, and draw random numbers for them, in the same order in every run.
	conns    []*conn
	faults   []*fault
	lastPort int
	closed   bool
}

// machine is a host from one boot until it loses power.
type machine struct {
	name      string
	off       bool
	listeners map[int]*listener
}

// New returns a network whose latencies are drawn from seed.
func New(seed uint64) *Network {
	n := &Network{random: rand.New(rand.NewPCG(seed, 0)), machines: map[string]*machine{}, lastPort: 32767}
	n.changed.L = &n.mu
	return n
}

// Host starts a new process on the named host, and boots the host if it is new or powered off.
// Other processes on the host keep running.
func (n *Network) Host(name string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old := n.machines[name]; old == nil || old.off {
		n.machines[name] = &machine{name: name, listeners: map[int]*listener{}}
		for _, c := range n.conns {
			if c.host.machine == old {
				c.peer.probeLater()
			}
		}
		n.wakeAll()
	}
	return &Host{network: n, machine: n.machines[name]}
}

// Close makes every call fail, including those that are blocked, and drops the bytes in flight.
func (n *Network) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, c := range n.conns {
		c.closed = true
		c.dropOutbox()
	}
	n.wakeAll()
}

// wakeAll makes every blocked call and every waiting packet look at the network's state again.
func (n *Network) wakeAll() {
	n.changed.Broadcast()
	for _, c := range n.conns {
		c.changed.Broadcast()
		c.retransmit()
	}
}

// wait releases the mutex until cond is signalled or the deadline, unless it is zero, has come.
func wait(cond *sync.Cond, deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { wake(cond) }).Stop()
	}
	cond.Wait()
}

// wake signals cond for a caller that does not hold the mutex.
func wake(cond *sync.Cond) {
	cond.L.Lock()
	defer cond.L.Unlock()
	cond.Broadcast()
}

func hasPassed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// address is a net.Addr with a host's name in place of an IP address.
type address struct {
	host string
	port int
}

func (address) Network() string  { return "tcp" }
func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }
