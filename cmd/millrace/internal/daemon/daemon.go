// Package daemon runs brokers behind HTTP servers until it is told to stop.
//
// A broker's port is bound before the broker registers, and stays open until
// it has handed its partitions over, so that peers and clients always reach a
// broker that etcd calls a leader.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers"
)

const (
	// Long polls and streams rule out a timeout on a whole request or reply.
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute

	// Together they fit in the ten seconds that Docker waits before it kills.
	handOverTimeout = 5 * time.Second
	shutdownTimeout = 3 * time.Second
)

// Config describes one broker and its server.
type Config struct {
	// Listen is a host and port; port 0 picks a free one.
	Listen string
	// NoAuth allows Listen to reach beyond loopback.
	NoAuth bool
	// Broker's Advertise defaults to the address that is bound.
	Broker cluster.Config
	// API's CheckHost is set on loopback.
	API handlers.Config
	// Logger replaces those of Broker and API.
	Logger *slog.Logger
}

// Serve runs one broker until ctx ends, and then shuts it down cleanly.
func Serve(ctx context.Context, c Config) error {
	listeners, err := listen(c, 1)
	if err != nil {
		return err
	}
	return serve(ctx, c, listeners[0], func() {})
}

// serve takes the listener over, and calls started once requests are taken.
func serve(ctx context.Context, c Config, listener net.Listener, started func()) error {
	defer closeAll(listener)
	addr := listener.Addr().(*net.TCPAddr)
	if c.Broker.Advertise == "" {
		c.Broker.Advertise = localURL(listener)
	}
	c.Broker.Logger, c.API.Logger, c.API.CheckHost = c.Logger, c.Logger, addr.IP.IsLoopback()
	broker, err := cluster.Start(ctx, c.Broker)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	api := handlers.New(broker, c.API)
	server := newServer(api, c.Logger)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	c.Logger.Info("serving", "url", localURL(listener), "listen", addr.String(), "data", c.Broker.DataDir, "version", c.API.Version)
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

func newServer(api http.Handler, logger *slog.Logger) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           api,
		Protocols:         &protocols,
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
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
