package daemon

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"syscall"
)

const (
	// reservedFiles are for a broker's segments, its embedded etcd and its replication.
	reservedFiles  = 384
	minConnections = 64
)

// capacity is what one broker takes on at once.
type capacity struct{ connections, requests int }

// capacityOf keeps connections from using up the files that the logs need.
// Requests stop short of the connections, so that health checks and other
// brokers always find one.
func capacityOf(c Config, brokersInProcess int) capacity {
	clustered := len(c.Broker.Etcd.Endpoints) > 0
	connections := c.MaxConnections
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		spare := int(min(files.Cur, 1<<30))/brokersInProcess - reservedFiles
		if clustered {
			spare /= 2 // the other half is for calls to leaders
		}
		connections = min(connections, max(spare, minConnections))
	}
	if clustered {
		// A request to either of two other brokers may take a connection here too.
		return capacity{connections, max(connections/4, 1)}
	}
	return capacity{connections, max(connections*3/4, 1)}
}

// connections bounds a server's open connections. At the limit a new one takes
// the place of the one that has gone longest without a whole request header,
// so silent and idle clients cannot keep others out.
type connections struct {
	limit int

	mu      sync.Mutex
	open    map[net.Conn]*list.Element // in resting, or nil during a request
	resting list.List                  // of net.Conn, longest first
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, open: map[net.Conn]*list.Element{}}
}

// observe is an http.Server's ConnState.
func (c *connections) observe(conn net.Conn, state http.ConnState) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn() // whose Close never waits for the client
	}
	if excess := c.note(conn, state); excess != nil {
		_ = excess.Close() // its client may have closed it already
	}
}

// note returns a connection to be closed, if there is one too many.
func (c *connections) note(conn net.Conn, state http.ConnState) (excess net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, known := c.open[conn]
	if !known && state != http.StateNew {
		return nil
	}
	if place != nil {
		c.resting.Remove(place)
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.open[conn] = c.resting.PushBack(conn)
	case http.StateActive:
		c.open[conn] = nil
	default:
		delete(c.open, conn)
	}
	if len(c.open) > c.limit {
		excess = c.resting.Remove(c.resting.Front()).(net.Conn) // at worst, the new one
		delete(c.open, excess)
	}
	return excess
}
