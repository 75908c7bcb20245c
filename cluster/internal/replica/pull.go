package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const (
	// parallelWrites bounds the replies from one leader that are being synced
	// at once, and with them the memory that an exchange holds.
	parallelWrites = 16
	// fetchesPerFrame keeps a frame far below the size limit.
	fetchesPerFrame = 1024

	redialDelay = 100 * time.Millisecond
	// A refusal mostly means that the leader has yet to hear of its election.
	refusedDelay = 50 * time.Millisecond
	failedDelay  = time.Second
	// complaintInterval keeps a lasting fault from filling the log.
	complaintInterval = time.Minute
)

var errReregistered = errors.New("the follower has registered again")

// puller keeps up this broker's exchange with one leader.
type puller struct {
	set    *Set
	leader int
	due    *queue[*Replica]
	stop   func()

	exchangeLog rate.Sometimes
}

// pullers holds a puller for each broker that leads something held here.
type pullers struct {
	mu       sync.Mutex
	byLeader map[int]*puller
	running  sync.WaitGroup
}

// pullFrom starts and stops pullers until there is one for each of the
// leaders. It does not wait for a stopped one, which may be inside a sync.
func (s *Set) pullFrom(ctx context.Context, leaders map[int]bool) {
	ps := &s.pullers
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for leader, p := range ps.byLeader {
		if !leaders[leader] {
			p.stop()
			delete(ps.byLeader, leader)
		}
	}
	for leader := range leaders {
		if ps.byLeader[leader] == nil {
			ctx, stop := context.WithCancel(ctx)
			p := &puller{set: s, leader: leader, due: newQueue[*Replica](), stop: stop, exchangeLog: rate.Sometimes{Interval: complaintInterval}}
			ps.byLeader[leader] = p
			ps.running.Go(func() { p.run(ctx) })
		}
	}
}

func (s *Set) refetch(leader int, r *Replica) {
	s.pullers.mu.Lock()
	defer s.pullers.mu.Unlock()
	if p := s.pullers.byLeader[leader]; p != nil {
		p.due.push(r)
	}
}

func (p *puller) run(ctx context.Context) {
	for {
		p.due.takeAll() // a new exchange begins with every partition anyway
		err := p.exchange(ctx)
		if !pause.For(ctx, redialDelay) {
			return
		}
		if !errors.Is(err, errReregistered) {
			p.exchangeLog.Do(func() { p.set.Logger.Warn("cannot replicate from a leader", "leader", p.leader, "error", err) })
		}
	}
}

func (p *puller) exchange(ctx context.Context) error {
	hello := peer.Hello{Broker: p.set.ID, Registration: p.set.Member.Registration()}
	if hello.Registration == 0 {
		return errReregistered
	}
	conn, err := p.set.remote(p.leader).Follow(ctx, hello)
	if err != nil {
		return err
	}
	for _, r := range p.set.all() {
		p.due.push(r)
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, conn.Close)
	group.Go(func() error { return p.receiveReplies(conn) })
	group.Go(func() error {
		return p.due.drain(ctx, conn, func(due []*Replica) error {
			if p.set.Member.Registration() != hello.Registration {
				return errReregistered
			}
			return p.sendFetches(ctx, conn, due)
		})
	})
	return group.Wait()
}

func (p *puller) sendFetches(ctx context.Context, conn *peer.Conn, due []*Replica) error {
	var fetches []peer.Fetch
	for _, r := range due {
		if f, ok := r.nextFetch(ctx, p.leader); ok {
			if limit := &p.set.receiving; r.filling() {
				f.SliceBytes, f.RestMS = limit.sliceBytes(), limit.rest(time.Now()).Milliseconds()
			}
			fetches = append(fetches, f)
		}
	}
	if len(fetches) == 0 {
		return conn.Send(fetches, nil)
	}
	for frame := range slices.Chunk(fetches, fetchesPerFrame) {
		if err := conn.Send(frame, nil); err != nil {
			return err
		}
	}
	return nil
}

func (p *puller) receiveReplies(conn *peer.Conn) error {
	var writes sync.WaitGroup
	defer writes.Wait()
	slots := make(chan struct{}, parallelWrites)
	for {
		var reply peer.Reply
		var err error
		buffer := peer.NewBuffer()
		if buffer.Bytes, err = conn.Receive(&reply, buffer.Bytes); err != nil {
			return err
		}
		slots <- struct{}{}
		writes.Go(func() {
			p.handle(reply, buffer.Bytes)
			buffer.Release()
			<-slots
		})
	}
}

func (p *puller) handle(reply peer.Reply, batches []byte) {
	r := p.set.replica(reply.Key)
	if r == nil {
		return // a heartbeat, or a partition that has gone
	}
	p.set.receiving.spend(reply.BacklogBytes, time.Now())
	superseded, err := r.absorb(reply, batches)
	again := func() { p.due.push(r) }
	switch {
	case superseded:
	case err == nil:
		again()
	case errors.Is(err, errRefused):
		time.AfterFunc(refusedDelay, again)
	default:
		r.followLog.Do(func() { r.logger.Error("cannot follow the leader", "leader", p.leader, "error", err) })
		time.AfterFunc(failedDelay, again)
	}
}
