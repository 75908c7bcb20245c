package workload

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	longPoll  = 300 * time.Millisecond
	groupName = "group"
	// The shortest that a broker allows, so that members expire under faults.
	sessionTimeout = "2s"
)

// readByOffset follows every partition, and now and then reads old records again.
func (a *actor) readByOffset(ctx context.Context) {
	var next [Partitions]int64
	for a.rest(ctx, a.interval) {
		partition := a.dice.IntN(Partitions)
		if a.oneIn(8) {
			a.fetch(ctx, partition, a.dice.Int64N(next[partition]+1), 20)
		} else {
			next[partition] = a.fetch(ctx, partition, next[partition], 500)
		}
	}
}

// Read has a reader fetch from an offset, once.
func (w *Workload) Read(ctx context.Context, partition int, from int64) {
	w.visitor.fetch(ctx, partition, from, 20)
}

// fetch returns the offset at which the broker says to go on.
func (a *actor) fetch(ctx context.Context, partition int, from int64, limit int) (next int64) {
	var reply openapi.PartitionRecords
	var err error
	call := a.call(a.keyed, func(api *client.Client) {
		reply, err = api.FetchPartition(ctx, Topic, partition, client.Query{Start: client.At(from), Limit: limit})
	})
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code == apierr.OffsetOutOfRange {
		reply.EndOffset = refusal.EndOffset
	}
	if end := reply.EndOffset; end != nil {
		a.record(func(h *history.History) {
			h.Ends = append(h.Ends, history.End{Call: call, Partition: partition, Offset: *end})
		})
	}
	if err != nil {
		return from
	}
	for _, read := range split(call, reply.Records) {
		read.From = from
		a.noteRead(read)
	}
	return reply.NextOffset
}

// readByCursor follows the whole topic with long polls.
func (a *actor) readByCursor(ctx context.Context) {
	var next [Partitions]int64
	var cursor string
	for a.rest(ctx, 2*a.interval) {
		var reply openapi.TopicRecords
		var err error
		call := a.call(a.keyed, func(api *client.Client) {
			reply, err = api.FetchTopic(ctx, Topic, client.Query{Start: client.Cursor(cursor), Wait: longPoll})
		})
		if err != nil {
			continue
		}
		cursor = reply.NextCursor
		for _, read := range split(call, reply.Records) {
			read.From, next[read.Partition] = next[read.Partition], end(read)
			a.noteRead(read)
		}
	}
}

func (a *actor) noteRead(read history.Read) {
	a.record(func(h *history.History) { h.Reads = append(h.Reads, read) })
}

// consume is a member of the group. Now and then it crashes, which is to forget
// its ack, or leaves, so that partitions keep changing hands.
func (a *actor) consume(ctx context.Context) {
	var ack string
	var held []history.Read // what ack covers
	for a.rest(ctx, 2*a.interval) {
		if a.oneIn(40) {
			ack, held = "", nil
		} else if a.oneIn(60) {
			a.call(a.keyed, func(api *client.Client) { _ = api.LeaveGroup(ctx, Topic, groupName, a.name) }) // either outcome is a case to test
		}
		var reply openapi.PollReply
		var err error
		poll := openapi.PollRequest{Member: a.name, Ack: ack, Wait: longPoll.String(), SessionTimeout: sessionTimeout}
		call := a.call(a.keyed, func(api *client.Client) { reply, err = api.Poll(ctx, Topic, groupName, poll) })
		for _, read := range held {
			a.noteCommit(call, read, err == nil && !slices.Contains(reply.Rejected, read.Partition))
		}
		if err == nil {
			ack, held = reply.Ack, split(call, reply.Records)
			a.record(func(h *history.History) { h.Deliveries = append(h.Deliveries, held...) })
		} else if apierr.Is(err, apierr.MemberReplaced) { // by a poll of its own that was held up
			ack, held = "", nil
		}
	}
}

func (a *actor) noteCommit(call history.Call, read history.Read, confirmed bool) {
	commit := history.Commit{Call: call, Partition: read.Partition, Next: end(read), Confirmed: confirmed}
	a.record(func(h *history.History) { h.Commits = append(h.Commits, commit) })
}

// split returns a Read for each partition that has records in a reply.
func split(call history.Call, records []openapi.Record) (reads []history.Read) {
	for _, r := range records {
		i := slices.IndexFunc(reads, func(read history.Read) bool { return read.Partition == r.Partition })
		if i < 0 {
			i, reads = len(reads), append(reads, history.Read{Call: call, Partition: r.Partition})
		}
		reads[i].Records = append(reads[i].Records, history.Record{Offset: r.Offset, Value: strings.Trim(string(r.Value), `"`)})
	}
	return reads
}

func end(read history.Read) int64 { return read.Records[len(read.Records)-1].Offset + 1 }
