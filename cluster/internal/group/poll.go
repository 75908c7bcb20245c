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
	// Ack is the token from the previous reply. A poll without one starts a new session, which
	// replaces any other process that uses the same member name.
	Ack string
	// SessionTimeout is how long the member stays in the group without a poll or a heartbeat.
	// If it is 0, a live member that sends an Ack keeps its timeout, and any other gets 30 s.
	SessionTimeout time.Duration
	// AutoAck commits the reply's records before the poll returns.
	AutoAck bool
	// WaitOver closes when the poll is to stop waiting for records.
	WaitOver <-chan struct{}
}

// Delivery gathers the records of a poll's reply. Its methods are called one at
// a time. Under AutoAck it must send nothing before the poll returns.
type Delivery interface {
	// Begin discards the records gathered so far, and sets the positions to read from, which
	// are sorted by partition. turn is the partition to read first.
	Begin(from []meta.EpochPosition, turn int)
	// Read gathers the available records without waiting. It returns the next position in each
	// partition that the reply includes, of which there may be at most MaxReplyPartitions. It
	// also returns the partition that the next poll should read first.
	Read(ctx context.Context) (reached []meta.EpochPosition, turn int, err error)
	// Await blocks until another Read may find records. It returns false if ctx ends first, or
	// if no Read will ever find any.
	Await(ctx context.Context) bool
}

// Reply is the reply to a poll, without its records.
type Reply struct {
	// Partitions lists the partitions that the member holds.
	Partitions []int
	// Rejected lists the partitions for which the request's Ack was not committed, because
	// their claim had ended.
	Rejected []int
	Ack      string
}

// poll holds the state of one call of Poll.
type poll struct {
	*Service
	Ref
	Request
	start    StartLocator
	delivery Delivery

	session  int64
	rejected []int
	state    *groupState
	from     []meta.EpochPosition // the positions that were last passed to delivery.Begin
}

// Poll commits the request's ack, and claims or releases partitions to match the group's
// assignment. It then calls d to read the member's partitions from their committed offsets.
func (s *Service) Poll(ctx context.Context, ref Ref, r Request, start StartLocator, d Delivery) (Reply, error) {
	p := &poll{Service: s, Ref: ref, Request: r, start: start, delivery: d, session: rand.Int64()}
	g, err := p.acknowledge(ctx)
	if err != nil {
		return Reply{}, err
	}
	if err := s.updateWithRetries(ctx, ref, g, p.joinAndSyncClaims); err != nil {
		return Reply{}, err
	}
	defer s.renewer.keepAlive(p.state.Live[p.Member])()
	t, err := p.readOrWait(ctx)
	if err != nil {
		return Reply{}, err
	}
	return Reply{Partitions: p.state.partitionsHeldBy(p.Member), Rejected: p.rejected, Ack: s.signer.sign(ref, t)}, nil
}

