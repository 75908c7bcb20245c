package lab

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// networkHost is the number of a network namespace that has a single link, to the lab's
// own namespace. The lab's namespace routes between the hosts, runs the clients,
// and has no connection to any outside network.
type networkHost int

func brokerHost(id int) networkHost { return networkHost(id) }
func etcdHost(id int) networkHost   { return networkHost(10 + id) }

// String returns the host's address, which is on a subnet of its own.
func (h networkHost) String() string      { return fmt.Sprintf("10.0.%d.2", int(h)) }
func (h networkHost) gateway() string     { return fmt.Sprintf("10.0.%d.1", int(h)) }
func (h networkHost) url(port int) string { return fmt.Sprintf("http://%s:%d", h, port) }

func enableIPForwarding() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }

// createLinkedNamespace creates the host's network namespace, binds it to the file at
// bindPath, and links it to the lab's namespace.
func (h networkHost) createLinkedNamespace(bindPath string) error {
	if err := errors.Join(os.WriteFile(bindPath, nil, 0o600), runCommand("", "unshare", "--net="+bindPath, "ip", "link", "set", "lo", "up")); err != nil {
		return err
	}
	link := fmt.Sprint("host", int(h))
	if err := runCommand("", "ip", "link", "add", link, "up", "type", "veth", "peer", "name", "eth0", "netns", bindPath); err != nil {
		return err
	}
	inside := fmt.Sprintf("address add %s/24 dev eth0\nlink set eth0 up\nroute add default via %s\n", h, h.gateway())
	return errors.Join(
		runCommand("", "ip", "address", "add", h.gateway()+"/24", "dev", link),
		runCommand(inside, "nsenter", "--net="+bindPath, "ip", "-batch", "-"))
}

// replaceDropRules replaces the router's firewall rules, so that it silently drops
// exactly the packets that the given faults block, and answers those that they refuse with a reset.
func replaceDropRules(faults []schedule.Fault) error {
	var rules strings.Builder
	for _, f := range faults {
		for _, match := range nftDropExpressions(f) {
			rules.WriteString(match + " drop\n")
		}
		for _, match := range nftRefuseExpressions(f) {
			rules.WriteString(match + " reject with tcp reset\n")
		}
	}
	const table = "table ip cuts\ndelete table ip cuts\ntable ip cuts {\nchain forward {\ntype filter hook forward priority 0\n%s}\n}\n"
	return runCommand(fmt.Sprintf(table, &rules), "nft", "-f", "-")
}

// nftRefuseExpressions returns nftables match expressions for the packets that a fault refuses.
func nftRefuseExpressions(f schedule.Fault) (matches []string) {
	for from := 1; from <= Members; from++ {
		for to := 1; to <= Members; to++ {
			if f.Refuses(from, to) {
				matches = append(matches, fmt.Sprintf("ip saddr %s ip daddr %s tcp dport %d", brokerHost(from), brokerHost(to), brokerPort))
			}
		}
	}
	return matches
}

// nftDropExpressions returns nftables match expressions for the packets that a fault
// blocks.
func nftDropExpressions(f schedule.Fault) (matches []string) {
	between := func(from, to networkHost) string { return fmt.Sprintf("ip saddr %s ip daddr %s", from, to) }
	self, other := brokerHost(f.Broker), brokerHost(f.Other)
	dropBothWays := func(h networkHost) { matches = append(matches, between(self, h), between(h, self)) }
	dropConnectionsToPort := func(h networkHost, port int) {
		for _, direction := range []string{between(self, h), between(h, self)} {
			matches = append(matches, fmt.Sprintf("%s tcp dport %d", direction, port), fmt.Sprintf("%s tcp sport %d", direction, port))
		}
	}
	switch f.Kind {
	case schedule.CutPair:
		dropBothWays(other)
	case schedule.CutOneWay:
		return []string{between(self, other)}
	case schedule.CutCalls:
		return []string{fmt.Sprintf("%s tcp dport %d", between(self, other), brokerPort)}
	}
	for id := 1; id <= Members; id++ {
		if f.Kind == schedule.CutPeers || f.Kind == schedule.Isolate {
			dropConnectionsToPort(brokerHost(id), brokerPort)
		}
		if f.Kind == schedule.CutEtcd || f.Kind == schedule.Isolate || f.Kind == schedule.RefuseIsolate {
			dropBothWays(etcdHost(id))
			dropConnectionsToPort(brokerHost(id), clusterPort)
		}
	}
	return matches
}
