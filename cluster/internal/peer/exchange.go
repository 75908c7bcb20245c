package peer

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	replicateRoute  = "replicate"
	protocol        = "millrace-replication/1"
	handshakeHeader = "Millrace-Follower"

	// HeartbeatInterval is the longest that either side of an exchange may leave
	// between frames.
	HeartbeatInterval = 500 * time.Millisecond
	// maxSilence ends an exchange whose other side has vanished.
	maxSilence = 6 * HeartbeatInterval
)

// Handshake names the follower, and the process, behind an exchange.
type Handshake struct {
	Broker       int               `json:"broker"`
	Registration meta.Registration `json:"registration"`
}

// Fetch tells a leader where a follower's log ends. The leader answers it
// once, when it has something to say, so an idle partition causes no traffic.
// A follower sends its fetches as a list, and an empty list as its heartbeat.
type Fetch struct {
	Key meta.PartitionKey `json:"key"`
	// Seq ties the Reply to this Fetch.
	Seq uint64 `json:"seq"`
	// Epoch is the leader epoch that the follower believes to be current.
	Epoch int32 `json:"epoch"`
	// End is its synced end, and LastEpoch the epoch of the batch before that.
	End       int64 `json:"end"`
	LastEpoch int32 `json:"last_epoch"`
	Committed int64 `json:"committed"`
	// Matched is whether the leader has told it, in this epoch, that its log
	// matches. Until then a fetch is answered at once.
	Matched bool `json:"matched,omitzero"`
	// Faulty is whether its log is damaged or takes no writes.
	Faulty bool `json:"unfit,omitzero"`
	// A copy that a move is filling takes its backlog SliceBytes at a time, and
	// the next slice only after RestMS.
	MaxBacklogBytes int   `json:"slice_bytes,omitzero"`
	DelayMS         int64 `json:"rest_ms,omitzero"`
}

// FetchStatus is a leader's finding on a Fetch.
type FetchStatus string

// The verdicts.
const (
	// Match: the follower's log is a prefix of the leader's. The frame's
	// payload continues it.
	Match FetchStatus = "match"
	// Refused: the broker does not lead in that epoch, or cannot serve just now.
	Refused FetchStatus = "refused"
	// Diverged: Epoch is the leader's largest that is not above the follower's
	// last, and it ends at Offset.
	Diverged FetchStatus = "diverged"
	// Restart: the logs have nothing in common; the leader's starts at Offset.
	Reset FetchStatus = "restart"
)

// FetchReply answers a Fetch. The zero Reply is the leader's heartbeat.
type FetchReply struct {
	Key    meta.PartitionKey `json:"key,omitzero"`
	Seq    uint64            `json:"seq,omitzero"`
	Status FetchStatus       `json:"verdict,omitzero"`
	Epoch  int32             `json:"epoch,omitzero"`
	Offset int64             `json:"offset,omitzero"`
	// Cause, with Refused, is a fault of the leader's that waiting may not cure.
	Cause string `json:"cause,omitzero"`
	// Watermark, with Match, is the leader's. Complete is an offset that no
	// committed record reaches.
	Watermark   int64 `json:"watermark,omitzero"`
	CommitBound int64 `json:"complete,omitzero"`
	// LogStart is the first offset in the leader's log. It is set only with Match, and only for
	// an internal topic, whose followers drop their segments before it.
	LogStart int64 `json:"log_start,omitzero"`
	// BacklogBytes is how much of the payload counts against the limit on moves.
	BacklogBytes int `json:"backlog_bytes,omitzero"`
}

// Conn is one side of an exchange. One goroutine may send while another
// receives. It closes itself when a Receive meets only silence.
type Conn struct {
	reader *bufio.Reader
	writer *bufio.Writer
	// Close ends the exchange, and with it any Send or Receive. It may be
	// called more than once.
	Close func()
}

func newConn(stream io.ReadWriteCloser) *Conn {
	c := &Conn{writer: bufio.NewWriterSize(stream, 64<<10)}
	c.Close = sync.OnceFunc(func() { _ = stream.Close() }) // nothing sent is counted on until it is answered
	watchdog := time.AfterFunc(maxSilence, c.Close)
	watchdog.Stop()
	c.reader = bufio.NewReaderSize(idleTimeoutReader{stream, watchdog}, 64<<10)
	return c
}

// idleTimeoutReader runs a timer while it waits for bytes.
type idleTimeoutReader struct {
	io.Reader
	watchdog *time.Timer
}

func (r idleTimeoutReader) Read(p []byte) (int, error) {
	r.watchdog.Reset(maxSilence)
	defer r.watchdog.Stop()
	return r.Reader.Read(p)
}

// Send buffers a frame, which Flush sends at the latest.
func (c *Conn) Send(head any, payload []byte) error { return writeFrame(c.writer, head, payload) }

// Flush sends what is buffered.
func (c *Conn) Flush() error { return c.writer.Flush() }

// Receive decodes the next frame's head and appends its payload to dst.
func (c *Conn) Receive(head any, dst []byte) ([]byte, error) { return readFrame(c.reader, head, dst) }

// Follow opens an exchange with a leader.
func (r Remote) Follow(ctx context.Context, hello Handshake) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, maxSilence)
	defer cancel()
	greeting, err := json.Marshal(hello)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}, handshakeHeader: {string(greeting)}}
	stream, err := r.send(ctx, replicateRoute, nil, header, http.StatusSwitchingProtocols)
	if err != nil {
		return nil, err
	}
	return newConn(stream.(io.ReadWriteCloser)), nil // as net/http promises for status 101
}

func acceptFollower(w http.ResponseWriter, r *http.Request, feeder Feeder) {
	var hello Handshake
	if err := json.Unmarshal([]byte(r.Header.Get(handshakeHeader)), &hello); err != nil || r.Header.Get("Upgrade") != protocol {
		writeError(w, apierr.New(apierr.InvalidRequest, "replication needs an upgrade to %s and a %s header", protocol, handshakeHeader))
		return
	}
	// The follower sends nothing until it is answered, so nothing is left buffered.
	stream, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		writeError(w, apierr.New(apierr.InvalidRequest, "replication needs HTTP/1.1: %v", err))
		return
	}
	conn := newConn(stream)
	defer conn.Close()
	if _, err := io.WriteString(stream, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err == nil {
		feeder.Feed(hello, conn)
	}
}
