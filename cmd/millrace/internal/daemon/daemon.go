// Package daemon runs brokers behind HTTP servers until it is told to stop.
//
// A broker's port is bound before the broker registers, and stays open until
// it has handed its partitions over, so that peers and clients always reach a
// broker that etcd calls a leader.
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
	// Together they fit in the ten seconds that Docker waits before it kills.
	handOverTimeout = 5 * time.Second
	shutdownTimeout = 3 * time.Second
)

// Config describes one broker and its server.
type Config struct {
	// Listen is a host and port; port 0 picks a free one.
	Listen string
	Access Access
	// MaxConnections is lowered to what the limit on open files allows.
	MaxConnections int
	// Broker's Advertise defaults to the address that is bound.
	Broker cluster.Config
	// API's CheckHost is set on loopback without tokens.
	API handlers.Config
	// Logger replaces those of Broker and API.
	Logger *slog.Logger

	credentials *credentials
	capacity    capacity
}

// prepare does what all of a process's brokers share.
func (c *Config) prepare(ctx context.Context) (err error) {
	heedMemoryCap(c.Logger)
	paceCollector()
	c.credentials, err = loadCredentials(ctx, c.Access, c.Logger)
	return err
}

// complete fills in what follows from the listener and the credentials.
func (c *Config) complete(listener net.Listener) {
	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if c.Broker.Advertise == "" {
		c.Broker.Advertise = c.localURL(listener)
	}
	c.Broker.Logger, c.Broker.PeerTLS = c.Logger, &tls.Config{RootCAs: c.Access.Authorities}
	c.API.Logger, c.API.Tokens, c.API.Limits.Requests = c.Logger, c.credentials.keyring, c.capacity.requests
	c.API.CheckHost = loopback && c.API.Tokens == nil
	c.API.Dashboard = web.Files

	if !loopback && c.API.Tokens != nil && c.Access.Cert == "" {
		c.Logger.Warn("tokens arrive unencrypted; give --tls-cert, unless a proxy or the network encrypts them")
	}
	if err := c.credentials.checkTrust(c.Broker.Advertise); err != nil && len(c.Broker.Etcd.Endpoints) > 0 {
		c.Logger.Warn("other brokers will refuse this one's certificate; check --advertise and --tls-ca", "error", err)
	}
}

// Serve runs one broker until ctx ends, and then shuts it down cleanly.
func Serve(ctx context.Context, c Config) error {
	if err := c.prepare(ctx); err != nil {
		return err
	}
	c.capacity = capacityOf(c, 1)
	listeners, err := listen(c, 1)
	if err != nil {
		return err
	}
	return serve(ctx, c, listeners[0], func() {})
}

// serve takes the listener over, and calls started once requests are taken.
func serve(ctx context.Context, c Config, listener net.Listener, started func()) error {
	defer closeAll(listener)
	c.complete(listener)
	broker, err := cluster.Start(ctx, c.Broker)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	api := handlers.New(broker, c.API)
	server := newServer(api, c)
	failed := make(chan error, 1)
	go func() { failed <- accept(server, listener) }()
	c.Logger.Info("serving", "url", c.localURL(listener), "listen", listener.Addr().String(), "data", c.Broker.DataDir, "version", c.API.Version,
		"max_connections", c.capacity.connections, "max_requests", c.capacity.requests)
	started()

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	c.Logger.Info("shutting down")
	if err := within(handOverTimeout, broker.HandOver); err != nil {
		c.Logger.Warn("leaving with partitions not handed over", "error", err)
	}
	api.Drain()
	if within(shutdownTimeout, server.Shutdown) != nil {
		c.Logger.Warn("closing connections with requests unfinished")
		err = errors.Join(err, server.Close())
	}
	if err := errors.Join(err, broker.Close()); err != nil {
		return err
	}
	c.Logger.Info("stopped")
	return nil
}

func within(limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return step(ctx)
}

// unlessStopped drops the error of a start-up that was called off.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}
