package allowlist

import (
	"fmt"
	"net/netip"
	"slices"
)

// Policy is everything on which the decision to connect depends.
type Policy struct {
	Allow []Rule
	// Cluster lists where the cluster's brokers and etcd listen.
	Cluster []netip.AddrPort
	// Local lists this machine's addresses.
	Local []netip.Addr
}

// CheckTarget returns an error unless a URL may have the target. A name must be listed as a name,
// and each address that it leads to must still pass CheckAddress.
func (p Policy) CheckTarget(t Target) error {
	named := func(r Rule) bool { return r.name == t.Name && r.coversPort(t.Port) }
	if t.Name == "" {
		if err := p.checkNeverAllowed(t.Addr, t.Port); err != nil || p.listsAddress(t.Addr, t.Port) {
			return err
		}
	} else if slices.ContainsFunc(p.Allow, named) {
		return nil
	}
	return fmt.Errorf("--push-allow does not list %s", t)
}

// CheckAddress returns an error unless an address may be dialled for a target that has passed CheckTarget.
func (p Policy) CheckAddress(to netip.AddrPort) error {
	addr := to.Addr().WithZone("").Unmap()
	if err := p.checkNeverAllowed(addr, to.Port()); err != nil {
		return err
	}
	if (inAny(notPublic, addr) || p.isLocal(addr)) && !p.listsAddress(addr, to.Port()) {
		return fmt.Errorf("%s is a private address or one of this machine, so --push-allow must list it as well as the name", addr)
	}
	return nil
}

func (p Policy) listsAddress(addr netip.Addr, port uint16) bool {
	return slices.ContainsFunc(p.Allow, func(r Rule) bool { return r.addresses.Contains(addr) && r.coversPort(port) })
}

func (p Policy) checkNeverAllowed(addr netip.Addr, port uint16) error {
	if inAny(neverAllowed, addr) {
		return fmt.Errorf("%s is a link-local, multicast or unspecified address, which --push-allow cannot allow", addr)
	}
	if inAny(cloudMetadata, addr) {
		return fmt.Errorf("%s is where a cloud serves a machine's credentials, which --push-allow cannot allow", addr)
	}
	for _, own := range p.Cluster {
		// A server on this machine may listen on all of the machine's addresses.
		if at := own.Addr().WithZone("").Unmap(); own.Port() == port && (at == ipv4Behind(addr) || p.isLocal(at) && p.isLocal(addr)) {
			return fmt.Errorf("%s is a port of the cluster itself, which --push-allow cannot allow", netip.AddrPortFrom(addr, port))
		}
	}
	return nil
}

func (p Policy) isLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(p.Local, addr)
}

var (
	neverAllowed = prefixes(
		"0.0.0.0/8", "::/128", // unspecified, which reaches this machine
		"169.254.0.0/16", "fe80::/10", // link-local, where clouds serve credentials
		"224.0.0.0/4", "255.255.255.255/32", "ff00::/8", // multicast and broadcast
	)
	// cloudMetadata lists the metadata services that are not on a link-local address.
	cloudMetadata = prefixes(
		"fd00:ec2::/64", "fd20:ce::254/128", // AWS and Google Cloud, over IPv6
		"168.63.129.16/32", "100.100.100.200/32", // Azure and Alibaba Cloud
	)
	notPublic = prefixes(
		"127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16",
		"100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", // shared, special-purpose and reserved
		"::/3", "4000::/2", "8000::/1", // everything outside IPv6's global range
		"2001::/32", "2002::/16", // Teredo and 6to4, which tunnel to IPv4 addresses
	)
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func inAny(ranges []netip.Prefix, addr netip.Addr) bool {
	addr = ipv4Behind(addr)
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// ipv4Behind returns the IPv4 address to which a NAT64 gateway would translate addr. Any other
// address is returned unchanged.
func ipv4Behind(addr netip.Addr) netip.Addr {
	if nat64.Contains(addr) {
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr
}
