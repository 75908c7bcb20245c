package simnet

import (
	"slices"
	"sync"
)

// Host is one process's access to the network.
type Host struct {
	network *Network
	machine *machine
	killed  bool
	// pauses counts the calls of Pause that have not been resumed.
	pauses int
}

func (h *Host) isDead() bool { return h.killed || h.machine.off || h.network.closed }

// Kill ends the process. Its listeners close, and its peers receive what it had already sent and
// then an end of file or a reset. What it wrote during a pause that has not ended is lost. Every
// later call on h, its listeners and its connections fails with net.ErrClosed.
func (h *Host) Kill() {
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.isDead() {
		return
	}
	h.killed, h.pauses = true, 0
	for port, l := range h.machine.listeners {
		if l.host == h {
			delete(h.machine.listeners, port)
		}
	}
	for _, c := range n.conns {
		if c.host == h {
			c.outbox = slices.DeleteFunc(c.outbox, func(p packet) bool { return p.held && p.kind == dataPacket })
			c.releaseHeld()
			c.close()
		}
	}
	n.wakeAll()
}

// PowerOff ends every process on the host as Kill does, but the bytes that they have in flight are
// lost and their peers hear nothing. Dials to the host hang until Network.Host boots it again. From
// then on, an old connection is reset when its peer writes to it, or else by a keep-alive probe
// after 15 seconds.
func (h *Host) PowerOff() {
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.machine.off {
		return
	}
	h.machine.off = true
	for _, c := range n.conns {
		if c.host.machine == h.machine {
			c.closed = true
			c.dropOutbox()
			// A peer that is blocked on a full window must write again to learn of the reset.
			c.peer.unread -= c.inbox.Len()
			c.inbox.Reset()
		}
	}
	n.wakeAll()
}

// Pause keeps the process from reading, accepting and dialling, and holds back what it writes,
// until resume is called. Its deadlines still expire. Others can still connect and write to it,
// as they can to a process that got SIGSTOP. Pauses may overlap.
func (h *Host) Pause() (resume func()) {
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.isDead() {
		return func() {}
	}
	h.pauses++
	return sync.OnceFunc(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if h.pauses = max(h.pauses-1, 0); h.pauses > 0 {
			return
		}
		for _, c := range n.conns {
			if c.host == h {
				c.releaseHeld()
			}
		}
		n.wakeAll()
	})
}
