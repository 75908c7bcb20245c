package side

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

type jetStream struct {
	serverProcesses
	ctx     context.Context
	addr    string // the address of the first stream's leader
	streams []string
	fsync   bool
}

func startJetStream(ctx context.Context, s Setup, fsync bool) (_ System, err error) {
	addrs, err := proc.FreeAddrs(2 * s.Replicas)
	if err != nil {
		return nil, err
	}
	j := &jetStream{ctx: ctx, addr: addrs[0], streams: streamNames(s.Partitions), fsync: fsync}
	defer j.killOnError(&err)
	clients, routes := addrs[:s.Replicas], addrs[s.Replicas:]
	for i, addr := range clients {
		path := filepath.Join(s.Dir, fmt.Sprint("nats", i))
		if err := os.WriteFile(path+".conf", j.serverConfig(path, addr, routes[i], routes), 0o600); err != nil {
			return nil, err
		}
		if _, err := j.start(ctx, path+".log", s.NATS, "--config", path+".conf"); err != nil {
			return nil, err
		}
	}
	err = j.serverProcesses[0].PollUntilOK(func() error { return j.createStreamsAndTargetLeader(s.Replicas) })
	if err == nil && s.Queue != "" {
		err = j.createConsumer()
	}
	return j, err
}

// serverConfig returns a server's configuration file. The server is named after its address, so that
// a stream leader's name can be dialled.
func (j *jetStream) serverConfig(dir, addr, route string, routes []string) []byte {
	var sync string
	if j.fsync {
		sync = ", sync_interval: always"
	}
	text := fmt.Appendf(nil, "server_name: %q\nlisten: %q\njetstream { store_dir: %q%s }\n", addr, addr, dir, sync)
	if len(routes) > 1 {
		text = fmt.Appendf(text, "cluster { name: bench, listen: %q, routes: [\"nats://%s\"] }\n", route, strings.Join(routes, `", "nats://`))
	}
	return text
}

func (j *jetStream) createStreamsAndTargetLeader(replicas int) error {
	api, err := j.connect()
	if err != nil {
		return err
	}
	defer api.Conn().Close()
	// Set a timeout, because a cluster that has no leader yet does not answer.
	ctx, cancel := context.WithTimeout(j.ctx, time.Duration(len(j.streams))*time.Second)
	defer cancel()
	for _, name := range j.streams {
		stream, err := api.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Storage: jetstream.FileStorage, Replicas: replicas, AllowAtomicPublish: j.fsync, AllowBatchPublish: !j.fsync,
		})
		if err != nil {
			return err
		}
		if cluster := stream.CachedInfo().Cluster; replicas > 1 && name == j.streams[0] {
			if cluster == nil || cluster.Leader == "" {
				return fmt.Errorf("stream %s has no leader", name)
			}
			j.addr = cluster.Leader
		}
	}
	return nil
}

func (j *jetStream) connect() (jetstream.JetStream, error) {
	conn, err := nats.Connect(j.addr, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

func (j *jetStream) Reader(tail bool) (Reader, error) {
	c, _, err := j.newReader(j.streams[0])
	if err == nil && tail {
		c.batch = 1
	}
	return c, err
}

func (j *jetStream) CountStored() (int64, error) {
	var total atomic.Int64
	var counting errgroup.Group
	counting.SetLimit(8)
	for _, stream := range j.streams {
		counting.Go(func() error {
			records, err := j.countMessages(stream)
			// In a cluster, a consumer sometimes stops receiving messages, so try once more.
			if errors.Is(err, jetstream.ErrNoHeartbeat) {
				records, err = j.countMessages(stream)
			}
			total.Add(int64(records))
			return err
		})
	}
	err := counting.Wait()
	return total.Load(), err
}

func (j *jetStream) countMessages(stream string) (records int, err error) {
	c, held, err := j.newReader(stream)
	if err != nil {
		return 0, err
	}
	c.batch = held
	records, err = c.Next(func([]byte) {})
	return records, errors.Join(err, c.Close())
}

// jetStreamReader is a JetStream pull consumer that prefetches messages, sends no acknowledgements and
// keeps its state in memory.
type jetStreamReader struct {
	conn     *nats.Conn
	messages jetstream.MessagesContext
	batch    int
}

// newReader creates a consumer of the stream. It also returns how many messages the stream holds.
func (j *jetStream) newReader(stream string) (c *jetStreamReader, held int, err error) {
	api, err := j.connect()
	if err != nil {
		return nil, 0, err
	}
	c = &jetStreamReader{conn: api.Conn(), batch: BatchRecords}
	// Get the message count from the stream's leader, because the consumer may be on a replica
	// that is behind.
	source, err := api.Stream(j.ctx, stream)
	var pull jetstream.Consumer
	if err == nil {
		pull, err = source.CreateConsumer(j.ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1})
	}
	if err == nil {
		// The client pulls again when half of these messages have arrived, so each pull asks
		// for one batch.
		c.messages, err = pull.Messages(jetstream.PullMaxMessages(2 * BatchRecords))
	}
	if err != nil {
		c.conn.Close()
		return nil, 0, err
	}
	return c, int(source.CachedInfo().State.Msgs), nil
}

func (c *jetStreamReader) Next(visit func([]byte)) (int, error) {
	for records := range c.batch {
		message, err := c.messages.Next()
		if err != nil {
			return records, err
		}
		visit(message.Data())
	}
	return c.batch, nil
}

func (c *jetStreamReader) Close() error {
	c.messages.Stop()
	c.conn.Close()
	return nil
}
