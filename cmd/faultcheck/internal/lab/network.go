package lab

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// host is a network namespace with one link, to the lab's own. That one routes
// between the hosts, is where the clients are, and has no way out.
type host int

func brokerHost(id int) host { return host(id) }
func etcdHost(id int) host   { return host(10 + id) }

// String returns the host's address, which is on a subnet of its own.
func (h host) String() string      { return fmt.Sprintf("10.0.%d.2", int(h)) }
func (h host) gateway() string     { return fmt.Sprintf("10.0.%d.1", int(h)) }
func (h host) url(port int) string { return fmt.Sprintf("http://%s:%d", h, port) }

func startRouter() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }

// create makes the host, whose namespace is then bound to the file.
func (h host) create(namespace string) error {
	if err := errors.Join(os.WriteFile(namespace, nil, 0o600), run("", "unshare", "--net="+namespace, "ip", "link", "set", "lo", "up")); err != nil {
		return err
	}
	link := fmt.Sprint("host", int(h))
	if err := run("", "ip", "link", "add", link, "up", "type", "veth", "peer", "name", "eth0", "netns", namespace); err != nil {
		return err
	}
	inside := fmt.Sprintf("address add %s/24 dev eth0\nlink set eth0 up\nroute add default via %s\n", h, h.gateway())
	return errors.Join(
		run("", "ip", "address", "add", h.gateway()+"/24", "dev", link),
		run(inside, "nsenter", "--net="+namespace, "ip", "-batch", "-"))
}

// setCuts makes the router drop, silently, just what the faults call for.
func setCuts(faults []schedule.Fault) error {
	var rules strings.Builder
	for _, f := range faults {
		for _, match := range cuts(f) {
			rules.WriteString(match + " drop\n")
		}
	}
	const table = "table ip cuts\ndelete table ip cuts\ntable ip cuts {\nchain forward {\ntype filter hook forward priority 0\n%s}\n}\n"
	return run(fmt.Sprintf(table, &rules), "nft", "-f", "-")
}

// cuts returns the nftables matches of the packets that a fault drops.
func cuts(f schedule.Fault) (matches []string) {
	between := func(from, to host) string { return fmt.Sprintf("ip saddr %s ip daddr %s", from, to) }
	self, other := brokerHost(f.Broker), brokerHost(f.Other)
	sever := func(h host) { matches = append(matches, between(self, h), between(h, self)) }
	switch f.Kind {
	case schedule.CutPair:
		sever(other)
	case schedule.CutOneWay:
		return []string{between(self, other)}
	case schedule.CutCalls:
		return []string{fmt.Sprintf("%s tcp dport %d", between(self, other), brokerPort)}
	}
	for id := 1; id <= schedule.Members; id++ {
		if f.Kind == schedule.CutPeers || f.Kind == schedule.Isolate {
			sever(brokerHost(id))
		}
		if f.Kind == schedule.CutEtcd || f.Kind == schedule.Isolate {
			sever(etcdHost(id))
		}
	}
	return matches
}
