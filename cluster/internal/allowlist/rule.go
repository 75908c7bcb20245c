// Package allowlist decides where a broker may connect on behalf of its users.
//
// There are two checks. The host in a URL must be on the operator's allow list. Then each address
// that is dialled is checked too, because a name can lead anywhere, and somewhere else each time.
// Both are pure functions of a Policy. A push.Guard applies them to real connections.
package allowlist

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Rule is one entry of an allow list: a host, a host and a port, or a CIDR range. The zero Rule
// allows nothing.
type Rule struct {
	// Either name or addresses is set.
	name      string
	addresses netip.Prefix
	// port is 0 if the rule covers every port.
	port uint16
}

// UnmarshalText parses an entry such as "example.com", "10.0.0.7:8080", "[::1]:80" or
// "10.0.0.0/8". Blank text gives the zero Rule.
func (r *Rule) UnmarshalText(text []byte) error {
	entry := strings.TrimSpace(string(text))
	if *r = (Rule{}); entry == "" {
		return nil
	}
	if strings.ContainsAny(entry, "@?") || strings.Contains(entry, "://") { // It is not quoted, because it may hold a password.
		return errors.New("give a host, host:port or CIDR range, not a URL")
	}
	var err error
	if *r, err = parseRule(entry); err != nil {
		return fmt.Errorf("%q is not a host, host:port or CIDR range: %w", entry, err)
	}
	return nil
}

func parseRule(entry string) (Rule, error) {
	if strings.Contains(entry, "/") {
		prefix, err := netip.ParsePrefix(entry)
		if err != nil || prefix.Addr().Is4In6() {
			return Rule{}, errors.New("a range is written like 10.0.0.0/8 or fd00::/8")
		}
		return Rule{addresses: prefix.Masked()}, nil
	}
	var rule Rule
	host, port, err := net.SplitHostPort(entry)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(entry, "["), "]")
	} else if rule.port, err = parsePort(port); err != nil {
		return Rule{}, err
	}
	name, addr, err := parseHost(host)
	if rule.name = name; addr.IsValid() {
		rule.addresses = netip.PrefixFrom(addr, addr.BitLen())
	}
	return rule, err
}

func (r Rule) coversPort(port uint16) bool { return r.port == 0 || r.port == port }

// Target is the host and port of a URL, in the one spelling that is used to compare them.
type Target struct {
	// Either Name or Addr is set.
	Name string
	Addr netip.Addr
	Port uint16
}

// TargetOf returns the target of an http or https URL. Its errors quote no part of the URL.
func TargetOf(u *url.URL) (t Target, err error) {
	if t.Port, err = PortOf(u); err == nil {
		t.Name, t.Addr, err = parseHost(u.Hostname())
	}
	return t, err
}

// PortOf returns the port of an http or https URL, whether or not the URL names it.
func PortOf(u *url.URL) (uint16, error) {
	usual, known := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if !known {
		return 0, errors.New("it must begin with http:// or https://")
	}
	return parsePort(cmp.Or(u.Port(), usual))
}

// String returns the target as host:port.
func (t Target) String() string {
	if t.Name == "" {
		return netip.AddrPortFrom(t.Addr, t.Port).String()
	}
	return net.JoinHostPort(t.Name, strconv.Itoa(int(t.Port)))
}

var (
	hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	// Some resolvers take a name that ends in a number, such as 127.1 or 0x7f000001, for an IPv4 address.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// parseHost returns either a name, in lower case and without a final dot, or an address.
func parseHost(host string) (name string, _ netip.Addr, _ error) {
	addr, err := netip.ParseAddr(host)
	name = strings.TrimSuffix(strings.ToLower(host), ".")
	switch {
	case err == nil && addr.Zone() != "":
		return "", netip.Addr{}, errors.New("an IPv6 address must have no zone")
	case err == nil:
		return "", addr.Unmap(), nil
	case !hostName.MatchString(name) || strings.ContainsFunc(host, func(c rune) bool { return c > '~' }):
		return "", netip.Addr{}, errors.New("the host must be an IP address, or a name of ASCII letters, digits, hyphens and dots")
	case endsInNumber.MatchString(name):
		return "", netip.Addr{}, errors.New("an IPv4 address must be written as four numbers from 0 to 255, without leading zeros")
	}
	return name, netip.Addr{}, nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("the port must be from 1 to 65535")
	}
	return uint16(port), nil
}
