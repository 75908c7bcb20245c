package allowlist

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// Nothing in this file opens a connection or looks up a name.

func policyOf(t *testing.T, allow string) Policy {
	t.Helper()
	p := Policy{Local: []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("203.0.113.1")}}
	for _, own := range []string{"0.0.0.0:8470", "10.0.0.2:8470", "[::ffff:10.0.0.9]:2379", "10.0.0.9:2380", "127.0.0.1:6060", "203.0.113.2:443"} {
		p.Cluster = append(p.Cluster, netip.MustParseAddrPort(own))
	}
	for entry := range strings.SplitSeq(allow, ",") {
		var r Rule
		if err := r.UnmarshalText([]byte(entry)); err != nil {
			t.Fatal(err)
		}
		p.Allow = append(p.Allow, r)
	}
	return p
}

// decide applies both checks, for a URL whose name resolves to the given address.
func decide(p Policy, rawURL, resolved string) error {
	u, err := url.Parse(rawURL)
	if err != nil {
		return err
	}
	target, err := TargetOf(u)
	if err != nil {
		return err
	}
	if err := p.CheckTarget(target); err != nil {
		return err
	}
	if target.Name != "" {
		target.Addr = netip.MustParseAddr(resolved)
	}
	return p.CheckAddress(netip.AddrPortFrom(target.Addr, target.Port))
}

func TestWhereABrokerMayConnect(t *testing.T) {
	const (
		everything                = "0.0.0.0/0,::/0,a.example"
		allowed, unlisted, secret = "", "does not list", "must list it as well"
		never, own, spelling      = "link-local, multicast or unspecified", "of the cluster itself", "four numbers"
	)
	for _, c := range []struct{ allow, url, resolved, want string }{
		{"", "http://a.example", "198.51.100.7", unlisted},
		{"", "http://198.51.100.7", "", unlisted},
		{"", "http://127.0.0.1:9000", "", unlisted},

		{"a.example", "https://a.example/x", "198.51.100.7", allowed},
		{" A.Example. ", "https://a.EXAMPLE.:8443", "2001:db8::7", allowed},
		{"a.example", "https://b.a.example", "198.51.100.7", unlisted},
		{"a.example", "https://a.example.evil.example", "198.51.100.7", unlisted},
		{"a.example", "https://a.example@evil.example", "198.51.100.7", unlisted},
		{"a.example", "https://198.51.100.7", "", unlisted},
		{"a.example:443", "https://a.example", "198.51.100.7", allowed},
		{"a.example:443", "http://a.example", "198.51.100.7", unlisted},
		{"a.example:443", "http://a.example:0443", "198.51.100.7", allowed},
		{"198.51.100.0/24", "http://a.example", "198.51.100.7", unlisted},

		{"10.1.2.3/16", "http://10.1.255.1:9000", "", allowed},
		{"10.1.0.0/16", "http://10.2.0.1", "", unlisted},
		{"127.0.0.1:9000", "http://127.0.0.1:9000", "", allowed},
		{"127.0.0.1:9000", "http://127.0.0.1:9001", "", unlisted},
		{"127.0.0.1", "http://[::1]", "", unlisted},
		{"::1", "http://[0:0:0:0:0:0:0:1]", "", allowed},
		{"[::1]", "http://[::1]", "", allowed},
		{"[::1]:9000", "http://[::1]:9000", "", allowed},
		{"127.0.0.1", "http://[::ffff:7f00:1]", "", allowed},
		{"::ffff:10.1.0.1", "http://10.1.0.1", "", allowed},
		{"::/0", "http://[::ffff:127.0.0.1]", "", unlisted},

		{"a.example", "http://a.example", "127.0.0.2", secret},
		{"a.example", "http://a.example", "::1", secret},
		{"a.example", "http://a.example", "::1%lo", secret},
		{"a.example", "http://a.example", "10.1.0.1", secret},
		{"a.example", "http://a.example", "172.31.0.1", secret},
		{"a.example", "http://a.example", "172.32.0.1", allowed},
		{"a.example", "http://a.example", "192.168.0.1", secret},
		{"a.example", "http://a.example", "100.100.0.1", secret},
		{"a.example", "http://a.example", "fd00::1", secret},
		{"a.example", "http://a.example", "fec0::1", secret},
		{"a.example", "http://a.example", "::ffff:10.1.0.1", secret},
		{"a.example", "http://a.example", "::10.1.0.1", secret},
		{"a.example", "http://a.example", "2002:a01:1::", secret},
		{"a.example", "http://a.example", "64:ff9b::10.1.0.1", secret},
		{"a.example", "http://a.example", "64:ff9b::198.51.100.7", allowed},
		{"a.example", "http://a.example", "203.0.113.1", secret},
		{"a.example,10.1.0.0/16", "http://a.example", "10.1.0.1", allowed},
		{"a.example,10.1.0.1:81", "http://a.example", "10.1.0.1", secret},

		{everything, "http://169.254.0.1", "", never},
		{"169.254.0.1", "http://169.254.0.1", "", never},
		{everything, "http://[::ffff:169.254.0.1]", "", never},
		{everything, "http://[64:ff9b::169.254.0.1]", "", never},
		{everything, "http://[fe80::1]", "", never},
		{everything, "http://a.example", "169.254.0.1", never},
		{everything, "http://a.example", "fe80::1%eth0", never},
		{everything, "http://0.0.0.0", "", never},
		{everything, "http://0.1.2.3", "", never},
		{everything, "http://[::]", "", never},
		{everything, "http://a.example", "::ffff:0.0.0.0", never},
		{everything, "http://224.0.0.1", "", never},
		{everything, "http://255.255.255.255", "", never},
		{everything, "http://[ff02::1]", "", never},

		{everything, "http://127.0.0.1:8470", "", own},
		{everything, "http://127.9.9.9:8470", "", own},
		{everything, "http://[::1]:8470", "", own},
		{everything, "http://10.0.0.1:8470", "", own},
		{everything, "http://10.0.0.2:8470", "", own},
		{everything, "http://10.0.0.3:8470", "", allowed},
		{everything, "http://10.0.0.2:8471", "", allowed},
		{everything, "http://10.0.0.9:2379", "", own},
		{everything, "http://[::ffff:10.0.0.9]:2380", "", own},
		{everything, "http://[64:ff9b::10.0.0.9]:2380", "", own},
		{everything, "http://a.example:6060", "::1", own},
		{everything, "https://a.example", "203.0.113.2", own},

		{everything, "http://127.1", "", spelling},
		{everything, "http://2130706433", "", spelling},
		{everything, "http://0x7F000001", "", spelling},
		{everything, "http://0177.0.0.1", "", spelling},
		{everything, "http://127.0.0.1.", "", spelling},
		{everything, "http://[fe80::1%25eth0]", "", "no zone"},
		{everything, "http://①②⑦.0.0.1", "", "ASCII"},
		{"k.example", "http://\u212a.example", "", "ASCII"},
		{everything, "http://:80", "", "ASCII"},
		{everything, "http://a.example:0", "", "port"},
		{everything, "http://a.example:65616", "", "port"},
		{everything, "ftp://a.example", "", "http://"},
	} {
		err := decide(policyOf(t, c.allow), c.url, c.resolved)
		if (err == nil) != (c.want == allowed) || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q, %s at %q gives %v, want %q", c.allow, c.url, c.resolved, err, c.want)
		}
	}
}

