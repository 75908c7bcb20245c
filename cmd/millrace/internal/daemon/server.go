package daemon

import (
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	// Long polls and streams rule out a timeout on a whole request or reply.
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	// deafTimeout closes an HTTP/2 connection that takes no bytes at all, which
	// the deadlines of its streams cannot.
	deafTimeout = time.Minute

	// A cursor or a list of offsets in the URL grows with a topic's partitions.
	headerBytes, headerBytesPerPartition = 32 << 10, 32
	frameBytes                           = 64 << 10
)

func newServer(api http.Handler, c Config) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           api,
		Protocols:         &protocols,
		TLSConfig:         c.credentials.serverTLS(),
		HTTP2:             &http.HTTP2Config{MaxReadFrameSize: frameBytes, WriteByteTimeout: deafTimeout},
		MaxHeaderBytes:    headerBytes + headerBytesPerPartition*c.Broker.MaxPartitions,
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ConnState:         newConnections(c.capacity.connections).observe,
		ErrorLog:          slog.NewLogLogger(c.Logger.Handler(), slog.LevelWarn),
	}
}

// accept serves the listener's connections until the server is shut down.
func accept(server *http.Server, listener net.Listener) error {
	if server.TLSConfig != nil {
		return server.ServeTLS(listener, "", "")
	}
	return server.Serve(listener)
}
