package replica

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const probeInterval = 2 * time.Second

// feeds are the exchanges that followers have open with this broker.
type feeds struct {
	mu   sync.Mutex
	open map[int]*feed // by follower; nil once closed
}

type feed struct {
	conn *peer.Conn
	done chan struct{}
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
	return func() { close(next.done) }, true
}

func (f *feed) end() {
	f.conn.Close()
	<-f.done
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
	defer s.contacts.update(follower.Broker, func(c *isr.Contact) { c.Following, c.Reachable = false, false })
	due := newQueue[owed]()
	group, ctx := errgroup.WithContext(context.Background())
	context.AfterFunc(ctx, conn.Close)
	group.Go(func() error { return s.receiveFetches(follower, conn, due) })
	group.Go(func() error {
		return due.drain(ctx, conn, func(answers []owed) error { return s.sendReplies(conn, answers) })
	})
	group.Go(func() error { return s.probe(ctx, follower.Broker) })
	s.Logger.Debug("a follower's exchange ended", "follower", follower.Broker, "error", group.Wait())
}

// probe keeps finding out whether a follower can be called in turn, as it must
// be before it is handed leadership for no better reason than balance.
func (s *Set) probe(ctx context.Context, follower int) error {
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, probeInterval)
		_, err := s.remote(follower).Report(round, nil)
		s.contacts.update(follower, func(c *isr.Contact) { c.Reachable = err == nil })
		<-round.Done()
		cancel()
	}
	return ctx.Err()
}

func (s *Set) receiveFetches(follower peer.Hello, conn *peer.Conn, due *queue[owed]) error {
	answer := func(o owed) {
		if !o.wait {
			due.push(o)
			return
		}
		rest := max(s.sending.rest(time.Now()), time.Duration(o.fetch.RestMS)*time.Millisecond)
		time.AfterFunc(rest, func() { due.push(o) })
	}
	for {
		var fetches []peer.Fetch
		if _, err := conn.Receive(&fetches, nil); err != nil {
			return err
		}
		s.contacts.hear(follower.Broker)
		for _, f := range fetches {
			if r := s.replica(f.Key); r != nil {
				r.admit(follower, f, answer)
			} else {
				due.push(refusal(f))
			}
		}
	}
}

func (s *Set) sendReplies(conn *peer.Conn, answers []owed) error {
	if len(answers) == 0 {
		return conn.Send(peer.Reply{}, nil)
	}
	buffer := peer.NewBuffer()
	defer buffer.Release()
	for _, answer := range answers {
		var reply peer.Reply
		reply, buffer.Bytes = answer.settle(buffer.Bytes[:0], s.sending.sliceBytes())
		s.sending.spend(reply.BacklogBytes, time.Now())
		if err := conn.Send(reply, buffer.Bytes); err != nil {
			return err
		}
	}
	return nil
}
