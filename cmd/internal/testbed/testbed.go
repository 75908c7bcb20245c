// Package testbed runs real broker and etcd processes on loopback, breaks them
// on request, and checks what they stored against what they acknowledged.
//
// It needs only the Go toolchain, and knows nothing of package testing. A
// process keeps its ports for the life of its cluster, also while it is down.
// One goroutine drives a Cluster.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/millrace-mq/millrace/openapi/client"
)

// The programs that Build makes.
const (
	Millrace = "github.com/millrace-mq/millrace/cmd/millrace"
	Etcd     = "go.etcd.io/etcd/server/v3"
)

// Build compiles a program to path, unless the file there is up to date. The
// working folder must be inside the module.
func Build(ctx context.Context, program, path string) error {
	build := exec.CommandContext(ctx, "go", "build", "-o", path, program)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", program, err, output)
	}
	return nil
}

// Options describe a cluster.
type Options struct {
	// Millrace and Etcd are paths of binaries. Without Etcd, the one broker
	// embeds it.
	Millrace, Etcd string
	// Dir takes every process's data and log.
	Dir     string
	Brokers int
	// Flags are added to each broker's "serve".
	Flags []string
	// Credentials, if set, turn tokens and TLS on, also towards an Etcd.
	Credentials *Credentials
}

// Cluster is a set of processes.
type Cluster struct {
	// Brokers has the broker with id n at index n-1.
	Brokers []*Broker
	// Etcd is nil when it is embedded, and otherwise serves at EtcdURL.
	Etcd    *Process
	EtcdURL string

	options Options // with all of a broker's Flags
	ports   []io.Closer
}

// Broker is a "millrace serve" process.
type Broker struct {
	*Process
	ID           int
	URL, DataDir string
	// Credentials are those of Options.
	Credentials *Credentials
}

// Start returns once every broker is ready.
func Start(ctx context.Context, o Options) (*Cluster, error) {
	c := &Cluster{}
	if err := c.start(ctx, o); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, o Options) error {
	flags := append(o.Credentials.Flags(), o.Flags...)
	if o.Etcd != "" {
		url, err := c.startEtcd(o)
		if err != nil {
			return err
		}
		c.EtcdURL, flags = url, append([]string{"--etcd", url}, flags...)
		if s := o.Credentials; s != nil {
			flags = append(flags, "--etcd-ca", s.CA, "--etcd-cert", s.Cert, "--etcd-key", s.Key)
		}
	}
	o.Flags = flags
	c.options = o
	for range o.Brokers {
		if _, err := c.Add(); err != nil {
			return err
		}
	}
	return c.AwaitInSync(ctx)
}

// Add starts a broker with the next id, and does not wait for it to be ready.
func (c *Cluster) Add() (*Broker, error) {
	addr, err := c.reserve()
	if err != nil {
		return nil, err
	}
	o, id := c.options, len(c.Brokers)+1
	data := filepath.Join(o.Dir, fmt.Sprintf("broker%d", id))
	args := append([]string{"serve", "--id", strconv.Itoa(id), "--listen", addr, "--data", data}, o.Flags...)
	broker := &Broker{Process: NewProcess(data+".log", o.Millrace, args...), ID: id, URL: o.Credentials.url(addr), DataDir: data, Credentials: o.Credentials}
	c.Brokers = append(c.Brokers, broker)
	return broker, broker.Start()
}

func (c *Cluster) startEtcd(o Options) (url string, err error) {
	clientAddr, err := c.reserve()
	if err != nil {
		return "", err
	}
	peerAddr, err := c.reserve()
	if err != nil {
		return "", err
	}
	url, peerURL := o.Credentials.url(clientAddr), "http://"+peerAddr
	args := []string{
		"--data-dir", filepath.Join(o.Dir, "etcd"), "--log-level", "warn",
		"--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default=" + peerURL,
	}
	if s := o.Credentials; s != nil {
		args = append(args, "--cert-file", s.Cert, "--key-file", s.Key, "--trusted-ca-file", s.CA, "--client-cert-auth")
	}
	c.Etcd = NewProcess(filepath.Join(o.Dir, "etcd.log"), o.Etcd, args...)
	return url, c.Etcd.Start()
}

func (c *Cluster) reserve() (addr string, err error) {
	addr, hold, err := reservePort()
	if err == nil {
		c.ports = append(c.ports, hold)
	}
	return addr, err
}

// Broker returns the broker with the id.
func (c *Cluster) Broker(id int) *Broker { return c.Brokers[id-1] }

// URLs lists every broker, running or not.
func (c *Cluster) URLs() []string {
	urls := make([]string, len(c.Brokers))
	for i, b := range c.Brokers {
		urls[i] = b.URL
	}
	return urls
}

// AwaitInSync waits until every broker is ready and its replicas have caught up.
func (c *Cluster) AwaitInSync(ctx context.Context) error {
	for _, b := range c.Brokers {
		if err := b.AwaitReady(ctx, true); err != nil {
			return err
		}
	}
	return nil
}

// Close kills every process. It leaves the files.
func (c *Cluster) Close() (err error) {
	for _, b := range c.Brokers {
		b.Kill()
	}
	if c.Etcd != nil {
		c.Etcd.Kill()
	}
	for _, hold := range c.ports {
		err = errors.Join(err, hold.Close())
	}
	c.ports = nil
	return err
}

// AwaitReady waits until the broker serves and, with inSync, has caught up. It
// gives up at once on a process that has ended.
func (b *Broker) AwaitReady(ctx context.Context, inSync bool) error {
	api, err := client.New(b.Credentials.Client(b.URL))
	if err != nil {
		return err
	}
	ctx, cancel := b.whileRunning(ctx)
	defer cancel()
	if err := Poll(ctx, func() error { return api.Ready(ctx, inSync) }); err != nil {
		return fmt.Errorf("broker %d is not ready: %w\n%s", b.ID, err, b.LogTail())
	}
	return nil
}

// Wipe gives a stopped broker an empty disk.
func (b *Broker) Wipe() error {
	if b.Running() {
		return fmt.Errorf("broker %d is running", b.ID)
	}
	return os.RemoveAll(b.DataDir)
}

// Poll calls check until it returns nil or ctx ends, and then returns why it
// failed last.
func Poll(ctx context.Context, check func() error) error {
	var last error
	for {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), last)
		case <-time.After(10 * time.Millisecond):
		}
	}
}
