package replica

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// feeds are the exchanges that followers have open with this broker.
type feeds struct {
	mu   sync.Mutex
	open map[int]*feed // by follower; nil once closed
	// heard is replaced, never changed, so that it can be handed out.
	heard atomic.Pointer[map[int]time.Time]
}

type feed struct {
	conn *peer.Conn
	done chan struct{}
}

// heardStep keeps a busy exchange from replacing the map on every frame.
const heardStep = 100 * time.Millisecond

func newFeeds() *feeds {
	f := &feeds{open: map[int]*feed{}}
	f.heard.Store(&map[int]time.Time{})
	return f
}

// begin makes conn the follower's one exchange. It returns once the previous
// one has ended, so that a late fetch cannot overwrite a newer one.
func (f *feeds) begin(follower int, conn *peer.Conn) (end func(), ok bool) {
	next := &feed{conn: conn, done: make(chan struct{})}
	f.mu.Lock()
	if f.open == nil {
		f.mu.Unlock()
		return nil, false
	}
	previous := f.open[follower]
	f.open[follower] = next
	f.mu.Unlock()
	if previous != nil {
		previous.end()
	}
	return func() {
		f.hear(follower, time.Time{})
		close(next.done)
	}, true
}

func (f *feed) end() {
	f.conn.Close()
	<-f.done
}

// hear records a frame's arrival or, with the zero time, an exchange's end.
func (f *feeds) hear(follower int, at time.Time) {
	if !at.IsZero() && at.Sub((*f.heard.Load())[follower]) < heardStep {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	heard := maps.Clone(*f.heard.Load())
	heard[follower] = at
	f.heard.Store(&heard)
}

func (f *feeds) close() {
	f.mu.Lock()
	open := f.open
	f.open = nil
	f.mu.Unlock()
	for _, feed := range open {
		feed.end()
	}
}

// Feed implements peer.Feeder.
func (s *Set) Feed(follower peer.Hello, conn *peer.Conn) {
	end, ok := s.feeds.begin(follower.Broker, conn)
	if !ok {
		return
	}
	defer end()
	due := newQueue[owed]()
	group, ctx := errgroup.WithContext(context.Background())
	context.AfterFunc(ctx, conn.Close)
	group.Go(func() error { return s.receiveFetches(follower, conn, due) })
	group.Go(func() error {
		return due.drain(ctx, conn, func(answers []owed) error { return sendReplies(conn, answers) })
	})
	s.Logger.Debug("a follower's exchange ended", "follower", follower.Broker, "error", group.Wait())
}

func (s *Set) receiveFetches(follower peer.Hello, conn *peer.Conn, due *queue[owed]) error {
	for {
		var fetches []peer.Fetch
		if _, err := conn.Receive(&fetches, nil); err != nil {
			return err
		}
		s.feeds.hear(follower.Broker, time.Now())
		for _, f := range fetches {
			if r := s.replica(f.Key); r != nil {
				r.admit(follower, f, due.push)
			} else {
				due.push(refusal(f))
			}
		}
	}
}

func sendReplies(conn *peer.Conn, answers []owed) error {
	if len(answers) == 0 {
		return conn.Send(peer.Reply{}, nil)
	}
	buffer := peer.NewBuffer()
	defer buffer.Release()
	for _, answer := range answers {
		var reply peer.Reply
		reply, buffer.Bytes = answer.settle(buffer.Bytes[:0])
		if err := conn.Send(reply, buffer.Bytes); err != nil {
			return err
		}
	}
	return nil
}
