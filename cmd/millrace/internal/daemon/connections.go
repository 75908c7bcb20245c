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
	// reservedFiles is the number of file descriptors set aside for a broker's
	// segments, its embedded etcd and its replication connections.
	reservedFiles  = 384
	minConnections = 64
)

// connectionLimits holds a broker's limits on open connections and concurrent requests.
type connectionLimits struct{ connections, requests int }

// connectionLimitsFor computes a broker's limits. It lowers c.MaxConnections if necessary,
// so that connections cannot use up the file descriptors that the logs need. The
// request limit is below the connection limit, so that health checks and other
// brokers can always get a connection.
func connectionLimitsFor(c Config, brokersInProcess int) connectionLimits {
	clustered := c.hasPeers()
	connections := c.MaxConnections
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		spare := int(min(files.Cur, 1<<30))/brokersInProcess - reservedFiles
		if clustered {
			spare /= 2 // the other half is for outgoing connections to leaders
		}
		connections = min(connections, max(spare, minConnections))
	}
	if clustered {
		// Requests that two other brokers forward to this broker also use its
		// connections, so a smaller fraction is left for its own clients' requests.
		return connectionLimits{connections, max(connections/4, 1)}
	}
	return connectionLimits{connections, max(connections*3/4, 1)}
}

// evictingConnLimiter limits the number of a server's open connections. When a new
// connection exceeds the limit, evictingConnLimiter closes the connection that has waited
// longest for a complete request header. Clients that connect and send nothing
// therefore cannot lock other clients out.
type evictingConnLimiter struct {
	limit int

	mu sync.Mutex
	// open maps each open connection to its element in order.
	open map[net.Conn]*list.Element
	// order lists the connections (net.Conn) that are serving a request, then divider, and then
	// the others, with the longest idle first. Moving an element within one list allocates nothing.
	order   list.List
	divider *list.Element
}

func newEvictingConnLimiter(limit int) *evictingConnLimiter {
	c := &evictingConnLimiter{limit: limit, open: map[net.Conn]*list.Element{}}
	c.divider = c.order.PushBack(nil)
	return c
}

// onConnState is the callback for http.Server.ConnState. It tracks the connection's
// state, and closes a connection if the limit is exceeded.
func (c *evictingConnLimiter) onConnState(conn net.Conn, state http.ConnState) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn() // unlike tls.Conn.Close, its Close never blocks on the client
	}
	if excess := c.recordConnState(conn, state); excess != nil {
		_ = excess.Close() // its client may have closed it already
	}
}

// recordConnState records a connection's new state. If the limit is now exceeded, it
// returns the connection that the caller must close.
func (c *evictingConnLimiter) recordConnState(conn net.Conn, state http.ConnState) (excess net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch element := c.open[conn]; {
	case state == http.StateNew:
		c.open[conn] = c.order.PushBack(conn)
	case element == nil: // it was closed for being over the limit
	case state == http.StateIdle:
		c.order.MoveToBack(element)
	case state == http.StateActive:
		c.order.MoveToFront(element)
	default:
		c.order.Remove(element)
		delete(c.open, conn)
	}
	if len(c.open) > c.limit {
		excess = c.order.Remove(c.divider.Next()).(net.Conn) // the new connection, if all others are busy
		delete(c.open, excess)
	}
	return excess
}
