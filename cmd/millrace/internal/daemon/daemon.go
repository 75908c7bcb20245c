// Package daemon runs brokers behind HTTP servers until it is told to stop.
package daemon

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/cmd/internal/serve"
	"github.com/millrace-mq/millrace/handlers"
	"github.com/millrace-mq/millrace/web"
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

// hasPeers reports whether other brokers may call this one.
func (c Config) hasPeers() bool {
	return len(c.Broker.Etcd.Endpoints) > 0 || c.Broker.Membership.Listen != ""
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
	if err := c.credentials.verifyOwnCertificate(c.Broker.Advertise); err != nil && c.hasPeers() {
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
	return serveOn(ctx, c, listeners[0], func() {})
}

// serveOn runs one broker on the listener until ctx ends, and closes the listener
// before it returns. It calls onStarted once the broker is accepting requests.
func serveOn(ctx context.Context, c Config, listener net.Listener, onStarted func()) error {
	c.fillDerivedFieldsAndWarn(listener)
	server := newServer(c)
	return serve.Broker(ctx, c.Broker, c.API, server, handlers.GatherWrites(server, listener), func() {
		c.Logger.Info("serving", "url", c.localURL(listener), "listen", listener.Addr().String(), "data", c.Broker.DataDir, "version", c.API.Version,
			"max_connections", c.capacity.connections, "max_requests", c.capacity.requests)
		onStarted()
	})
}

// ignoreIfCancelled returns nil if ctx has ended, and err otherwise. A start-up
// that the user interrupted is not reported as a failure.
func ignoreIfCancelled(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}
