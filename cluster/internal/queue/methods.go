package queue

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// These are the calls that a queue's owner serves, for its own broker and for others.
var (
	receiveMethod = newMethod("queue-receive", (*owner).receive)
	abandonMethod = newMethod("queue-abandon", (*owner).abandonReceive)
	outcomeMethod = newMethod("queue-outcome", (*owner).applyOutcome)
	countsMethod  = newMethod("queue-counts", (*owner).counts)
	listMethod    = newMethod("queue-list", (*owner).listOpenRecords)
	deadMethod    = newMethod("queue-dead", (*owner).redriveOrDiscard)
	resetMethod   = newMethod("queue-reset", (*owner).reset)
)

// Routes returns the calls that other brokers forward to this one.
func (s *Owners) Routes() []peer.Route {
	return []peer.Route{
		receiveMethod.route(s), abandonMethod.route(s), outcomeMethod.route(s),
		countsMethod.route(s), listMethod.route(s), deadMethod.route(s), resetMethod.route(s),
	}
}

// ownerMethod is a call that a queue's owner serves, for its own broker and for others.
type ownerMethod[Q, T any] struct {
	name  peer.Method[ownerQuery[Q], T]
	serve func(*owner, context.Context, Q) (T, error)
}

type ownerQuery[Q any] struct {
	Log   meta.PartitionKey `json:"log"`
	Query Q                 `json:"query"`
}

func newMethod[Q, T any](name string, serve func(*owner, context.Context, Q) (T, error)) ownerMethod[Q, T] {
	return ownerMethod[Q, T]{name: peer.Method[ownerQuery[Q], T](name), serve: serve}
}

func (m ownerMethod[Q, T]) runLocally(ctx context.Context, s *Owners, q ownerQuery[Q]) (result T, _ error) {
	o, err := s.owner(q.Log)
	if err != nil {
		return result, err
	}
	return m.serve(o, ctx, q.Query)
}

func (m ownerMethod[Q, T]) route(s *Owners) peer.Route {
	return m.name.HandleWithPayload(func(ctx context.Context, q ownerQuery[Q], payload *peer.Buffer) (T, error) {
		result, err := m.runLocally(ctx, s, q)
		if list, ok := any(&result).(resultWithRecords); ok && err == nil {
			payload.Bytes = list.encode()
		}
		return result, err
	})
}

func (m ownerMethod[Q, T]) forward(ctx context.Context, to peer.Remote, q ownerQuery[Q]) (T, error) {
	result, payload, err := m.name.CallWithPayload(ctx, to, q, nil)
	if list, ok := any(&result).(resultWithRecords); ok && err == nil {
		err = list.decode(payload)
	}
	return result, err
}

// resultWithRecords is implemented by the results that embed a recordList.
type resultWithRecords interface {
	encode() []byte
	decode(payload []byte) error
}

// recordList holds a result's records. Between brokers they travel as one batch in the
// call's payload, which does not keep their offsets. The rest of the result has those.
type recordList struct {
	Records []*store.Record `json:"-"`
}

func (l *recordList) encode() []byte {
	if len(l.Records) == 0 {
		return nil
	}
	var builder store.Builder
	for _, r := range l.Records {
		stamped := *r
		stamped.HasTimestamp = true
		builder.Add(&stamped)
	}
	return builder.Finish("")
}

func (l *recordList) decode(payload []byte) error {
	if len(payload) == 0 {
		return nil
	}
	batch, _, err := store.ParseBatch(payload)
	if err != nil {
		return apierr.New(apierr.LeaderUnavailable, "the records from the queue's owner arrived damaged: %v", err)
	}
	records := make([]store.Record, 0, batch.Count())
	l.Records = make([]*store.Record, 0, batch.Count())
	for r := range batch.Records() {
		records = append(records, *r)
		l.Records = append(l.Records, &records[len(records)-1])
	}
	return nil
}

// dropUnreadableRecords removes the records that are nil from a list, and returns the items that
// correspond to the others. It reuses the memory of both.
func dropUnreadableRecords[T any](items []T, l *recordList) []T {
	kept := 0
	for i, r := range l.Records {
		if r != nil {
			items[kept], l.Records[kept] = items[i], r
			kept++
		}
	}
	l.Records = l.Records[:kept]
	return items[:kept]
}
