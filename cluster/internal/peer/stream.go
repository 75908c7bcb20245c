package peer

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

var replication = Upgrade{Name: "replicate", Protocol: "millrace-replication/1"}

const (
	handshakeHeader = "Millrace-Follower"

	// HeartbeatInterval is the longest that either side of a replication stream may go without
	// sending a frame.
	HeartbeatInterval = 500 * time.Millisecond
	// idleTimeout is how long a replication stream may receive nothing before it is closed.
	idleTimeout = 6 * HeartbeatInterval
	// streamBufferBytes is how much each end of a replication stream buffers in each direction.
	streamBufferBytes = 64 << 10
)

// FollowerHandshake identifies the follower that opens a replication stream, and its current process.
type FollowerHandshake struct {
	Broker       int               `json:"broker"`
	Registration meta.Registration `json:"registration"`
}

// Fetch tells a leader where a follower's log ends, and asks for what comes next. The leader
// answers each Fetch once, and only when it has something new, so an idle partition causes no
// traffic. A follower sends its fetches as a list, and sends an empty list as its heartbeat.
type Fetch struct {
	Key meta.PartitionKey `json:"key"`
	// Seq is repeated in the FetchReply, so that the follower can ignore replies to older
	// fetches.
	Seq uint64 `json:"seq"`
	// Epoch is the leader epoch that the follower believes to be current.
	Epoch int32 `json:"epoch"`
	// End is the offset up to which the follower's log is synced, and LastEpoch is the epoch of
	// its last batch.
	End       int64 `json:"end"`
	LastEpoch int32 `json:"last_epoch"`
	// MarksDigest is the store.MarksDigest of the follower's marks, if its log has no batches.
	MarksDigest uint64 `json:"marks_digest,omitzero"`
	// Committed is the high watermark as the follower knows it.
	Committed int64 `json:"committed"`
	// Matched is whether the leader has confirmed, in this epoch, that the logs match. Until it
	// has, the leader answers every fetch immediately.
	Matched bool `json:"matched,omitzero"`
	// Faulty is whether the follower's log is damaged or cannot be written.
	Faulty bool `json:"unfit,omitzero"`
	// A move's new replica throttles what it receives with these two fields. It asks for at most
	// about MaxBacklogBytes of its backlog, to be sent after a wait of DelayMS.
	MaxBacklogBytes int   `json:"slice_bytes,omitzero"`
	DelayMS         int64 `json:"rest_ms,omitzero"`

	// The other fields are set only for a compacted topic. Round and TombstoneBound repeat those of the
	// latest FetchReply.
	Round          uint64 `json:"round,omitzero"`
	TombstoneBound int64  `json:"tombstone_bound,omitzero"`
	// Compacted is the offset up to which the follower has compacted its log.
	Compacted int64 `json:"compacted,omitzero"`
	// Refill asks for a Reset, because the follower's keys would otherwise differ from the leader's.
	Refill bool `json:"refill,omitzero"`
}

// FetchStatus is the result of comparing a follower's log with the leader's. It can also mean
// that the fetch was refused.
type FetchStatus string

// These are the statuses of a FetchReply. Their strings are part of the wire format.
const (
	// Match means that the follower's log is a prefix of the leader's. The frame's payload holds
	// the batches that come next.
	Match FetchStatus = "match"
	// Refused means that the broker does not lead in the fetch's epoch, or cannot answer at the
	// moment.
	Refused FetchStatus = "refused"
	// Diverged means that the follower must truncate its log. The reply's Epoch is the leader's
	// highest epoch that is not above the follower's last epoch, and Offset is where that epoch
	// ends.
	Diverged FetchStatus = "diverged"
	// Reset means that the logs have no batch in common. The follower must empty its log and
	// continue at the reply's Offset, which is usually the leader's log start. The frame's payload
	// holds the marks of sources as of that offset, if there are any.
	Reset FetchStatus = "restart"
)

