package daemon

import (
	"log/slog"
	"net/http"
	"time"
)

const (
	// The server has no timeout on a whole request or reply, because long polls and
	// streams can last indefinitely.
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	// stalledWriteTimeout closes an HTTP/2 connection whose client has stopped
	// reading altogether. The deadlines of individual streams cannot close it.
	stalledWriteTimeout = time.Minute

	// The header size limit grows with the maximum number of partitions, because a
	// cursor or a list of offsets in the URL has an entry for each partition.
	headerBytes, headerBytesPerPartition = 32 << 10, 32
	frameBytes                           = 64 << 10
)

func newServer(c Config) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Protocols:         &protocols,
		TLSConfig:         c.credentials.serverTLS(),
		HTTP2:             &http.HTTP2Config{MaxReadFrameSize: frameBytes, WriteByteTimeout: stalledWriteTimeout},
		MaxHeaderBytes:    headerBytes + headerBytesPerPartition*c.Broker.MaxPartitions,
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ConnState:         newEvictingConnLimiter(c.capacity.connections).onConnState,
		ErrorLog:          slog.NewLogLogger(c.Logger.Handler(), slog.LevelWarn),
	}
}
