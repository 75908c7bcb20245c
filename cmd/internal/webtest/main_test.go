// Package webtest tests the dashboard in headless Chromium, against real broker
// and etcd processes. It contains only tests.
package webtest

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// waitTimeout limits each wait in a test. It is far longer than any wait should
// take.
const waitTimeout = time.Minute

var binDir string

var build = sync.OnceValue(func() error {
	if err := testbed.Build(context.Background(), testbed.Millrace, filepath.Join(binDir, "millrace")); err != nil {
		return err
	}
	return testbed.Build(context.Background(), testbed.Etcd, filepath.Join(binDir, "etcd"))
})

func TestMain(m *testing.M) {
	if flag.Parse(); testing.Short() {
		m.Run() // every test skips, so there is no need to wait for the lock
		return
	}
	interfaces, err := testbed.LockAgainstDockerAndChromiumTests()
	if err == nil {
		binDir, err = os.MkdirTemp("", "webtest")
	}
	if err == nil {
		m.Run()
		err = errors.Join(os.RemoveAll(binDir), interfaces.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%.3000s", diff)
	}
}

// program returns the path of a program. If the program is missing, it skips the
// test, or fails it when CI=true.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("needs %s: %v", name, err)
	}
	must(t, err)
	return path
}

// site is a cluster under test, with an API client that has admin rights.
type site struct {
	*testbed.Cluster
	t   *testing.T
	api *client.Client
	// tokens is the path of the token file. Each token has a single grant, and
	// secrets maps that grant to the token's secret.
	tokens  string
	secrets map[string]string
}

// grants lists the grants for which newSite creates a token.
var grants = []string{"admin:*", "read:ord*", "write:orders"}

// newSite starts three brokers that need tokens.
func newSite(t *testing.T, flags ...string) *site {
	s := &site{t: t, tokens: filepath.Join(t.TempDir(), "tokens.json"), secrets: map[string]string{}}
	for _, text := range grants {
		token := access.Token{Name: strings.Split(text, ":")[0], Allow: make([]access.Grant, 1)}
		must(t, token.Allow[0].UnmarshalText([]byte(text)))
		secret, err := access.Create(t.Context(), s.tokens, token)
		must(t, err)
		s.secrets[text] = secret
	}
	return s.start(testbed.Options{Brokers: 3, Etcd: filepath.Join(binDir, "etcd"), Flags: append(flags, "--tokens", s.tokens)})
}

// newOpenSite starts one broker, with access control off.
func newOpenSite(t *testing.T) *site {
	return (&site{t: t}).start(testbed.Options{Brokers: 1})
}

func (s *site) start(o testbed.Options) *site {
	manual.SkipIfShort(s.t, "starts brokers and Chromium")
	program(s.t, "chromium")
	s.t.Parallel()
	must(s.t, build())
	o.Millrace, o.Dir = filepath.Join(binDir, "millrace"), s.t.TempDir()
	o.Flags = append([]string{"--lease-ttl", "30s"}, o.Flags...) // so that a slow machine does not expire a broker's lease
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	var err error
	s.Cluster, err = testbed.Start(ctx, o)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, s.Close()) })
	s.api, err = client.New(client.Config{URLs: s.URLs(), Token: s.secrets["admin:*"]})
	must(s.t, err)
	return s
}

// visit opens a dashboard screen on broker 1 in a new browser. If the site has
// tokens, it signs in with the admin token.
func (s *site) visit(screen string) *page {
	p := newPage(s.t)
	p.load(s.Broker(1).URL + "/#/" + screen)
	if s.tokens != "" {
		p.signIn(s.secrets["admin:*"])
	}
	return p
}

func (s *site) createTopic(name string, partitions, replicas int) {
	s.t.Helper()
	_, err := s.api.CreateTopic(s.t.Context(), name, openapi.TopicSettings{Partitions: &partitions, Replicas: &replicas})
	must(s.t, err)
}

func (s *site) produce(topic string, records ...openapi.NewRecord) {
	s.t.Helper()
	_, err := s.api.Produce(s.t.Context(), topic, records, client.ProduceOptions{})
	must(s.t, err)
}

// numbered returns records whose values are {"n":from} and so on, a second
// apart, spread unevenly over partitions 0 to 2.
func numbered(from, to int) (records []openapi.NewRecord) {
	for n := from; n < to; n++ {
		records = append(records, openapi.NewRecord{Partition: new(n % 7 % 3), Timestamp: new(timeOf(n)), Value: json.RawMessage(valueOf(n))})
	}
	return records
}

func timeOf(n int) int64   { return 1_700_000_000_000 + 1000*int64(n) }
func valueOf(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

// values returns the values of count records made by numbered, for n = first,
// first+step, and so on.
func values(first, step, count int) []string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = valueOf(first + i*step)
	}
	return texts
}
