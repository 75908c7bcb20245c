package daemon

import (
	"net"
	"net/http"
	"testing"
)

func TestTheLongestIdleConnectionMakesRoom(t *testing.T) {
	const a, b, c, d, e, none = 0, 1, 2, 3, 4, 5
	conns := []net.Conn{new(net.TCPConn), new(net.TCPConn), new(net.TCPConn), new(net.TCPConn), new(net.TCPConn), nil}
	limiter := newEvictingConnLimiter(2)
	for i, step := range []struct {
		conn    int
		state   http.ConnState
		evicted int
	}{
		{a, http.StateNew, none},
		{b, http.StateNew, none},
		{a, http.StateActive, none},
		{a, http.StateIdle, none},
		{c, http.StateNew, b},
		{b, http.StateClosed, none},
		{a, http.StateActive, none},
		{c, http.StateActive, none},
		{d, http.StateNew, d},
		{a, http.StateHijacked, none},
		{e, http.StateNew, none},
	} {
		if limiter.recordConnState(conns[step.conn], step.state) != conns[step.evicted] {
			t.Fatalf("step %d evicted the wrong connection", i)
		}
	}
}
