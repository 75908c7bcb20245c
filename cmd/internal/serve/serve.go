// Package serve runs one broker behind an HTTP server, from its start to its clean shutdown.
//
// A broker's port is bound before the broker registers in etcd, and stays open
// until the broker has handed over the leadership of its partitions. Peers and
// clients can therefore always reach a broker that etcd lists as a leader.
package serve

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers"
)

// The timeouts of the two shutdown steps together fit in the ten seconds that Docker
// waits between SIGTERM and SIGKILL.
const (
	handOverTimeout = 5 * time.Second
	shutdownTimeout = 3 * time.Second
)

// Broker starts a broker, serves its API on the listener until ctx ends, and closes the listener.
// It sets server.Handler, and serves TLS if server.TLSConfig is set. config.Logger must not be nil.
// onStarted is called once the broker is accepting requests.
func Broker(ctx context.Context, config cluster.Config, apiConfig handlers.Config, server *http.Server, listener net.Listener, onStarted func()) error {
	defer listener.Close() //nolint:errcheck // The server may have closed it already.
	failed := make(chan error, 1)
	serveWith := func(handler http.Handler) {
		server.Handler = handler
		go func() { failed <- serveConnections(server, listener) }()
	}
	var starting *startingHandler
	config.Membership.OnQuorum = func(join http.Handler) {
		starting = &startingHandler{join: join, started: make(chan struct{})}
		serveWith(starting)
	}
	broker, err := cluster.Start(ctx, config)
	if err != nil {
		if ctx.Err() != nil {
			err = nil // A start that the user interrupted is not a failure.
		}
		return errors.Join(err, server.Close())
	}
	api, logger := handlers.New(broker, apiConfig), config.Logger
	if starting != nil {
		starting.finish(api)
	} else {
		serveWith(api)
	}
	onStarted()

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	logger.Info("shutting down")
	if err := runWithTimeout(handOverTimeout, broker.HandOver); err != nil {
		logger.Warn("leaving with partitions not handed over", "error", err)
	}
	api.Drain()
	if runWithTimeout(shutdownTimeout, server.Shutdown) != nil {
		logger.Warn("closing connections with requests unfinished")
		err = errors.Join(err, server.Close())
	}
	if err := errors.Join(err, broker.Close()); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}

// serveConnections serves the listener's connections until the server is shut down.
func serveConnections(server *http.Server, listener net.Listener) error {
	if server.TLSConfig != nil {
		return server.ServeTLS(listener, "", "")
	}
	return server.Serve(listener)
}

func runWithTimeout(limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return step(ctx)
}
