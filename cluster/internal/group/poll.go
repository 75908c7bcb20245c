package group

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Request is one poll.
type Request struct {
	Member string
	// Ack is the previous reply's token. Without one, the poll takes the
	// member's name over.
	Ack string
	// SessionTimeout, if 0, stays as it is for a live member that sends an Ack,
	// and is 30 s otherwise.
	SessionTimeout time.Duration
	// AutoAck commits the reply's records before the poll returns.
	AutoAck bool
	// WaitOver closes when the poll is to stop waiting for records.
	WaitOver <-chan struct{}
}

// Delivery gathers the records of a poll's reply. Its methods are called one at
// a time. Under AutoAck it must send nothing before the poll returns.
type Delivery interface {
	// Begin drops what has been gathered, and goes on from the marks, which are
	// in order of partition. The partition to serve first is turn.
	Begin(from []meta.EpochPosition, turn int)
	// Read gathers what is there. It returns how far the reply reaches in each
	// partition that it covers, at most MaxReplyPartitions, and the next turn.
	Read(ctx context.Context) (reached []meta.EpochPosition, turn int, err error)
	// Await blocks until another Read is worth while, and returns false if ctx
	// ends first or none ever will be.
	Await(ctx context.Context) bool
}

// Reply is what a poll says beside its records.
type Reply struct {
	// Partitions are those that the member owns.
	Partitions []int
	// Rejected are those for which the request's Ack was stale.
	Rejected []int
	Ack      string
}

// poll is a Request under way.
type poll struct {
	*Service
	Ref
	Request
	start    Locator
	delivery Delivery

	session  int64
	rejected []int
	state    *state
	from     []meta.EpochPosition // where the delivery began
}

// Poll commits the request's ack, brings the member's partitions in line with
// the group, and has the delivery read them from the committed offsets.
func (s *Service) Poll(ctx context.Context, ref Ref, r Request, start Locator, d Delivery) (Reply, error) {
	p := &poll{Service: s, Ref: ref, Request: r, start: start, delivery: d, session: rand.Int64()}
	g, err := p.acknowledge(ctx)
	if err != nil {
		return Reply{}, err
	}
	if err := s.update(ctx, ref, g, p.arrive); err != nil {
		return Reply{}, err
	}
	defer s.keeper.hold(p.state.Live[p.Member])()
	t, err := p.serve(ctx)
	if err != nil {
		return Reply{}, err
	}
	return Reply{Partitions: p.state.owned(p.Member), Rejected: p.rejected, Ack: s.sealer.seal(ref, t)}, nil
}

// acknowledge returns the group after the commit, or nil without an ack.
func (p *poll) acknowledge(ctx context.Context) (g *meta.Group, err error) {
	if p.Ack == "" {
		return nil, nil
	}
	t, err := p.sealer.open(p.Ref, p.Ack)
	if err != nil {
		return nil, err
	}
	if t.member != p.Member {
		return nil, apierr.New(apierr.InvalidRequest, "ack was given out to member %q, not %q", t.member, p.Member)
	}
	p.session = t.record.Session
	g, p.rejected, err = p.commit(ctx, p.Ref, t)
	return g, err
}

// serve reads and waits until there is a reply, and returns its token.
func (p *poll) serve(ctx context.Context) (token, error) {
	p.begin()
	for {
		reached, turn, err := p.delivery.Read(ctx)
		if err != nil {
			return token{}, err
		}
		if len(reached) > 0 {
			if t, err := p.conclude(ctx, p.token(reached, turn)); !errors.Is(err, metastore.ErrConflict) {
				return t, err
			}
			p.begin() // the records may have gone out in another reply
		} else if !p.wait(ctx) {
			return p.token(nil, turn), nil
		}
		// Only etcd can tell whether the member still owns what woke it.
		if err := p.update(ctx, p.Ref, nil, p.refresh); err != nil {
			return token{}, err
		}
		if p.dismissed(p.state) {
			return p.token(nil, turn), nil
		}
		if !slices.Equal(p.marks(p.state), p.from) {
			p.begin()
		}
	}
}

func (p *poll) begin() {
	p.from = p.marks(p.state)
	p.delivery.Begin(p.from, p.state.Members[p.Member].Turn)
}

// marks returns the committed places in the member's partitions.
func (p *poll) marks(s *state) (marks []meta.EpochPosition) {
	logs := logs{p.cache.View(), p.TopicID}
	for _, partition := range s.owned(p.Member) {
		marks = append(marks, logs.committed(s.Group, partition))
	}
	return marks
}

// token returns the commit that takes the group from where the delivery began
// to where it reached.
func (p *poll) token(reached []meta.EpochPosition, turn int) token {
	t := token{
		topicID: p.TopicID, member: p.Member, founded: p.state.Start.CreateRevision, charterRevision: p.state.Start.Revision,
		record: meta.Member{Session: p.session, Turn: turn, Revision: p.state.Members[p.Member].Revision},
	}
	for _, to := range reached {
		i, _ := slices.BinarySearchFunc(p.from, to.Partition, func(m meta.EpochPosition, partition int) int { return m.Partition - partition })
		claim := claimOf(p.state.Group, to.Partition)
		// The older epoch, so that a loss accepted during the read lowers the offset too.
		claim.Offset, claim.Epoch = to.Offset, min(to.Epoch, p.from[i].Epoch)
		t.entries = append(t.entries, entry{partition: to.Partition, from: p.from[i].Offset, claim: claim})
	}
	return t
}

// conclude returns the token to reply with. Under AutoAck it commits first, or
// returns metastore.ErrConflict if an offset that it read from may have moved.
func (p *poll) conclude(ctx context.Context, t token) (token, error) {
	if !p.AutoAck {
		return t, nil
	}
	_, err := p.write(ctx, p.Ref, t)
	t.entries = nil
	return t, err
}

func (p *poll) refresh(ctx context.Context, g *meta.Group) error {
	if err := checkSession(g, p.Member, p.session); err != nil {
		return err
	}
	return p.settle(ctx, g, false)
}

// dismissed reports whether the poll must return empty: its member is gone, or
// has to come back with a new poll and give a partition up.
func (p *poll) dismissed(s *state) bool {
	return !isLive(s.Group, p.Member) || len(s.surplus(p.Member)) > 0
}

// wait returns true at records or at a change that concerns the member, and
// false once the wait is over.
func (p *poll) wait(ctx context.Context) bool {
	select {
	case <-p.WaitOver:
		return false
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	var changed bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		changed = p.awaitChange(ctx)
	})
	readable := p.delivery.Await(ctx)
	if readable {
		cancel()
	}
	watcher.Wait()
	return readable || changed
}

func (p *poll) awaitChange(ctx context.Context) bool {
	w, release := p.watches.acquire(p.Ref)
	defer release()
	for {
		_, viewReplaced := p.cache.Watch()
		s, stateReplaced := w.latest()
		if s == nil || s.Revision <= p.state.Revision {
			s = p.state
		}
		if p.concerned(s) {
			return true
		}
		select {
		case <-viewReplaced:
		case <-stateReplaced:
		case <-p.WaitOver:
			return false
		case <-p.watches.closed():
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// concerned reports whether the poll has anything to do in the state.
func (p *poll) concerned(s *state) bool {
	topic, err := p.topic(p.cache.View())
	return err != nil || topic.Partitions != len(p.state.owners) ||
		s.Members[p.Member].Session != p.session || p.dismissed(s) ||
		len(s.claimable(p.Member)) > 0 || !slices.Equal(p.marks(s), p.from)
}