// FetchReply answers a Fetch. The zero value is the leader's heartbeat.
type FetchReply struct {
	Key    meta.PartitionKey `json:"key,omitzero"`
	Seq    uint64            `json:"seq,omitzero"`
	Status FetchStatus       `json:"verdict,omitzero"`
	Epoch  int32             `json:"epoch,omitzero"`
	Offset int64             `json:"offset,omitzero"`
	// Cause is set with Refused if the leader failed to read its log. A retry may not help.
	Cause string `json:"cause,omitzero"`
	// Watermark and CommitBound are set with Match. Watermark is the leader's high watermark.
	// CommitBound is above every committed record, including any that an earlier leader
	// committed.
	Watermark   int64 `json:"watermark,omitzero"`
	CommitBound int64 `json:"complete,omitzero"`
	// LogStart is the first offset in the leader's log. It is set only with Match, and only for
	// an internal topic, whose followers drop their segments before it.
	LogStart int64 `json:"log_start,omitzero"`
	// BacklogBytes is how much of the payload counts against the throttle on moves.
	BacklogBytes int `json:"backlog_bytes,omitzero"`

	// The other fields are set only with Match, and only for a compacted topic. Round is the leader's latest
	// request to confirm that it still leads, which the follower does by repeating the number.
	Round uint64 `json:"round,omitzero"`
	// TombstoneBound is the offset below which the follower may remove tombstones.
	TombstoneBound int64 `json:"tombstone_bound,omitzero"`
	// Compaction describes the leader's log as it was after the payload had been read.
	Compaction store.Compaction `json:"compaction,omitzero"`
}

// ReplicationConn is one end of a replication stream. One goroutine may send while another
// receives. It closes itself if a Receive gets no bytes for idleTimeout.
type ReplicationConn struct {
	reader *bufio.Reader
	stream io.Writer
	// unsent holds the frames that SendBuffered has collected.
	unsent []byte
	// Close ends the stream, and makes any SendBuffered or Receive in progress fail. It may be called
	// more than once.
	Close func()
}

func newConn(stream io.ReadWriteCloser) *ReplicationConn {
	c := &ReplicationConn{stream: stream}
	// An error from Close does not matter, because neither side assumes that a frame has arrived
	// until it is answered.
	c.Close = sync.OnceFunc(func() { _ = stream.Close() })
	idleTimer := time.AfterFunc(idleTimeout, c.Close)
	idleTimer.Stop()
	c.reader = bufio.NewReaderSize(idleTimeoutReader{stream, idleTimer}, streamBufferBytes)
	return c
}

// idleTimeoutReader runs idleTimer during each Read, so that the timer fires if a Read blocks for
// idleTimeout.
type idleTimeoutReader struct {
	io.Reader
	idleTimer *time.Timer
}

func (r idleTimeoutReader) Read(p []byte) (int, error) {
	r.idleTimer.Reset(idleTimeout)
	defer r.idleTimer.Stop()
	return r.Reader.Read(p)
}

// SendBuffered writes a frame to the connection's buffer. Call Flush to make sure that it is sent.
func (c *ReplicationConn) SendBuffered(head any, payload []byte) error {
	unsent, err := appendFrameHead(c.unsent, head, len(payload))
	if err != nil {
		return err
	}
	if c.unsent = unsent; len(unsent)+len(payload) <= streamBufferBytes {
		c.unsent = append(c.unsent, payload...)
		return nil
	}
	// One system call sends both, so the payload is not copied and the other broker wakes once.
	c.unsent = unsent[:0]
	_, err = (&net.Buffers{unsent, payload}).WriteTo(c.stream)
	return err
}

// Flush sends what is buffered.
func (c *ReplicationConn) Flush() (err error) {
	if len(c.unsent) > 0 {
		_, err = c.stream.Write(c.unsent)
		c.unsent = c.unsent[:0]
	}
	return err
}

// Receive decodes the next frame's head and appends its payload to dst.
func (c *ReplicationConn) Receive(head any, dst []byte) ([]byte, error) {
	return readFrame(c.reader, head, dst)
}

// OpenReplicationStream opens a replication stream to a leader.
func (r Remote) OpenReplicationStream(ctx context.Context, handshake FollowerHandshake) (*ReplicationConn, error) {
	encoded, err := json.Marshal(handshake)
	if err != nil {
		return nil, err
	}
	stream, err := replication.open(ctx, r, http.Header{handshakeHeader: {string(encoded)}})
	if err != nil {
		return nil, err
	}
	return newConn(stream), nil
}

// acceptFollower upgrades a follower's request to a replication stream, and passes that to
// feeder.
func acceptFollower(w http.ResponseWriter, r *http.Request, feeder FetchServer) {
	var handshake FollowerHandshake
	if err := json.Unmarshal([]byte(r.Header.Get(handshakeHeader)), &handshake); err != nil {
		writeError(w, apierr.New(apierr.InvalidRequest, "replication needs a %s header", handshakeHeader))
		return
	}
	replication.accept(w, r, func(stream io.ReadWriteCloser) { feeder.Feed(handshake, newConn(stream)) })
}
