// Package side starts the systems under test, which the benchmark calls sides, and has a client
// for each.
//
// The clients share the CPU cores with the servers, so each does as little as its protocol
// allows. It sends keys and values that were prepared in advance, and counts the records of a
// reply without decoding them.
package side

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

// SystemName identifies a system under test, and is its heading in the report.
type SystemName string

// These are the systems under test.
const (
	Millrace      SystemName = "Millrace"
	Baseline      SystemName = "Baseline" // an older Millrace binary
	Redis         SystemName = "Redis"
	JetStream     SystemName = "JetStream"
	JetStreamSync SystemName = "JetStream with fsync"
	Floor         SystemName = "Floor"
)

// BatchRecords is how many records a read asks for.
const BatchRecords = 1000

// Programs are the paths of the servers.
type Programs struct{ Millrace, Baseline, Etcd, Redis, NATS, Floor string }

// MillracePath returns the path of a build of Millrace, which is Millrace or Baseline.
func (p Programs) MillracePath(build SystemName) string {
	if build == Baseline {
		return p.Baseline
	}
	return p.Millrace
}

// Ordering says whether a queue delivers the records of each key in order. Only Millrace has
// ordered queues.
type Ordering string

// A queue either ignores record keys, or delivers each key's records one at a time.
const (
	Unordered Ordering = "none"
	Ordered   Ordering = "key"
)

// Setup describes a system with one empty topic.
type Setup struct {
	Programs
	// Dir is the folder for all of the system's files.
	Dir        string
	Partitions int
	// Replicas is the number of replicas of each partition, and also the number of servers.
	Replicas int
	// Compact makes the topic a compacted one. Only Millrace has those.
	Compact bool
	// Queue, unless it is empty, adds a work queue with this ordering to the topic. The started
	// system is then a QueueSystem.
	Queue Ordering
	// Push, unless it is zero, makes that queue a push queue. The started system is then a PushSystem.
	Push PushTarget
}

// System is a running system under test, such as Millrace or Redis.
type System interface {
	// Producer opens a connection that writes to the topic.
	Producer() (Producer, error)
	// CountStored reads all records back, and returns how many there are.
	CountStored() (int64, error)
	// Kill ends the servers, and leaves their files.
	Kill()
}

// ReadableSystem is a System whose records can be read with a Reader.
type ReadableSystem interface {
	System
	// Reader opens a connection that reads from the start of partition 0. With tail, it waits
	// for new records. Without tail, it may be used only while a whole batch is left to read.
	Reader(tail bool) (Reader, error)
}

// QueueSystem is a System whose records are handed to workers.
type QueueSystem interface {
	System
	// Worker opens a connection that receives up to limit records at a time.
	Worker(limit int) (Worker, error)
	// CountAcked returns how many different records have been acknowledged.
	CountAcked() (int64, error)
}

// Worker receives from a queue. Its Next also acknowledges the records of the call before, in the
// same round trip. Next may be used only while limit records are left that no other worker is
// asking for.
type Worker interface {
	Reader
	// Ack acknowledges the records of the last Next, and waits for the server to confirm that.
	Ack() error
}

// Producer writes to the topic. It is not safe for concurrent use.
type Producer interface {
	// Send returns once every record is acknowledged.
	Send([]Record) error
	io.Closer
}

// Reader reads records in order. It is not safe for concurrent use.
type Reader interface {
	// Next reads the next records and returns how many there were. It calls visit with bytes
	// that contain their values.
	Next(visit func([]byte)) (records int, err error)
	io.Closer
}

// Start starts the named system under test, and returns once its topic accepts writes. When ctx
// ends the servers are killed, which fails every call in progress.
func Start(ctx context.Context, name SystemName, s Setup) (System, error) {
	switch name {
	case Millrace, Baseline:
		return startMillrace(ctx, s.MillracePath(name), s)
	case Redis:
		return startRedis(ctx, s)
	case Floor:
		return startFloor(ctx, s)
	default:
		return startJetStream(ctx, s, name == JetStreamSync)
	}
}

// Record has a key of about 10 bytes and a JSON value of about 100 bytes.
type Record struct {
	Key, Value []byte
	// keyHash picks the stream in the systems that have no partitions.
	keyHash int
}

// FirstID is the id in the value of the first record that GenerateRecords returns.
const FirstID = 1_000_000

// GenerateRecords makes n records, whose ids count up and whose keys all differ.
func GenerateRecords(n int) []Record {
	records := make([]Record, n)
	for i := range records {
		records[i] = Record{
			Key:   fmt.Appendf(nil, "user-%05d", i),
			Value: fmt.Appendf(nil, `{"id":%d,"path":"/products/%06d","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`, FirstID+i, i),
		}
		digest := sha256.Sum256(records[i].Key)
		records[i].keyHash = int(binary.BigEndian.Uint32(digest[:]) >> 1)
	}
	return records
}

// streamNames returns the name of one stream for each partition, for the systems that have no
// partitions.
func streamNames(partitions int) []string {
	names := make([]string, partitions)
	for i := range names {
		names[i] = fmt.Sprint("s", i)
	}
	return names
}

// serverProcesses are the processes of a system.
type serverProcesses []*proc.Process

func (s *serverProcesses) start(ctx context.Context, logPath string, command ...string) (*proc.Process, error) {
	p, err := proc.Start(ctx, logPath, command...)
	if err == nil {
		*s = append(*s, p)
	}
	return p, err
}

func (s *serverProcesses) Kill() {
	for _, p := range *s {
		p.Kill()
	}
}

// killOnError kills the servers if *err is set. A function that starts servers defers it.
func (s *serverProcesses) killOnError(err *error) {
	if *err != nil {
		s.Kill()
	}
}
