package push

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/allowlist"
)

// dialTimeout limits a connection's name lookups and its attempts at all of the name's addresses.
const dialTimeout = 10 * time.Second

// Guard applies a broker's allow list to URLs and connections. It is safe for concurrent use.
type Guard struct {
	// Broker is named in errors, because each broker has an allow list of its own.
	Broker int
	Allow  []allowlist.Rule
	// ClusterAddresses returns where the cluster's brokers and etcd listen, as URLs or as host:port.
	ClusterAddresses func() []string
	// Connect, if set, opens connections in place of the operating system. It does not show an address
	// before connecting to it, so the address is checked afterwards, before anything is sent.
	Connect DialFunc
}

// CheckURL returns an error unless the broker may connect to the URL. It does not resolve the URL's host.
func (g *Guard) CheckURL(ctx context.Context, u *url.URL) error {
	t, err := allowlist.TargetOf(u)
	if err == nil {
		_, err = g.checkTarget(ctx, t)
	}
	return err
}

// Dial connects to host:port if that is allowed. It checks each address just before connecting to
// it, so a name cannot pass the check with one address and then lead to another.
func (g *Guard) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	t, err := allowlist.TargetOf(&url.URL{Scheme: "http", Host: address})
	if err != nil {
		return nil, err
	}
	policy, err := g.checkTarget(ctx, t)
	if err != nil {
		return nil, err
	}
	check := func(resolved string) error {
		to, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return g.withBroker(policy.CheckAddress(to))
	}
	if g.Connect == nil {
		dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error { return check(resolved) }}
		return dialer.DialContext(ctx, network, address)
	}
	conn, err := g.Connect(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if err := check(conn.RemoteAddr().String()); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// checkTarget checks a target, and returns the policy for the addresses that it leads to.
func (g *Guard) checkTarget(ctx context.Context, t allowlist.Target) (p allowlist.Policy, err error) {
	p.Allow = g.Allow
	// A target that is not listed is refused before anything is looked up.
	if err = p.CheckTarget(t); err == nil {
		p.Cluster, err = g.resolveClusterAddresses(ctx, t.Port)
	}
	if err == nil {
		p.Local, err = localAddresses()
	}
	if err == nil {
		err = p.CheckTarget(t)
	}
	return p, g.withBroker(err)
}

func (g *Guard) withBroker(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("broker %d may not connect: %w", g.Broker, err)
}

// resolveClusterAddresses returns those of the cluster's addresses that have the port.
func (g *Guard) resolveClusterAddresses(ctx context.Context, port uint16) (resolved []netip.AddrPort, _ error) {
	for _, address := range g.ClusterAddresses() {
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		u, err := url.Parse(address)
		if err != nil {
			continue
		}
		if ownPort, err := allowlist.PortOf(u); err != nil || ownPort != port { // A Unix socket has no port.
			continue
		}
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
		// The name of a broker that is down may not exist, and then it has no address to protect.
		if failure, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !failure.IsNotFound) {
			return nil, fmt.Errorf("it cannot tell whether the address is the cluster's own: %w", err)
		}
		for _, addr := range addrs {
			resolved = append(resolved, netip.AddrPortFrom(addr, port))
		}
	}
	return resolved, nil
}

func localAddresses() (local []netip.Addr, _ error) {
	networks, err := net.InterfaceAddrs()
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			local = append(local, prefix.Addr())
		}
	}
	return local, err
}
