package replica

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// probeInterval is how often a leader checks that it can call each connected follower.
const probeInterval = 2 * time.Second

// fetchServer is the leader's side of replication. It receives the fetches of the brokers
// that follow this one, and sends the replies.
type fetchServer struct {
	replicas *replicaRegistry
	contacts *brokerContacts
	remote   remoteFunc
	logger   *slog.Logger
	streams  followerStreams
	// throttle limits the bytes that this broker sends for moves.
	throttle moveThrottle
}

// Feed implements peer.FetchServer.
func (s *fetchServer) Feed(follower peer.FollowerHandshake, conn *peer.ReplicationConn) {
	finished, ok := s.streams.replace(follower.Broker, conn)
	if !ok {
		return
	}
	defer finished()
	defer s.contacts.update(follower.Broker, func(c *isr.Contact) { c.Following, c.Reachable = false, false })
	ready := newSendQueue[pendingFetch]()
	group, ctx := errgroup.WithContext(context.Background())
	context.AfterFunc(ctx, conn.Close)
	group.Go(func() error { return s.receiveFetches(follower, conn, ready) })
	group.Go(func() error {
		return ready.sendLoop(ctx, conn, func(fetches []pendingFetch) error { return s.sendReplies(conn, fetches) })
	})
	group.Go(func() error { return s.keepProbingFollower(ctx, follower.Broker) })
	s.logger.Debug("a follower's replication stream ended", "follower", follower.Broker, "error", group.Wait())
}

// closeStreams ends every follower's stream, waits for their goroutines, and refuses new streams.
func (s *fetchServer) closeStreams() { s.streams.close() }

// keepProbingFollower calls the follower every probeInterval until ctx ends, and records whether it
// answered. Leadership is handed over for the sake of balance only to a follower that answers
// calls.
func (s *fetchServer) keepProbingFollower(ctx context.Context, follower int) error {
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, probeInterval)
		_, err := s.remote(follower).Report(round, nil)
		s.contacts.update(follower, func(c *isr.Contact) { c.Reachable = err == nil })
		<-round.Done()
		cancel()
	}
	return ctx.Err()
}

// receiveFetches passes each fetch from the follower to its replica, until the connection
// fails. A fetch is pushed to ready when its reply should be sent.
func (s *fetchServer) receiveFetches(follower peer.FollowerHandshake, conn *peer.ReplicationConn, ready *sendQueue[pendingFetch]) error {
	answer := func(p pendingFetch) {
		if !p.delayed {
			ready.push(p)
			return
		}
		delay := max(s.throttle.delay(time.Now()), time.Duration(p.fetch.DelayMS)*time.Millisecond)
		time.AfterFunc(delay, func() { ready.push(p) })
	}
	for {
		var fetches []peer.Fetch
		if _, err := conn.Receive(&fetches, nil); err != nil {
			return err
		}
		s.contacts.recordFrame(follower.Broker)
		for _, f := range fetches {
			if r := s.replicas.get(f.Key); r != nil {
				r.answerOrParkFetch(follower, f, answer)
			} else {
				ready.push(refusedFetch(f))
			}
		}
	}
}

// sendReplies sends a reply to each fetch, or a heartbeat if there are no fetches.
func (s *fetchServer) sendReplies(conn *peer.ReplicationConn, fetches []pendingFetch) error {
	if len(fetches) == 0 {
		return conn.SendBuffered(peer.FetchReply{}, nil)
	}
	buffer := peer.NewBuffer()
	defer buffer.Release()
	for _, p := range fetches {
		var reply peer.FetchReply
		reply, buffer.Bytes = p.buildReply(buffer.Bytes[:0], s.throttle.bytesPerReply())
		s.throttle.recordTransfer(reply.BacklogBytes, time.Now())
		if err := conn.SendBuffered(reply, buffer.Bytes); err != nil {
			return err
		}
	}
	return nil
}

// followerStreams tracks the replication streams that followers have open to this broker, and
// allows each follower only one.
type followerStreams struct {
	mu sync.Mutex
	// open holds each follower's latest stream, by broker id. It is nil after close.
	open map[int]*followerStream
}

type followerStream struct {
	conn *peer.ReplicationConn
	// done is closed when the goroutines that serve conn have returned.
	done chan struct{}
}

// replace makes conn the follower's only stream. It closes the previous stream and waits for
// it, so that a late fetch from that stream cannot overwrite a newer fetch. The caller must call
// finished when it stops serving conn. After close, replace does nothing and ok is false.
func (f *followerStreams) replace(follower int, conn *peer.ReplicationConn) (finished func(), ok bool) {
	next := &followerStream{conn: conn, done: make(chan struct{})}
	f.mu.Lock()
	if f.open == nil {
		f.mu.Unlock()
		return nil, false
	}
	previous := f.open[follower]
	f.open[follower] = next
	f.mu.Unlock()
	if previous != nil {
		previous.closeAndWait()
	}
	return func() { close(next.done) }, true
}

func (f *followerStream) closeAndWait() {
	f.conn.Close()
	<-f.done
}

func (f *followerStreams) close() {
	f.mu.Lock()
	open := f.open
	f.open = nil
	f.mu.Unlock()
	for _, stream := range open {
		stream.closeAndWait()
	}
}
