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
	// stopRenewing ends the renewal of the member's etcd lease.
	stopRenewing func()
}

// Poll commits the request's ack, and claims or releases partitions to match the group's
// assignment. It calls d to read the member's partitions from their committed offsets.
func (s *Service) Poll(ctx context.Context, ref Ref, r Request, start StartLocator, d Delivery) (Reply, error) {
	p := &poll{Service: s, Ref: ref, Request: r, start: start, delivery: d, stopRenewing: func() {}}
	defer func() { p.stopRenewing() }()
	ack, err := p.verifyAck()
	if err != nil {
		return Reply{}, err
	}
	awaitClaims := p.startCommitAndSync(ctx, ack)
	first, usable := p.readEarly(ctx, ack, awaitClaims)
	if err := awaitClaims(); err != nil {
		return Reply{}, err
	}
	if !usable {
		p.beginDelivery()
		first = p.read(ctx)
	}
	t, err := p.readOrWait(ctx, first)
	if err != nil {
		return Reply{}, err
	}
	if len(t.entries) > 0 { // The member's next poll will commit.
		s.recent.put(ref, p.state)
	}
	return Reply{Partitions: p.state.partitionsHeldBy(p.Member), Rejected: p.rejected, Ack: s.signer.sign(ref, t)}, nil
}

// verifyAck decodes the request's ack, and sets the poll's session. Without an ack, the session
// is new and the token is empty.
func (p *poll) verifyAck() (ackToken, error) {
	if p.Ack == "" {
		p.session = rand.Int64()
		return ackToken{}, nil
	}
	t, err := p.signer.verifyForMember(p.Ref, p.Member, p.Ack)
	p.session = t.record.Session
	return t, err
}

// startCommitAndSync begins to commit the request's ack, if it has one. awaitClaims finishes the
// commit, joins the group, updates the member's claims and sets p.state. Later calls of it only
// repeat its result.
func (p *poll) startCommitAndSync(ctx context.Context, ack ackToken) (awaitClaims func() error) {
	finishCommit := func() (*meta.Group, []int, error) { return nil, nil, nil }
	if p.Ack != "" {
		finishCommit = p.startCommit(ctx, p.Ref, ack)
	}
	return sync.OnceValue(func() error {
		g, rejected, err := finishCommit()
		if err == nil {
			err = p.updateWithRetries(ctx, p.Ref, g, p.joinAndSyncClaims)
		}
		if err == nil {
			p.rejected, p.stopRenewing = rejected, p.renewer.keepAlive(p.state.Live[p.Member])
		}
		return err
	})
}

// readResult holds the results of Delivery.Read.
type readResult struct {
	reached []meta.EpochPosition
	turn    int
	err     error
}

func (p *poll) read(ctx context.Context) (r readResult) {
	r.reached, r.turn, r.err = p.delivery.Read(ctx)
	return r
}

// readOrWait continues after the poll's first read. It waits for records if there were none, and
// reads again until the poll can reply. It returns the reply's token.
func (p *poll) readOrWait(ctx context.Context, first readResult) (ackToken, error) {
	for r := first; ; r = p.read(ctx) {
		if r.err != nil {
			return ackToken{}, r.err
		}
		if len(r.reached) > 0 {
			if t, err := p.commitIfAutoAck(ctx, p.ackTokenFor(r.reached, r.turn)); !errors.Is(err, metastore.ErrConflict) {
				return t, err
			}
			// The automatic commit failed, so another poll may have delivered these records.
			// Read again.
			p.beginDelivery()
		} else if !p.awaitRecordsOrChange(ctx) {
			return p.ackTokenFor(nil, r.turn), nil
		}
		// Read the group from etcd again, because the member may have lost a partition in the
		// meantime.
		if err := p.updateWithRetries(ctx, p.Ref, nil, p.refreshClaims); err != nil {
			return ackToken{}, err
		}
		if p.mustReturnEmpty(p.state) {
			return p.ackTokenFor(nil, r.turn), nil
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
		i, _ := findPartition(p.from, to.Partition)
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
	_, err := p.startCommitInOneTxn(ctx, p.Ref, t)()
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
