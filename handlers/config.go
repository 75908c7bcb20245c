package handlers

import (
	"cmp"
	"io/fs"
	"log/slog"
	"time"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

// Config configures a Server. The zero value is usable.
type Config struct {
	Limits Limits
	// Tokens, if set, makes every route except the health checks and the static pages require
	// a token that grants access to it.
	Tokens *access.Keyring
	// AutoCreateTopics makes a produce request create its topic if that does not exist. The
	// caller needs only the right to write to a topic of that name.
	AutoCreateTopics bool
	// CheckHost refuses requests whose Host header is not localhost, an IP address or one of
	// AllowHosts. This prevents DNS rebinding, in which a web page reaches a broker on
	// loopback through a DNS name that the page's author controls.
	CheckHost  bool
	AllowHosts []string
	// CORSOrigins lists the other origins whose web pages may call the API. Each entry is
	// scheme://host[:port], or "*" for all origins.
	CORSOrigins []string
	// Dashboard, if set, holds the index.html that is served at / and the folder that is
	// served at /assets/. Without it, / redirects to /docs.
	Dashboard fs.FS
	// Version is reported by the health checks.
	Version string
	// Logger receives the request failures that are the broker's fault. By default they are
	// discarded.
	Logger *slog.Logger
}

// Limits bound requests. A field left at zero takes its default.
type Limits = endpoint.Limits

func (c Config) withDefaults() Config {
	l := &c.Limits
	l.RequestBytes = cmp.Or(l.RequestBytes, 16<<20)
	l.RecordsPerRequest = cmp.Or(l.RecordsPerRequest, 100_000)
	l.JSONDepth = cmp.Or(l.JSONDepth, 512)
	l.FetchRecords = cmp.Or(l.FetchRecords, 100_000)
	l.FetchBytes = cmp.Or(l.FetchBytes, 64<<20)
	l.Wait = cmp.Or(l.Wait, time.Minute)
	l.InFlightBytes = cmp.Or(l.InFlightBytes, 256<<20)
	l.Requests = cmp.Or(l.Requests, 12<<10)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}
