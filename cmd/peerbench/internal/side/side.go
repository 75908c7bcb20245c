// Package side starts each system under test, and is its client.
//
// The clients share the cores with the servers, so they all do the same, and as
// little as their protocol allows: frame ready-made keys and values on sending,
// and find and count the records of a reply without decoding them.
package side

import (
	"context"
	"fmt"
	"io"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

// Name is a side's heading in the report.
type Name string

// The sides.
const (
	Millrace      Name = "Millrace"
	Redis         Name = "Redis"
	JetStream     Name = "JetStream"
	JetStreamSync Name = "JetStream with fsync"
	Floor         Name = "Floor"
)

// BatchRecords is how many records a read asks for.
const BatchRecords = 1000

// Programs are the paths of the servers.
type Programs struct{ Millrace, Etcd, Redis, NATS, Floor string }

// Setup describes a system with one empty topic.
type Setup struct {
	Programs
	// Dir takes all its files.
	Dir        string
	Partitions int
	// Replicas is also the number of servers.
	Replicas int
}

// System is a running side.
type System interface {
	// Producer opens a connection.
	Producer() (Producer, error)
	// Count reads everything back.
	Count() (int64, error)
	// Kill ends the servers, and leaves their files.
	Kill()
}

// Source is a System that has readers.
type Source interface {
	System
	// Reader opens a connection at the start of partition 0. One that tails waits
	// for each record; any other is only used while a whole batch is left.
	Reader(tail bool) (Reader, error)
}

// Producer writes to the topic, for one goroutine.
type Producer interface {
	// Send returns once every record is acknowledged.
	Send([]Record) error
	io.Closer
}

// Reader reads in order, for one goroutine.
type Reader interface {
	// Next counts the next records. It shows visit bytes that hold their values.
	Next(visit func([]byte)) (records int, err error)
	io.Closer
}

// Start returns once the topic takes writes. The end of ctx kills the servers,
// which fails every call in progress.
func Start(ctx context.Context, name Name, s Setup) (System, error) {
	switch name {
	case Millrace:
		return StartMillrace(ctx, s)
	case Redis:
		return startRedis(ctx, s)
	case Floor:
		return startFloor(ctx, s)
	default:
		return startJetStream(ctx, s, name == JetStreamSync)
	}
}

// Record has a 10-byte key and a JSON value of about 100 bytes.
type Record struct {
	// ID is the value's first field.
	ID         int
	Key, Value []byte
}

// FirstID is the ID of the first of any Records.
const FirstID = 1_000_000

// Records makes n records, whose IDs count up.
func Records(n int) []Record {
	records := make([]Record, n)
	for i := range records {
		records[i] = Record{
			ID:    FirstID + i,
			Key:   fmt.Appendf(nil, "user-%05d", i%100_000),
			Value: fmt.Appendf(nil, `{"id":%d,"path":"/products/%06d","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`, FirstID+i, i),
		}
	}
	return records
}

// streamNames are the streams that stand for partitions on a side without them.
func streamNames(partitions int) []string {
	names := make([]string, partitions)
	for i := range names {
		names[i] = fmt.Sprint("s", i)
	}
	return names
}

// servers are the processes of a system.
type servers []*proc.Process

func (s *servers) start(ctx context.Context, logPath string, command ...string) (*proc.Process, error) {
	p, err := proc.Start(ctx, logPath, command...)
	if err == nil {
		*s = append(*s, p)
	}
	return p, err
}

func (s *servers) Kill() {
	for _, p := range *s {
		p.Kill()
	}
}

// killOnError is deferred by a function that starts servers.
func (s *servers) killOnError(err *error) {
	if *err != nil {
		s.Kill()
	}
}
