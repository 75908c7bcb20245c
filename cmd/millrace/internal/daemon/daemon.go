// Package daemon runs brokers behind HTTP servers until it is told to stop.
//
// A broker's port is bound before the broker registers in etcd, and stays open
// until the broker has handed over the leadership of its partitions. Peers and
// clients can therefore always reach a broker that etcd lists as a leader.
package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers"
	"github.com/millrace-mq/millrace/web"
)

const (
	// The timeouts of the two shutdown steps together fit in the ten seconds that Docker
	// waits between SIGTERM and SIGKILL.
	handOverTimeout = 5 * time.Second
	shutdownTimeout = 3 * time.Second
)

// Config describes one broker and its server.
type Config struct {
	// Listen is a host and port; port 0 picks a free one.
	Listen string
	Access AccessConfig
	// MaxConnections limits the open connections. A lower limit is used if the
	// process's limit on open files requires it.
	MaxConnections int
	// Broker configures the broker. If Broker.Advertise is empty, it defaults to the
	// address that the listener is bound to.
	Broker cluster.Config
	// API configures the HTTP handlers. API.CheckHost is overwritten: it is true
	// when the broker listens on loopback and has no tokens.
	API handlers.Config
	// Logger is used for Broker.Logger and API.Logger too, replacing their values.
	Logger *slog.Logger

	credentials *credentials
	capacity    connectionLimits
}

// tuneRuntimeAndLoadCredentials does the setup that is needed once per process, however many
// brokers it runs: it configures the garbage collector and loads the credentials.
func (c *Config) tuneRuntimeAndLoadCredentials(ctx context.Context) (err error) {
	setGoMemoryLimitFromCgroup(c.Logger)
	startGCTuning()
	c.credentials, err = loadCredentialsAndReloadOnSIGHUP(ctx, c.Access, c.Logger)
	return err
}

// fillDerivedFieldsAndWarn sets the fields of c.Broker and c.API that depend on the listener and
// the credentials. It logs warnings about unsafe or unusable TLS settings.
func (c *Config) fillDerivedFieldsAndWarn(listener net.Listener) {
	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if c.Broker.Advertise == "" {
		c.Broker.Advertise = c.localURL(listener)
	}
	c.Broker.ListenAddresses = append(c.Broker.ListenAddresses, listener.Addr().String())
	c.Broker.Logger, c.Broker.PeerTLS = c.Logger, &tls.Config{RootCAs: c.Access.Authorities}
	c.API.Logger, c.API.Tokens, c.API.Limits.Requests = c.Logger, c.credentials.keyring, c.capacity.requests
	c.API.CheckHost = loopback && c.API.Tokens == nil
	c.API.Dashboard = web.Files

	if !loopback && c.API.Tokens != nil && c.Access.Cert == "" {
		c.Logger.Warn("tokens arrive unencrypted; give --tls-cert, unless a proxy or the network encrypts them")
	}
	if err := c.credentials.verifyOwnCertificate(c.Broker.Advertise); err != nil && len(c.Broker.Etcd.Endpoints) > 0 {
		c.Logger.Warn("other brokers will refuse this one's certificate; check --advertise and --tls-ca", "error", err)
	}
}

// Serve runs one broker until ctx ends, and then shuts it down cleanly.
func Serve(ctx context.Context, c Config) error {
	if err := c.tuneRuntimeAndLoadCredentials(ctx); err != nil {
		return err
	}
	c.capacity = connectionLimitsFor(c, 1)
	listeners, err := checkAccessAndListen(c, 1)
	if err != nil {
		return err
	}
	return serve(ctx, c, listeners[0], func() {})
}

// serve runs one broker on the listener until ctx ends, and closes the listener
// before it returns. It calls onStarted once the broker is accepting requests.
func serve(ctx context.Context, c Config, listener net.Listener, onStarted func()) error {
	defer closeAll(listener)
	c.fillDerivedFieldsAndWarn(listener)
	broker, err := cluster.Start(ctx, c.Broker)
	if err != nil {
		return ignoreIfCancelled(ctx, err)
	}
	api := handlers.New(broker, c.API)
	server := newServer(api, c)
	failed := make(chan error, 1)
	go func() { failed <- serveConnections(server, listener) }()
	c.Logger.Info("serving", "url", c.localURL(listener), "listen", listener.Addr().String(), "data", c.Broker.DataDir, "version", c.API.Version,
		"max_connections", c.capacity.connections, "max_requests", c.capacity.requests)
	onStarted()

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	c.Logger.Info("shutting down")
	if err := runWithTimeout(handOverTimeout, broker.HandOver); err != nil {
		c.Logger.Warn("leaving with partitions not handed over", "error", err)
	}
	api.Drain()
	if runWithTimeout(shutdownTimeout, server.Shutdown) != nil {
		c.Logger.Warn("closing connections with requests unfinished")
		err = errors.Join(err, server.Close())
	}
	if err := errors.Join(err, broker.Close()); err != nil {
		return err
	}
	c.Logger.Info("stopped")
	return nil
}

func runWithTimeout(limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return step(ctx)
}

// ignoreIfCancelled returns nil if ctx has ended, and err otherwise. A start-up
// that the user interrupted is not reported as a failure.
func ignoreIfCancelled(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}
