package queue

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// ReceiveRequest asks for records. The caller checks its limits.
type ReceiveRequest struct {
	// Ack lists receipts to acknowledge first.
	Ack      []string
	Limit    int
	MaxBytes int64
	// Lease is how long the worker holds the records. If it is 0, the queue's own setting applies.
	Lease time.Duration
	// Wait is how long to wait if there are no records. The end of EndWait cuts it short.
	Wait    time.Duration
	EndWait context.Context
	// IdempotencyKey, unless it is empty, makes a repeated request return the same leases.
	IdempotencyKey string
}

// Received is the reply to a receive. Leases and Records correspond by index.
type Received struct {
	Leases  []scheduler.Lease
	Records []*store.Record
	// Stale lists the receipts in the request's Ack that were stale.
	Stale []string
	// Failures lists the partitions that could not be read.
	Failures []reader.Failure

	receipts receiptCodec
}

// AppendReceipt appends the receipt of the record at an index.
func (r *Received) AppendReceipt(dst []byte, index int) []byte {
	return r.receipts.append(dst, r.Leases[index].Receipt)
}

// Receive acknowledges the request's receipts, leases records and passes them to send.
// If send fails, or ctx ends first, the leases are released and no attempt is counted.
func (c *Client) Receive(ctx context.Context, t catalog.Topic, name string, r ReceiveRequest, send func(*Received) error) error {
	to, err := c.lookUpTarget(t, name)
	if err != nil {
		return err
	}
	// Every receive has an idempotency key, so that a retry at a new owner gets the leases that the
	// old one committed.
	caller := rand.Text()
	q := receiveQuery{Request: scheduler.Request{Key: caller, Caller: caller, Limit: r.Limit, MaxBytes: r.MaxBytes, LeaseMS: r.Lease.Milliseconds()}}
	if r.IdempotencyKey != "" {
		sum := sha256.Sum256([]byte(r.IdempotencyKey))
		q.Key = hex.EncodeToString(sum[:16])
	}
	if q.Ack, err = to.receipts.parseAll("ack", r.Ack); err != nil {
		return err
	}
	reply, err := c.receiveUntil(ctx, r.EndWait, to, &q, time.Now().Add(r.Wait))
	switch {
	case ctx.Err() != nil:
		err = errTimeout
	case err != nil:
		return err
	default:
		err = send(&Received{Leases: reply.Leases, Records: reply.Records, Stale: textsAtIndexes(r.Ack, reply.Stale), Failures: reply.Failures, receipts: to.receipts})
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), promptTimeout)
		defer cancel()
		_, _ = abandonMethod.call(ctx, c, to, q.Request) // If this fails too, the leases run out by themselves.
	}
	return err
}

func (c *Client) receiveUntil(ctx, endWait context.Context, to targetQueue, q *receiveQuery, waitEnd time.Time) (receiveReply, error) {
	attempt := func(ctx context.Context, waitEnd time.Time) (receiveReply, error) {
		ctx, cancel := context.WithDeadline(ctx, waitEnd.Add(callTimeout))
		defer cancel()
		return receiveMethod.callWith(ctx, c, to, retryThroughFailover, func() receiveQuery {
			q.WaitMS = (time.Until(waitEnd) + time.Millisecond - 1).Milliseconds()
			q.Try++
			return *q
		})
	}
	if time.Until(waitEnd) <= 0 {
		return attempt(ctx, waitEnd)
	}
	waitCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(endWait, cancel)()
	reply, err := attempt(waitCtx, waitEnd)
	if err != nil && ctx.Err() == nil && endWait.Err() != nil {
		return attempt(ctx, time.Now())
	}
	return reply, err
}

type receiveQuery struct {
	scheduler.Request
	Ack    []scheduler.Receipt `json:"ack"`
	WaitMS int64               `json:"wait_ms"`
	// byPusher marks a receive of the queue's own pusher, which is never forwarded.
	byPusher bool
	// ahead is how many of the Limit records the pusher cannot send yet.
	ahead int
}

type receiveReply struct {
	Leases []scheduler.Lease `json:"leases"`
	// Stale lists which of the receipts in the query's Ack were stale, by their indexes.
	Stale    []int            `json:"stale"`
	Failures []reader.Failure `json:"failures"`
	recordList
}

// extraReceives is how often a receive whose wait is over tries again, because none of its records could be read.
const extraReceives = 2

