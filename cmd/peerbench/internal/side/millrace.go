package side

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

// Broker is a "millrace serve" process with default settings and profiling enabled.
type Broker struct {
	*proc.Process
	// Ready is how long it took from exec until /readyz passed.
	Ready time.Duration
	// Dir is the data folder.
	Dir         string
	addr, pprof string
}

// BrokerSetup describes a broker to start. Its data folder may be new or already used.
type BrokerSetup struct {
	Program, Dir string
	Flags        []string
	// OpenFiles, unless 0, is the broker's limit on open files (ulimit -n).
	OpenFiles int
}

// StartBroker starts a broker, and returns once all of its replicas are in sync.
func StartBroker(ctx context.Context, s BrokerSetup) (*Broker, error) {
	addrs, err := proc.FreeAddrs(2)
	if err != nil {
		return nil, err
	}
	b := &Broker{Dir: s.Dir, addr: addrs[0], pprof: addrs[1]}
	command := append([]string{s.Program, "serve", "--listen", b.addr, "--pprof", b.pprof, "--data", s.Dir}, s.Flags...)
	if s.OpenFiles > 0 {
		command = append([]string{"/bin/sh", "-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(s.OpenFiles)}, command...)
	}
	start := time.Now()
	if b.Process, err = proc.Start(ctx, s.Dir+".log", command...); err != nil {
		return nil, err
	}
	if err := b.awaitInSync(); err != nil {
		b.Kill()
		return nil, err
	}
	b.Ready = time.Since(start)
	return b, nil
}

func (b *Broker) awaitInSync() error {
	return b.PollUntilOK(func() error {
		return callOnNewConnection(b.addr, http.MethodGet, "/readyz?in_sync=true", "", io.Discard)
	})
}

// Dial opens an HTTP connection to the broker.
func (b *Broker) Dial() (*HTTPConn, error) { return dialHTTP(b.addr) }

// Producer opens a connection that writes to Topic.
func (b *Broker) Producer() (Producer, error) { return b.Dial() }

// CreateTopic makes a topic.
func (b *Broker) CreateTopic(topic string, partitions, replicas int) error {
	return b.createTopic(topic, partitions, replicas, false)
}

func (b *Broker) createTopic(topic string, partitions, replicas int, compact bool) error {
	settings := fmt.Sprintf(`{"name":%q,"partitions":%d,"replicas":%d}`, topic, partitions, replicas)
	if compact { // An older broker refuses the field, even if it is false.
		settings = `{"compact":true,` + settings[1:]
	}
	return callOnNewConnection(b.addr, http.MethodPost, "/v1/topics", settings, io.Discard)
}

// Partition holds the fields of a partition's description that the benchmark uses.
type Partition struct {
	Leader          int   `json:"leader"`
	ISR             []int `json:"isr"`
	SizeBytes       int64 `json:"size_bytes"`
	EndOffset       int64 `json:"end_offset"`
	CompactedOffset int64 `json:"compacted_offset"`
}

// FirstPartition describes partition 0 of Topic.
func (b *Broker) FirstPartition() (p Partition, err error) {
	var reply bytes.Buffer
	if err := callOnNewConnection(b.addr, http.MethodGet, topicPath+"/partitions/0", "", &reply); err != nil {
		return p, err
	}
	err = json.Unmarshal(reply.Bytes(), &p)
	return p, err
}

// CountStored reads all of Topic, and returns the number of records.
func (b *Broker) CountStored() (int64, error) { return b.CountTopicRecords(Topic) }

// CountTopicRecords reads all of a topic, and returns the number of records.
func (b *Broker) CountTopicRecords(topic string) (int64, error) {
	var lines lineCounter
	err := callOnNewConnection(b.addr, http.MethodGet, "/v1/topics/"+topic+"/records?format=ndjson", "", &lines)
	return int64(lines), err
}

type lineCounter int64

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte{'\n'}))
	return len(text), nil
}

