package simnet

import "time"

// keepAliveTime is how long Go lets a TCP connection be idle before it probes the other end.
const keepAliveTime = 15 * time.Second

type packetKind int

const (
	dataPacket packetKind = iota
	eofPacket
	resetPacket
)

type packet struct {
	kind packetKind
	data []byte
	// dueAt is the earliest time of arrival. A packet also waits for those that were sent before it.
	dueAt time.Time
	// held marks a packet that has not left yet, because its process is paused.
	held bool
}

func (c *conn) latency() time.Duration {
	return c.host.network.latency(c.local.host, c.peer.local.host)
}

func (c *conn) send(kind packetKind, data []byte) {
	if c.gotReset {
		return
	}
	latency := c.latency()
	held := c.host.pauses > 0 && !c.host.isDead()
	c.outbox = append(c.outbox, packet{kind: kind, data: data, dueAt: time.Now().Add(latency), held: held})
	if c.timer == nil && c.canDeliver() {
		c.timer = time.AfterFunc(latency, c.deliver)
	}
}

// canDeliver reports whether the outbox has a packet that only time keeps from arriving.
func (c *conn) canDeliver() bool {
	return len(c.outbox) > 0 && !c.outbox[0].held &&
		c.host.network.carries(c.local.host, c.peer.local.host, c.isDialer)
}

// retransmit restarts the delivery of packets that were waiting for a fault to end.
func (c *conn) retransmit() {
	if c.timer == nil && c.canDeliver() {
		c.timer = time.AfterFunc(c.latency(), c.deliver)
	}
}

// deliver hands the packets that are due to the peer, and sets the timer for the next one.
func (c *conn) deliver() {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.timer = nil
	for c.canDeliver() {
		p := c.outbox[0]
		if remaining := time.Until(p.dueAt); remaining > 0 {
			c.timer = time.AfterFunc(remaining, c.deliver)
			return
		}
		c.outbox[0], c.outbox = packet{}, c.outbox[1:]
		c.peer.receive(p)
	}
}

func (c *conn) receive(p packet) {
	switch {
	case p.kind == resetPacket:
		c.abort()
	case p.kind == eofPacket:
		c.gotEOF = true
	case c.closed:
		c.send(resetPacket, nil)
	default:
		c.inbox.Write(p.data)
	}
	c.changed.Broadcast()
}

// abort resets this end. Bytes that have already arrived can still be read, as on Linux.
func (c *conn) abort() {
	c.gotReset = true
	c.dropOutbox()
	c.changed.Broadcast()
}

func (c *conn) dropOutbox() {
	c.outbox = nil
	if c.timer != nil && c.timer.Stop() {
		c.timer = nil
	}
}

func (c *conn) releaseHeld() {
	for i := range c.outbox {
		c.outbox[i].held = false
	}
}

// probeLater sends a keep-alive probe, which a peer whose host has rebooted answers with a reset.
func (c *conn) probeLater() {
	time.AfterFunc(keepAliveTime, func() {
		c.changed.L.Lock()
		defer c.changed.L.Unlock()
		if !c.closed {
			c.send(dataPacket, nil)
		}
	})
}
