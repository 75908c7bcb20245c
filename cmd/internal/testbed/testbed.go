// Package testbed runs real broker and etcd processes on loopback, lets tests kill
// and restart them, and compares the records that the brokers stored with the
// records that they acknowledged.
//
// The package needs only the Go toolchain and does not import package testing.
// Each process's ports stay reserved until its cluster is closed, even while the
// process is stopped. A Cluster is not safe for concurrent use.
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
	"strings"
	"time"

	"github.com/millrace-mq/millrace/internal/testhost"
	"github.com/millrace-mq/millrace/openapi/client"
)

// These are the import paths of the programs that Build can compile.
const (
	Millrace = "github.com/millrace-mq/millrace/cmd/millrace"
	Etcd     = "go.etcd.io/etcd/server/v3"
)

// Build compiles a program to outputPath, unless the file there is up to date. The
// working folder must be inside the module.
func Build(ctx context.Context, importPath, outputPath string) error {
	build := exec.CommandContext(ctx, "go", "build", "-o", outputPath, importPath)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", importPath, err, output)
	}
	return nil
}

// Options describe a cluster.
type Options struct {
	// Millrace and Etcd are paths of binaries. If Etcd is empty, the brokers embed etcd.
	Millrace, Etcd string
	// SharedEtcd makes the brokers share their embedded etcd, as they always do if there are several.
	// The first broker's folder is initialized unless it exists.
	SharedEtcd bool
	// Dir is the folder that holds the data and the log file of every process.
	Dir     string
	Brokers int
	// Flags are added to each broker's "millrace serve" command line.
	Flags []string
	// Credentials, if set, turn on tokens and TLS for the brokers, and TLS for an
	// external etcd.
	Credentials *Credentials
}

// Cluster is a set of broker processes and, optionally, one etcd process.
type Cluster struct {
	// Brokers holds the broker with id n at index n-1.
	Brokers []*Broker
	// Etcd is the external etcd process, which serves clients at EtcdURL. It is nil
	// when the broker embeds etcd.
	Etcd    *Process
	EtcdURL string
	// KeyFile holds the cluster key, if the brokers share their embedded etcd.
	KeyFile string

	options Options // Flags here also includes the etcd and credential flags
	ports   []io.Closer
}

// Broker is a "millrace serve" process.
type Broker struct {
	*Process
	ID           int
	URL, DataDir string
	// ClusterAddress is the host and port of the cluster port, if the brokers share their embedded etcd.
	ClusterAddress string
	// Credentials holds the cluster's token and certificates, or is nil if the cluster has none.
	Credentials *Credentials
}

// Start starts a cluster and waits until every broker is ready and in sync.
func Start(ctx context.Context, o Options) (*Cluster, error) {
	c := &Cluster{}
	if err := c.start(ctx, o); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, o Options) error {
	flags := append(o.Credentials.ServeFlags(), o.Flags...)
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
	if o.Etcd == "" && (o.SharedEtcd || o.Brokers > 1) {
		if err := c.initSharedEtcd(ctx); err != nil {
			return err
		}
	}
	for range o.Brokers {
		if _, err := c.AddBroker(); err != nil {
			return err
		}
	}
	if err := c.AwaitInSync(ctx); err != nil || c.KeyFile == "" {
		return err
	}
	return c.AwaitVoters(ctx)
}

// AddBroker starts a broker with the next id, and does not wait for it to be ready.
func (c *Cluster) AddBroker(flags ...string) (*Broker, error) {
	addr, err := c.ReserveAddr()
	if err != nil {
		return nil, err
	}
	o, id := c.options, len(c.Brokers)+1
	data := c.dataDir(id)
	args := append([]string{"serve", "--id", strconv.Itoa(id), "--listen", addr, "--data", data}, o.Flags...)
	broker := &Broker{ID: id, URL: o.Credentials.url(addr), DataDir: data, Credentials: o.Credentials}
	if c.KeyFile != "" {
		if broker.ClusterAddress, err = c.ReserveAddr(); err != nil {
			return nil, err
		}
		args = append(args, "--cluster-listen", broker.ClusterAddress, "--cluster-key-file", c.KeyFile)
	}
	broker.Process = NewProcess(data+".log", o.Millrace, append(args, flags...)...)
	c.Brokers = append(c.Brokers, broker)
	if c.KeyFile != "" {
		// Every broker gets the whole list for its next start, so that any of them can lose its disk.
		for _, b := range c.Brokers {
			b.extraArgs = []string{"--join", strings.Join(c.URLs(), ",")}
		}
	}
	return broker, broker.Start()
}

func (c *Cluster) dataDir(id int) string {
	return filepath.Join(c.options.Dir, fmt.Sprintf("broker%d", id))
}

func (c *Cluster) startEtcd(o Options) (url string, err error) {
	clientAddr, err := c.ReserveAddr()
	if err != nil {
		return "", err
	}
	peerAddr, err := c.ReserveAddr()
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

// ReserveAddr returns a loopback address whose port stays reserved until the cluster is closed.
func (c *Cluster) ReserveAddr() (addr string, err error) {
	addr, hold, err := testhost.ReservePort()
	if err == nil {
		c.ports = append(c.ports, hold)
	}
	return addr, err
}

// Broker returns the broker with the given id. Ids start at 1.
func (c *Cluster) Broker(id int) *Broker { return c.Brokers[id-1] }

// URLs returns the URL of every broker, including the stopped brokers.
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

// Close kills every process and releases the reserved ports. It does not delete
// the data folders or the logs.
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

// AwaitReady waits until the broker reports that it is ready. If inSync is true,
// it also waits until the broker's replicas have caught up. It returns an error as
// soon as the process exits.
func (b *Broker) AwaitReady(ctx context.Context, inSync bool) error {
	api, err := client.New(b.Credentials.ClientConfig(b.URL))
	if err != nil {
		return err
	}
	ctx, cancel := b.contextUntilExit(ctx)
	defer cancel()
	if err := PollUntilOK(ctx, func() error { return api.Ready(ctx, inSync) }); err != nil {
		return fmt.Errorf("broker %d is not ready: %w\n%s", b.ID, err, b.LogTail())
	}
	return nil
}

// WipeDataDir deletes a stopped broker's data folder, to simulate a replaced disk.
func (b *Broker) WipeDataDir() error {
	if b.Running() {
		return fmt.Errorf("broker %d is running", b.ID)
	}
	return os.RemoveAll(b.DataDir)
}

// PollUntilOK calls check every 10 ms until check returns nil. If ctx ends first, PollUntilOK
// returns an error that includes the last error from check.
func PollUntilOK(ctx context.Context, check func() error) error {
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
