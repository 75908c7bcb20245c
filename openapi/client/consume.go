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
	pollWait              = 20 * time.Second
	defaultBatchRecords   = 500
	defaultSessionTimeout = 30 * time.Second
	// leaveTimeout limits the total time for the last acknowledgement and for leaving the
	// group.
	leaveTimeout = 10 * time.Second
)

// ConsumeOptions describe a member of a group. The zero value is usable.
type ConsumeOptions struct {
	// Member is the member's name, which must be unique among the group's processes. A crashed
	// process that restarts under the same name gets its partitions back at once. The default
	// is a random name.
	Member string
	// Start is where the group begins if it is new. Default: openapi.Earliest.
	Start openapi.Origin
	// BatchRecords is the largest number of records in one reply. The default is 500.
	BatchRecords int
	// SessionTimeout is how long a crashed process keeps its partitions. Default 30 s.
	SessionTimeout time.Duration
	// Limit ends the loop after this many records. The default is no limit.
	Limit int
	// UntilIdle ends the loop at the first reply that has no records, skipped ranges or missed deletes.
	UntilIdle bool
}

// Consume polls a group in a loop and calls handle with each reply, including empty ones. It
// acknowledges a reply after handle has returned nil for it, and sends heartbeats while handle
// runs.
//
// Consume returns nil when ctx ends or when Limit or UntilIdle ends the loop. Otherwise it
// returns the first error from handle or from a poll. Before it returns, it acknowledges the
// handled records and leaves the group, so no record is repeated after a clean stop. If another
// process takes the member's name, the error is apierr.MemberReplaced and that process stays.
func (c *Client) Consume(ctx context.Context, topic, group string, o ConsumeOptions, handle func(openapi.PollReply) error) error {
	return newGroupConsumer(c, topic, group, o).run(ctx, func(_ context.Context, reply openapi.PollReply) error { return handle(reply) })
}

// groupConsumer holds the state of one call of Consume.
type groupConsumer struct {
	ConsumeOptions
	client       *Client
	topic, group string
	// retry calls poll, and may call it again after it has failed.
	retry func(poll func() error) error

	ack string // the ack token of the last reply that was handled
	// latestAck is that of the last reply, handled or not. It identifies this process to the broker.
	latestAck string
	handled   int
}

// replyHandler processes one reply. Its context also ends when another process takes the member's name.
type replyHandler func(context.Context, openapi.PollReply) error

func newGroupConsumer(c *Client, topic, group string, o ConsumeOptions) *groupConsumer {
	o.Member = cmp.Or(o.Member, "member-"+rand.Text()[:12])
	o.BatchRecords = cmp.Or(o.BatchRecords, defaultBatchRecords)
	o.SessionTimeout = cmp.Or(o.SessionTimeout, defaultSessionTimeout)
	return &groupConsumer{client: c, topic: topic, group: group, ConsumeOptions: o, retry: func(poll func() error) error { return poll() }}
}

func (m *groupConsumer) run(ctx context.Context, handle replyHandler) error {
	err := m.pollLoop(ctx, handle)
	if apierr.Is(err, apierr.MemberReplaced) { // leaving would remove the process that now uses this name
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	return cmp.Or(err, m.ackAndLeave(ctx))
}

func (m *groupConsumer) pollLoop(ctx context.Context, handle replyHandler) error {
	for m.Limit == 0 || m.handled < m.Limit {
		var reply openapi.PollReply
		err := m.retry(func() (err error) {
			reply, err = m.client.Poll(ctx, m.topic, m.group, m.nextPollRequest())
			return err
		})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the end of ctx is the ordinary way to stop
		} else if err != nil {
			return err
		}
		m.latestAck = reply.Ack
		if err := m.handleWithHeartbeats(ctx, handle, reply); err != nil {
			return err
		}
		m.ack, m.handled = reply.Ack, m.handled+len(reply.Records)
		if m.UntilIdle && len(reply.Records) == 0 && len(reply.Skipped) == 0 && len(reply.MissedDeletes) == 0 {
			break
		}
	}
	return nil
}

func (m *groupConsumer) nextPollRequest() openapi.PollRequest {
	p := openapi.PollRequest{Member: m.Member, Ack: m.ack, Start: m.Start, Limit: &m.BatchRecords, SessionTimeout: m.SessionTimeout.String()}
	if m.Limit > 0 {
		p.Limit = new(min(m.BatchRecords, m.Limit-m.handled))
	}
	if !m.UntilIdle {
		p.Wait = pollWait.String()
	}
	return p
}

// handleWithHeartbeats sends heartbeats until handle returns or panics. It continues after ctx ends,
// because the member must keep its partitions until it has acknowledged the current records.
func (m *groupConsumer) handleWithHeartbeats(ctx context.Context, handle replyHandler, reply openapi.PollReply) (err error) {
	handleCtx, stopHandling := context.WithCancel(ctx)
	defer stopHandling()
	ctx, stopHeartbeats := context.WithCancel(context.WithoutCancel(ctx))
	var heartbeats sync.WaitGroup
	var replaced error
	heartbeats.Go(func() {
		for sleep(ctx, m.SessionTimeout/3) {
			// Other errors are ignored. If the member expires, the next poll joins again.
			if err := m.callAsThisProcess(ctx, m.client.HeartbeatAs); apierr.Is(err, apierr.MemberReplaced) {
				replaced = err
				stopHandling()
				return
			}
		}
	})
	defer func() {
		stopHeartbeats()
		heartbeats.Wait()
		err = cmp.Or(replaced, err)
	}()
	return handle(handleCtx, reply)
}

// callAsThisProcess makes a call with the latest ack. Brokers of the first release refuse an ack in
// a heartbeat or a leave, so a call that is refused as invalid is repeated without one.
func (m *groupConsumer) callAsThisProcess(ctx context.Context, call func(ctx context.Context, topic, group, member, ack string) error) error {
	err := call(ctx, m.topic, m.group, m.Member, m.latestAck)
	if apierr.Is(err, apierr.InvalidRequest) && m.latestAck != "" {
		return call(ctx, m.topic, m.group, m.Member, "")
	}
	return err
}

func (m *groupConsumer) ackAndLeave(ctx context.Context) error {
	var ackErr error
	if m.ack != "" {
		switch ackErr = m.client.Ack(ctx, m.topic, m.group, openapi.AckRequest{Ack: m.ack}); {
		case apierr.Is(ackErr, apierr.MemberReplaced):
			return ackErr
		case apierr.Is(ackErr, apierr.StaleAck): // not a failure: the partitions' new owner reads those records again
			ackErr = nil
		}
	}
	leaveErr := m.callAsThisProcess(ctx, m.client.LeaveGroupAs)
	if apierr.Is(leaveErr, apierr.GroupNotFound) {
		leaveErr = nil
	}
	return errors.Join(ackErr, leaveErr)
}
