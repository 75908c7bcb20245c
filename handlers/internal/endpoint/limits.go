package endpoint

import (
	"time"
)

// Limits bound requests. A field left at zero takes the default that its comment gives.
type Limits struct {
	// RequestBytes limits the size of a request body, both before and after decompression. The
	// default is 16 MiB.
	RequestBytes int64
	// RecordsPerRequest limits the records in one produce request. The default is 100,000.
	RecordsPerRequest int
	// JSONDepth limits how deeply a record's value may be nested. The default is 512.
	JSONDepth int
	// FetchRecords is the highest value that a fetch may give as limit. The default is
	// 100,000.
	FetchRecords int
	// FetchBytes is the highest value that a fetch may give as max_bytes. The default is 64
	// MiB.
	FetchBytes int64
	// Wait is the longest wait or timeout that a request may ask for. The default is 60 s.
	Wait time.Duration
	// InFlightBytes limits the memory that all request bodies take together. Replies have a
	// separate budget of the same size. The default is 256 MiB.
	InFlightBytes int64
	// Requests limits the requests in progress at one time. Waiting requests and streams
	// count, and health checks do not. The default is 12,288.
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

	// DefaultFetchRecords limits the records in a reply if the request gives no limit.
	DefaultFetchRecords = 500
	// DefaultFetchBytes limits the bytes of records in a reply if the request gives no max_bytes.
	DefaultFetchBytes = 1 << 20
)
