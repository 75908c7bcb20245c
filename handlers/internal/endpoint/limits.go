package endpoint

import (
	"time"
)

// Limits bound requests. A field left at zero takes the default given with it.
type Limits struct {
	// RequestBytes bounds a body, as sent and inflated. Default 16 MiB.
	RequestBytes int64
	// RecordsPerRequest bounds a produce. Default 100,000.
	RecordsPerRequest int
	// JSONDepth bounds the nesting in a value. Default 512.
	JSONDepth int
	// FetchRecords is the highest limit of a fetch. Default 100,000.
	FetchRecords int
	// FetchBytes is the highest max_bytes of a fetch. Default 64 MiB.
	FetchBytes int64
	// Wait is the highest wait or timeout. Default 60 s.
	Wait time.Duration
	// InFlightBytes bounds the bodies in memory at once and, apart from them,
	// the records on their way out. Default 256 MiB.
	InFlightBytes int64
	// Requests bounds those in progress at once, waiting ones and streams
	// included, but not health checks. Default 12,288.
	Requests int
}

const (
	// LeaderWait is how long a request waits for a partition to have a leader,
	// unless the request sets a timeout of its own.
	LeaderWait = 10 * time.Second
	// AdminTimeout is how long a change to the metadata may take.
	AdminTimeout = 30 * time.Second
	// ReadStallTimeout is how long a client may pause while it sends a request body.
	ReadStallTimeout = 20 * time.Second
	// WriteStallTimeout is how long a client may pause while it receives a reply.
	WriteStallTimeout = 60 * time.Second

	// DefaultFetchRecords and DefaultFetchBytes bound a reply with records when
	// the request sets no limit or max_bytes.
	DefaultFetchRecords, DefaultFetchBytes = 500, 1 << 20
)
