// Package nginx lets tests put a real nginx in front of a broker.
package nginx

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/internal/testhost"
)

const startTimeout = 30 * time.Second

// These addresses stand in a site for the one on which nginx listens, and for the broker's.
const (
	siteAddr   = "127.0.0.1:8080"
	brokerAddr = "127.0.0.1:8470"
)

// mainConfig runs a site in a single process that writes only to its own folder.
const mainConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	%s
}`

// DefaultSite leaves every proxy setting at its default, so nginx speaks HTTP/1.0 to the broker.
// Under /plain it also removes Accept-Encoding, as a proxy does that compresses replies itself.
const DefaultSite = `server {
	listen ` + siteAddr + `;
	location / { proxy_pass http://` + brokerAddr + `; }
	location /plain/ { proxy_pass http://` + brokerAddr + `/; proxy_set_header Accept-Encoding ""; }
}`

// DocumentedSite returns the first nginx block of a page of the docs.
func DocumentedSite(t testing.TB, page string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	block := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(text)
	if block == nil {
		t.Fatalf("%s has no nginx block: %v", page, err)
	}
	return string(block[1])
}

// Start runs nginx on loopback until the test ends, and returns its URL. The site is the part of
// a configuration that goes inside "http". Start replaces the port 8080 in it with a free one, and the
// broker at port 8470 with the one at brokerURL. If nginx is not installed, Start skips the test, unless CI=true.
func Start(t testing.TB, site, brokerURL string) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := exec.LookPath("nginx"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if !strings.Contains(site, siteAddr) || !strings.Contains(site, brokerAddr) {
		t.Fatalf("the site must listen on %s and pass requests to %s:\n%s", siteAddr, brokerAddr, site)
	}
	addr, hold, err := testhost.ReservePort()
	must(err)
	t.Cleanup(func() { must(hold.Close()) })
	dir := t.TempDir()
	site = strings.NewReplacer(siteAddr, addr, brokerAddr, strings.TrimPrefix(brokerURL, "http://")).Replace(site)
	config := filepath.Join(dir, "nginx.conf")
	must(os.WriteFile(config, fmt.Appendf(nil, mainConfig, site), 0o600))

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "nginx", "-p", dir, "-c", config, "-e", "stderr")
	cmd.Stderr, cmd.SysProcAttr = &log, testhost.DieWithParentAttrs()
	must(cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The end of the test's context kills nginx.
		close(ended)
	}()
	t.Cleanup(func() {
		if <-ended; t.Failed() {
			t.Logf("the log of nginx:\n%s", &log)
		}
	})
	for deadline := time.After(startTimeout); ; {
		if conn, err := net.Dial("tcp", addr); err == nil {
			must(conn.Close())
			return "http://" + addr
		}
		select {
		case <-ended:
			t.Fatal("nginx has ended")
		case <-deadline:
			t.Fatal("nginx does not listen")
		case <-time.After(2 * time.Millisecond):
		}
	}
}