func TestABadEntryIsRefusedWithoutQuotingAPassword(t *testing.T) {
	for _, entry := range []string{
		"https://a.example", "user:hunter2@a.example", "a.example/hook", "*.example", "a b", "a.example:", "a.example:http",
		"10.0.0.0/33", "10.0.0.0/8:80", "::ffff:10.0.0.0/104", "fe80::1%eth0", "127.1", ":80",
	} {
		if err := new(Rule).UnmarshalText([]byte(entry)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", entry, err)
		}
	}
}

func FuzzNoEntryAllowsALinkLocalAddress(f *testing.F) {
	f.Add("0.0.0.0/0", "http://[::ffff:169.254.0.1]:80/")
	f.Add("[::1]:80", "https://user:password@a.example.")
	f.Fuzz(func(t *testing.T, entry, rawURL string) {
		var r Rule
		u, err := url.Parse(rawURL)
		if err != nil || r.UnmarshalText([]byte(entry)) != nil {
			return
		}
		target, err := TargetOf(u)
		if err != nil {
			return
		}
		if again, err := TargetOf(&url.URL{Scheme: "http", Host: target.String()}); err != nil || again != target {
			t.Fatalf("%v is read back as %v, %v", target, again, err)
		}
		if (Policy{Allow: []Rule{r}}).CheckTarget(target) == nil && target.Addr.IsLinkLocalUnicast() {
			t.Fatalf("%q allows %v", entry, target)
		}
	})
}

func TestNoEntryAllowsACloudsMetadataService(t *testing.T) {
	for _, r := range cloudMetadata {
		at := netip.AddrPortFrom(r.Addr(), 80)
		p := policyOf(t, "a.example,"+r.String())
		for _, err := range []error{decide(p, "http://"+at.String(), ""), decide(p, "http://a.example", r.Addr().String())} {
			if err == nil || !strings.Contains(err.Error(), "credentials") {
				t.Errorf("%s gives %v", at, err)
			}
		}
	}
}
