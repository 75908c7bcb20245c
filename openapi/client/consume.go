package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	consumeWait           = 20 * time.Second
	consumeBatch          = 500
	consumeSessionTimeout = 30 * time.Second
	// farewellTimeout bounds the last ack and the leaving together.
	farewellTimeout = 10 * time.Second
)

// ConsumeOptions describe a member of a group. The zero value is usable.
type ConsumeOptions struct {
	// Member must differ between processes. With a name that survives a
	// restart, a crashed process gets its partitions back at once. Default: random.
	Member string
	// Start is where the group begins if it is new. Default: openapi.Earliest.
	Start openapi.Origin
	// BatchRecords bounds the records of one reply. Default 500.
	BatchRecords int
	// SessionTimeout is how long a crashed process keeps its partitions. Default 30 s.
	SessionTimeout time.Duration
	// Limit ends the loop after so many records. Default: no limit.
	Limit int
	// UntilIdle ends the loop at the first reply that has no record or skip.
	UntilIdle bool
}

// Consume calls handle with each reply of a group's polls, empty ones too, and
// acknowledges a reply once handle has returned nil for it. It sends heartbeats
// for as long as handle runs.
//
// The loop ends with nil when ctx ends or the options say so, and otherwise
// with the first error of handle or of a poll. It then acknowledges what has
// been handled and leaves the group, so a clean stop repeats no record.
func (c *Client) Consume(ctx context.Context, topic, group string, o ConsumeOptions, handle func(openapi.PollReply) error) error {
	o.Member = cmp.Or(o.Member, "member-"+rand.Text()[:12])
	o.BatchRecords = cmp.Or(o.BatchRecords, consumeBatch)
	o.SessionTimeout = cmp.Or(o.SessionTimeout, consumeSessionTimeout)
	m := &member{client: c, topic: topic, group: group, ConsumeOptions: o}
	err := m.run(ctx, handle)
	if apierr.Is(err, apierr.MemberReplaced) { // leaving would turn the other process out
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	return cmp.Or(err, m.leave(ctx))
}

// member is one run of Consume.
type member struct {
	ConsumeOptions
	client       *Client
	topic, group string

	ack     string // of the last reply that was handled
	handled int
}

func (m *member) run(ctx context.Context, handle func(openapi.PollReply) error) error {
	for m.Limit == 0 || m.handled < m.Limit {
		reply, err := m.client.Poll(ctx, m.topic, m.group, m.nextPoll())
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the end of ctx is the ordinary way to stop
		} else if err != nil {
			return err
		}
		stop := m.keepAlive(ctx)
		err = handle(reply)
		stop()
		if err != nil {
			return err
		}
		m.ack, m.handled = reply.Ack, m.handled+len(reply.Records)
		if m.UntilIdle && len(reply.Records) == 0 && len(reply.Skipped) == 0 {
			break
		}
	}
	return nil
}

func (m *member) nextPoll() openapi.PollRequest {
	p := openapi.PollRequest{Member: m.Member, Ack: m.ack, Start: m.Start, Limit: &m.BatchRecords, SessionTimeout: m.SessionTimeout.String()}
	if m.Limit > 0 {
		p.Limit = new(min(m.BatchRecords, m.Limit-m.handled))
	}
	if !m.UntilIdle {
		p.Wait = consumeWait.String()
	}
	return p
}

// keepAlive sends heartbeats until stop, even past the end of ctx: the work in
// hand is still to be acknowledged.
func (m *member) keepAlive(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var beating sync.WaitGroup
	beating.Go(func() {
		for pause(ctx, m.SessionTimeout/3) {
			_ = m.client.Heartbeat(ctx, m.topic, m.group, m.Member) // the next poll joins again if need be
		}
	})
	return func() { cancel(); beating.Wait() }
}

func (m *member) leave(ctx context.Context) error {
	var ackErr error
	if m.ack != "" {
		switch ackErr = m.client.Ack(ctx, m.topic, m.group, openapi.AckRequest{Ack: m.ack}); {
		case apierr.Is(ackErr, apierr.MemberReplaced):
			return ackErr
		case apierr.Is(ackErr, apierr.StaleAck): // as in a poll, the partitions' next owner goes on
			ackErr = nil
		}
	}
	leaveErr := m.client.LeaveGroup(ctx, m.topic, m.group, m.Member)
	if apierr.Is(leaveErr, apierr.GroupNotFound) {
		leaveErr = nil
	}
	return errors.Join(ackErr, leaveErr)
}