// receive runs on the queue's owner. It acknowledges the query's receipts, and leases records to
// the caller.
func (o *owner) receive(ctx context.Context, q receiveQuery) (receiveReply, error) {
	waitEnd := time.Now().Add(time.Duration(q.WaitMS) * time.Millisecond)
	var unreadable []reader.Failure
	for tries := 0; ; tries++ {
		r := &waitingReceive{ctx: ctx, query: q, done: make(chan error, 1)}
		if err := o.awaitLeases(ctx, r); err != nil {
			return receiveReply{}, err
		}
		causes := o.rereadMissingRecords(ctx, r.topic, r.view, func(i int) scheduler.ID { return r.reply.Leases[i].ID }, r.reply.Records)
		for i, cause := range causes {
			if cause.Code != apierr.OffsetOutOfRange {
				unreadable = withFailure(unreadable, r.reply.Leases[i].Partition, cause)
			}
		}
		released, err := o.releaseUnreadable(ctx, q.Request, &r.reply, causes)
		if err != nil {
			return receiveReply{}, err
		}
		if q.WaitMS = time.Until(waitEnd).Milliseconds(); !released || len(r.reply.Leases) > 0 || q.WaitMS <= 0 && tries >= extraReceives {
			for _, f := range unreadable {
				r.reply.Failures = withFailure(r.reply.Failures, f.Partition, f.Err)
			}
			return r.reply, nil
		}
	}
}

// awaitLeases hands a receiver to the loop, and returns once the loop has answered it.
func (o *owner) awaitLeases(ctx context.Context, r *waitingReceive) error {
	if err := o.submitToLoop(ctx, loopCall{refused: r.done, run: func(l *ownerLoop) { l.ackAndAddReceiver(r) }}); err != nil {
		return err
	}
	var waitOver <-chan time.Time
	if r.query.WaitMS > 0 {
		waitOver = time.After(time.Duration(r.query.WaitMS) * time.Millisecond)
	}
	// The errors of submitToLoop can be ignored below. It fails only if ctx or the leadership has
	// ended, and the select then returns for the same reason.
	for {
		select {
		case err := <-r.done:
			return err
		case <-waitOver:
			_ = o.submitToLoop(ctx, loopCall{run: func(l *ownerLoop) { l.allowEmptyReply(r) }})
		case <-o.stopped:
			return errNotOwner
		case <-ctx.Done():
			select {
			case o.calls <- loopCall{run: func(l *ownerLoop) { l.removeReceiver(r) }}:
			default: // The loop is busy. It drops this receive once no older one is waiting.
			}
			return errTimeout
		}
	}
}

// A record that cannot be read is tried again after a delay, which is longer if the cause is damage.
const unreadableDelay, damagedDelay = time.Second, 30 * time.Second

// releaseUnreadable removes the records that could not be read from the reply, and reports whether
// it has released their leases. It keeps leases that another caller has too, who may be working on
// them.
func (o *owner) releaseUnreadable(ctx context.Context, q scheduler.Request, reply *receiveReply, causes map[int]*apierr.Error) (released bool, _ error) {
	if len(causes) == 0 {
		return false, nil
	}
	leases := slices.Clone(reply.Leases)
	reply.Leases = dropUnreadableRecords(reply.Leases, &reply.recordList)
	released, err := runInLoopAndWrite(ctx, o, func(l *ownerLoop) bool {
		if l.scheduler.LeasesMayBeShared(q) {
			return false
		}
		for i, cause := range causes {
			delay := unreadableDelay
			switch cause.Code {
			case apierr.CorruptRecord:
				delay = damagedDelay
			case apierr.LeaderUnavailable:
				l.markUnreachable(leases[i].Partition)
			}
			l.scheduler.Release(leases[i].Receipt, delay.Milliseconds(), l.now)
		}
		return true
	})
	// Asking for the partitions' bounds can be slow, so it is done only if retention may be the cause.
	for _, cause := range causes {
		if err == nil && cause.Code == apierr.OffsetOutOfRange {
			err = o.fetchBoundsAndExpire(ctx, nil)
			break
		}
	}
	return released, err
}

// abandonReceive releases the leases of a receive whose caller has gone. It also ends the receive
// if that is still waiting, because a forwarding broker's disconnect may not have arrived yet.
func (o *owner) abandonReceive(ctx context.Context, q scheduler.Request) (struct{}, error) {
	return struct{}{}, o.runInLoop(ctx, func(l *ownerLoop) {
		for _, r := range l.receiversWithRequestKey(q.Key) {
			if r.query.Caller == q.Caller {
				l.answerReceiver(r, nil)
			}
		}
		l.scheduler.ReleaseUnlessShared(q)
	})
}
