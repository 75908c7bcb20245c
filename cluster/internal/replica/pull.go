package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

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
)

var errReregistered = errors.New("the follower has registered again")

// puller keeps up this broker's exchange with one leader.
type puller struct {
	set    *Set
	leader int
	due    *queue[*Replica]
	stop   func()
}

// pullers holds a puller for each broker that leads something held here.
type pullers struct {
	mu       sync.Mutex
	byLeader map[int]*puller
}

// keep starts and stops pullers until there is one for each of the leaders.
func (ps *pullers) keep(s *Set, leaders map[int]bool) {
	ps.mu.Lock()
	var unwanted []*puller
	for leader, p := range ps.byLeader {
		if !leaders[leader] {
			unwanted = append(unwanted, p)
			delete(ps.byLeader, leader)
		}
	}
	for leader := range leaders {
		if ps.byLeader[leader] == nil {
			ps.byLeader[leader] = startPuller(s, leader)
		}
	}
	ps.mu.Unlock()
	for _, p := range unwanted {
		p.stop()
	}
}

// refetch has the replica send its leader a new fetch.
func (ps *pullers) refetch(leader int, r *Replica) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byLeader[leader]; p != nil {
		p.due.push(r)
	}
}

func startPuller(s *Set, leader int) *puller {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	p := &puller{set: s, leader: leader, due: newQueue[*Replica](), stop: func() { cancel(); running.Wait() }}
	running.Go(func() { p.run(ctx) })
	return p
}

func (p *puller) run(ctx context.Context) {
	var reportedAt time.Time
	for {
		p.due.takeAll() // a new exchange begins with every partition anyway
		err := p.exchange(ctx)
		select {
		case <-time.After(redialDelay):
		case <-ctx.Done():
			return
		}
		if !errors.Is(err, errReregistered) && time.Since(reportedAt) > time.Minute {
			p.set.Logger.Warn("cannot replicate from a leader", "leader", p.leader, "error", err)
			reportedAt = time.Now()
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
			return p.sendFetches(conn, due)
		})
	})
	return group.Wait()
}

func (p *puller) sendFetches(conn *peer.Conn, due []*Replica) error {
	var fetches []peer.Fetch
	for _, r := range due {
		if f, ok := r.nextFetch(p.leader); ok {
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
	superseded, err := r.absorb(reply, batches)
	again := func() { p.due.push(r) }
	switch {
	case superseded:
	case err == nil:
		again()
	case errors.Is(err, errRefused):
		time.AfterFunc(refusedDelay, again)
	default:
		r.logger.Error("cannot follow the leader", "leader", p.leader, "error", err)
		time.AfterFunc(failedDelay, again)
	}
}