// acknowledge commits the request's ack and returns the resulting group. It returns nil if the
// request has no ack.
func (p *poll) acknowledge(ctx context.Context) (g *meta.Group, err error) {
	if p.Ack == "" {
		return nil, nil
	}
	t, err := p.signer.verify(p.Ref, p.Ack)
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

// readOrWait reads records, and waits for them if there are none, until the poll can reply. It
// returns the reply's token.
func (p *poll) readOrWait(ctx context.Context) (ackToken, error) {
	p.beginDelivery()
	for {
		reached, turn, err := p.delivery.Read(ctx)
		if err != nil {
			return ackToken{}, err
		}
		if len(reached) > 0 {
			if t, err := p.commitIfAutoAck(ctx, p.ackTokenFor(reached, turn)); !errors.Is(err, metastore.ErrConflict) {
				return t, err
			}
			// The automatic commit failed, so another poll may have delivered these records.
			// Read again.
			p.beginDelivery()
		} else if !p.awaitRecordsOrChange(ctx) {
			return p.ackTokenFor(nil, turn), nil
		}
		// Read the group from etcd again, because the member may have lost a partition in the
		// meantime.
		if err := p.updateWithRetries(ctx, p.Ref, nil, p.refreshClaims); err != nil {
			return ackToken{}, err
		}
		if p.mustReturnEmpty(p.state) {
			return p.ackTokenFor(nil, turn), nil
		}
		if !slices.Equal(p.committedPositions(p.state), p.from) {
			p.beginDelivery()
		}
	}
}

func (p *poll) beginDelivery() {
	p.from = p.committedPositions(p.state)
	p.delivery.Begin(p.from, p.state.Members[p.Member].Turn)
}

// committedPositions returns the committed position of each partition that the member holds.
func (p *poll) committedPositions(s *groupState) (committedPositions []meta.EpochPosition) {
	losses := dataLossAdjuster{p.cache.View(), p.TopicID}
	for _, partition := range s.partitionsHeldBy(p.Member) {
		committedPositions = append(committedPositions, losses.committedPosition(s.Group, partition))
	}
	return committedPositions
}

// ackTokenFor returns the token that commits the offsets in reached.
func (p *poll) ackTokenFor(reached []meta.EpochPosition, turn int) ackToken {
	t := ackToken{
		topicID: p.TopicID, member: p.Member, createRevision: p.state.Start.CreateRevision, startRevision: p.state.Start.Revision,
		record: meta.Member{Session: p.session, Turn: turn, Revision: p.state.Members[p.Member].Revision},
	}
	for _, to := range reached {
		i, _ := slices.BinarySearchFunc(p.from, to.Partition, func(m meta.EpochPosition, partition int) int { return m.Partition - partition })
		claim := claimOf(p.state.Group, to.Partition)
		// Keep the leader epoch from before the read. If an operator accepted data loss during the
		// read, that loss is then newer than this offset, and lowers it too.
		claim.Offset, claim.Epoch, claim.DeletesFrom = to.Offset, min(to.Epoch, p.from[i].Epoch), to.DeletesFrom
		t.entries = append(t.entries, ackEntry{partition: to.Partition, from: p.from[i].Offset, claim: claim})
	}
	return t
}

// commitIfAutoAck returns the token to put in the reply. If the request has AutoAck, it first commits
// the token, and returns metastore.ErrConflict if the committed offsets may have changed since
// the read began.
func (p *poll) commitIfAutoAck(ctx context.Context, t ackToken) (ackToken, error) {
	if !p.AutoAck {
		return t, nil
	}
	_, err := p.commitInOneTxn(ctx, p.Ref, t)
	t.entries = nil
	return t, err
}

func (p *poll) refreshClaims(ctx context.Context, g *meta.Group) error {
	if err := checkSessionNotReplaced(g, p.Member, p.session); err != nil {
		return err
	}
	return p.syncClaims(ctx, g, false)
}

// mustReturnEmpty reports whether the poll must return without records. That is so if its
// member has left or expired, or if the member must release a partition, which only a new poll
// may do.
func (p *poll) mustReturnEmpty(s *groupState) bool {
	return !isLive(s.Group, p.Member) || len(s.partitionsToRelease(p.Member)) > 0
}

// awaitRecordsOrChange blocks until records are available or the group changes in a way that
// affects the member, and then returns true. It returns false when the poll's waiting time is over.
func (p *poll) awaitRecordsOrChange(ctx context.Context) bool {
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
		if p.affectedBy(s) {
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

// affectedBy reports whether the waiting poll must act on the group state s or on a change of
// its topic.
func (p *poll) affectedBy(s *groupState) bool {
	topic, err := p.topic(p.cache.View())
	return err != nil || topic.Partitions != len(p.state.holders) ||
		s.Members[p.Member].Session != p.session || p.mustReturnEmpty(s) ||
		len(s.claimablePartitions(p.Member)) > 0 || !slices.Equal(p.committedPositions(s), p.from)
}