// WriteCPUProfile writes a CPU profile that covers the given number of seconds from now.
func (b *Broker) WriteCPUProfile(seconds int, to io.Writer) error {
	return callOnNewConnection(b.pprof, http.MethodGet, fmt.Sprint("/debug/pprof/profile?seconds=", seconds), "", to)
}

// HeapBytesAfterGC returns the size of the live heap. It forces two garbage collections, because a
// sync.Pool is emptied only by the second.
func (b *Broker) HeapBytesAfterGC() (heap float64, err error) {
	var profile strings.Builder
	for range 2 {
		profile.Reset()
		if err := callOnNewConnection(b.pprof, http.MethodGet, "/debug/pprof/heap?gc=1&debug=1", "", &profile); err != nil {
			return 0, err
		}
	}
	_, figure, _ := strings.Cut(profile.String(), "# HeapAlloc = ")
	_, err = fmt.Sscan(figure, &heap)
	return heap, err
}

// Cluster is Millrace as a System. Calls go to the owner of its queue or, without a queue, to the
// leader of partition 0.
type Cluster struct {
	*Broker
	ctx     context.Context // ends the processes
	brokers []*Broker       // in order of id, from 1
	all     serverProcesses
}

// startMillrace starts a cluster with one topic. A single broker embeds etcd, and several share
// a separate etcd process.
func startMillrace(ctx context.Context, program string, s Setup) (_ *Cluster, err error) {
	c := &Cluster{ctx: ctx}
	defer c.all.killOnError(&err)
	var flags []string
	if s.Replicas > 1 {
		if flags, err = c.startEtcd(ctx, s); err != nil {
			return nil, err
		}
	}
	if s.Push.Addr != "" {
		flags = append(flags, PushAllowFlag, s.Push.Addr)
	}
	brokers := make([]*Broker, s.Replicas)
	c.brokers = brokers
	for i := range brokers {
		id := strconv.Itoa(i + 1)
		setup := BrokerSetup{Program: program, Dir: filepath.Join(s.Dir, "broker"+id), Flags: slices.Concat(flags, []string{"--id", id})}
		if brokers[i], err = StartBroker(ctx, setup); err != nil {
			return nil, err
		}
		c.all = append(c.all, brokers[i].Process)
	}
	// Use the last broker, because it started after all the others had registered.
	last := brokers[len(brokers)-1]
	if err := last.createTopic(Topic, s.Partitions, s.Replicas, s.Compact); err != nil {
		return nil, err
	}
	err = last.PollUntilOK(func() error {
		p, err := last.FirstPartition()
		if err != nil || p.Leader == 0 || len(p.ISR) < s.Replicas {
			return errors.Join(fmt.Errorf("the partition is %+v", p), err)
		}
		c.Broker = brokers[p.Leader-1]
		return nil
	})
	for _, b := range brokers {
		if err == nil && s.Partitions > 1 {
			err = b.awaitInSync()
		}
	}
	if err == nil && s.Queue != "" {
		err = c.createQueueAndTargetOwner(s.Queue)
	}
	if err == nil && s.Push.Addr != "" {
		err = c.enablePush(s.Push)
	}
	return c, err
}

// startEtcd starts etcd, and returns the flags that make a broker use it.
func (c *Cluster) startEtcd(ctx context.Context, s Setup) (flags []string, err error) {
	addrs, err := proc.FreeAddrs(2)
	if err != nil {
		return nil, err
	}
	clients, peers := "http://"+addrs[0], "http://"+addrs[1]
	etcd, err := c.all.start(ctx, filepath.Join(s.Dir, "etcd.log"), s.Etcd, "--data-dir", filepath.Join(s.Dir, "etcd"),
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	if err != nil {
		return nil, err
	}
	return []string{"--etcd", clients}, etcd.PollUntilOK(func() error { return callOnNewConnection(addrs[0], http.MethodGet, "/health", "", io.Discard) })
}

// Kill ends every broker, and etcd.
func (c *Cluster) Kill() { c.all.Kill() }
