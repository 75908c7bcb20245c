package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const (
	// parallelWriteBytes limits the replies from one leader that are being written and synced at the
	// same time, and thereby the memory that one replication stream holds. A reply counts as at least
	// minWriteBytes and at most maxReplyBytes, so 16 large ones fit, and 1,024 small ones can share an fsync.
	parallelWriteBytes = 16 * maxReplyBytes
	minWriteBytes      = 16 << 10
	// fetchesPerFrame is the most fetches in one frame, which keeps frames far below their
	// size limit.
	fetchesPerFrame = 1024

	// redialDelay is the wait before a fetcher connects again.
	redialDelay = 100 * time.Millisecond
	// refusedDelay is the wait before a refused fetch is sent again. It is short because the
	// usual cause is that the leader has not yet seen its own election.
	refusedDelay = 50 * time.Millisecond
	// failedDelay is the wait before a fetch is sent again after any other error.
	failedDelay = time.Second
	// errorLogInterval is the least time between two log lines about the same lasting fault.
	errorLogInterval = time.Minute
)

// errRegistrationChanged ends a replication stream because this broker has no registration,
// or no longer has the registration that it opened the stream with.
var errRegistrationChanged = errors.New("the follower has registered again")

// fetcher replicates, over one stream, all the partitions that this broker follows on one leader.
type fetcher struct {
	fetcherConfig
	leader int
	// ready holds the replicas whose next fetch should be sent.
	ready *sendQueue[*Replica]
	stop  func()
	// errorLog limits how often a failed stream is logged.
	errorLog rate.Sometimes
}

// run keeps a stream to the leader open until ctx ends.
func (f *fetcher) run(ctx context.Context) {
	for {
		f.ready.takeAll() // Discard the queue, because a new stream queues every replica.
		err := f.runStream(ctx)
		if !pause.For(ctx, redialDelay) {
			return
		}
		if !errors.Is(err, errRegistrationChanged) {
			f.errorLog.Do(func() { f.logger.Warn("cannot replicate from a leader", "leader", f.leader, "error", err) })
		}
	}
}

// runStream connects to the leader and replicates until the stream fails or ctx ends.
func (f *fetcher) runStream(ctx context.Context) error {
	handshake := peer.FollowerHandshake{Broker: f.self, Registration: f.member.Registration()}
	if handshake.Registration == 0 {
		return errRegistrationChanged
	}
	conn, err := f.remote(f.leader).OpenReplicationStream(ctx, handshake)
	if err != nil {
		return err
	}
	for _, r := range f.replicas.all() {
		f.ready.push(r)
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, conn.Close)
	group.Go(func() error { return f.receiveReplies(conn) })
	group.Go(func() error {
		return f.ready.sendLoop(ctx, conn, func(replicas []*Replica) error {
			if f.member.Registration() != handshake.Registration {
				return errRegistrationChanged
			}
			return f.sendFetches(ctx, conn, replicas)
		})
	})
	return group.Wait()
}

// sendFetches sends a fetch for each of the replicas that follows this fetcher's leader. If
// there are none, it sends an empty list, which is the follower's heartbeat.
func (f *fetcher) sendFetches(ctx context.Context, conn *peer.ReplicationConn, replicas []*Replica) error {
	var fetches []peer.Fetch
	for _, r := range replicas {
		if fetch, ok := r.beginNextFetch(ctx, f.leader); ok {
			if r.bootstrapping() {
				fetch.MaxBacklogBytes, fetch.DelayMS = f.throttle.bytesPerReply(), f.throttle.delay(time.Now()).Milliseconds()
			}
			fetches = append(fetches, fetch)
		}
	}
	if len(fetches) == 0 {
		return conn.SendBuffered(fetches, nil)
	}
	for frame := range slices.Chunk(fetches, fetchesPerFrame) {
		if err := conn.SendBuffered(frame, nil); err != nil {
			return err
		}
	}
	return nil
}

// receiveReplies handles the leader's replies, many at a time, until the
// connection fails.
func (f *fetcher) receiveReplies(conn *peer.ReplicationConn) error {
	var writes sync.WaitGroup
	defer writes.Wait()
	room := semaphore.NewWeighted(parallelWriteBytes)
	for {
		var reply peer.FetchReply
		var err error
		buffer := peer.NewBuffer()
		if buffer.Bytes, err = conn.Receive(&reply, buffer.Bytes); err != nil {
			return err
		}
		bytes := int64(min(max(cap(buffer.Bytes), minWriteBytes), maxReplyBytes))
		_ = room.Acquire(context.Background(), bytes) // This fails only if the context ends.
		writes.Go(func() {
			f.applyReplyAndRefetch(reply, buffer.Bytes)
			buffer.Release()
			room.Release(bytes)
		})
	}
}

// applyReplyAndRefetch passes a reply to its replica, and schedules that replica's next fetch.
func (f *fetcher) applyReplyAndRefetch(reply peer.FetchReply, batches []byte) {
	r := f.replicas.get(reply.Key)
	if r == nil {
		return // The reply is a heartbeat, or its replica has been removed.
	}
	f.throttle.recordTransfer(reply.BacklogBytes, time.Now())
	superseded, err := r.handleReply(reply, batches)
	fetchAgain := func() { f.ready.push(r) }
	switch {
	case superseded:
	case err == nil:
		fetchAgain()
	case errors.Is(err, errRefused):
		time.AfterFunc(refusedDelay, fetchAgain)
	default:
		r.followErrorLog.Do(func() { r.logger.Error("cannot follow the leader", "leader", f.leader, "error", err) })
		time.AfterFunc(failedDelay, fetchAgain)
	}
}
