package daemon

import (
	"errors"
	"fmt"
	"net"
)

// checkAccessAndListen binds portCount consecutive ports starting at c.Listen. It refuses an
// address other than loopback unless tokens are configured or NoAuth is set.
func checkAccessAndListen(c Config, portCount int) ([]net.Listener, error) {
	addr, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen takes HOST:PORT: %w", err)
	}
	if !addr.IP.IsLoopback() && !c.Access.NoAuth && c.Access.Tokens == "" {
		return nil, fmt.Errorf("--listen %s is beyond loopback, where anyone who can connect could read, write and delete; give --tokens, or --no-auth to accept that", c.Listen)
	}
	everywhere := addr.IP == nil || addr.IP.IsUnspecified()
	if everywhere && c.hasPeers() && c.Broker.Advertise == "" {
		return nil, errors.New("--listen names no single address, so --advertise must say where other brokers reach this one")
	}
	var listeners []net.Listener
	for range portCount {
		listener, err := net.ListenTCP("tcp", addr)
		if err != nil {
			closeAll(listeners...)
			return nil, err
		}
		listeners = append(listeners, listener)
		if addr.Port != 0 {
			addr.Port++
		}
	}
	return listeners, nil
}

// closeAll closes the listeners. It ignores errors, because an HTTP server may
// have closed a listener already.
func closeAll(listeners ...net.Listener) {
	for _, listener := range listeners {
		_ = listener.Close()
	}
}

// localURL returns the URL at which programs on this machine can reach the
// listener.
func (c Config) localURL(listener net.Listener) string {
	addr := *listener.Addr().(*net.TCPAddr)
	if addr.IP.IsUnspecified() {
		addr.IP = net.IPv4(127, 0, 0, 1)
	}
	if c.Access.Cert != "" {
		return "https://" + addr.String()
	}
	return "http://" + addr.String()
}
