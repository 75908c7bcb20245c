package handlers

import (
	"cmp"
	"io/fs"
	"log/slog"
	"time"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

// Config describes a Server. The zero value is usable.
type Config struct {
	Limits Limits
	// Tokens, if set, closes all routes but the health checks and the static
	// pages to callers without a fitting token.
	Tokens *access.Keyring
	// AutoCreateTopics makes a produce to an unknown topic create it. The right
	// to write to that name is enough.
	AutoCreateTopics bool
	// CheckHost refuses a Host other than localhost, an IP literal or one of
	// AllowHosts. That keeps web pages from reaching a broker on loopback
	// through a DNS name of their own.
	CheckHost  bool
	AllowHosts []string
	// CORSOrigins are the other origins whose pages may read and write, each as
	// scheme://host[:port], or "*" for all.
	CORSOrigins []string
	// Dashboard, if set, holds the index.html served at / and the folder
	// served at /assets/. Without it, / leads to /docs.
	Dashboard fs.FS
	// Version is reported by the health checks.
	Version string
	// Logger gets the failures that are the broker's own. Default: discard.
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
