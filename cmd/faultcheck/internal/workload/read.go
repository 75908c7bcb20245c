package workload

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	groupName = "group"
	// sessionTimeout is the shortest that a broker allows, so that faults last long
	// enough for members' sessions to expire.
	sessionTimeout = "2s"
)

// keepReadingByOffset reads every partition in order by offset. About one fetch in eight
// rereads earlier records from a random offset instead.
func (a *simulatedClient) keepReadingByOffset(ctx context.Context) {
	var next [Partitions]int64
	for a.sleepRandomly(ctx, a.interval) {
		partition := a.rng.IntN(Partitions)
		if a.chanceOneIn(8) {
			a.fetchAndRecord(ctx, partition, a.rng.Int64N(next[partition]+1), 20)
		} else {
			next[partition] = a.fetchAndRecord(ctx, partition, next[partition], 500)
		}
	}
}

// fetchAndRecord makes one fetch and adds it to the history. It returns the offset to fetch
// next, which is from if the fetch failed.
func (a *simulatedClient) fetchAndRecord(ctx context.Context, partition int, from int64, limit int) (next int64) {
	var reply openapi.PartitionRecords
	var err error
	call := a.callRandomBroker(a.keyed, func(api *client.Client) {
		reply, err = api.FetchPartition(ctx, Topic, partition, client.Query{Start: client.At(from), Limit: limit})
	})
	if apiErr, ok := errors.AsType[*client.Error](err); ok && apiErr.Code == apierr.OffsetOutOfRange {
		reply.EndOffset = apiErr.EndOffset
	}
	if end := reply.EndOffset; end != nil {
		a.updateHistory(func(h *history.History) {
			h.Ends = append(h.Ends, history.ReportedEndOffset{Call: call, Partition: partition, Offset: *end})
		})
	}
	if err != nil {
		return from
	}
	for _, read := range splitByPartition(call, reply.Records) {
		read.From = from
		a.recordRead(read)
	}
	return reply.NextOffset
}

// keepReadingByCursor reads the whole topic in order, with a cursor and long polls.
func (a *simulatedClient) keepReadingByCursor(ctx context.Context) {
	var next [Partitions]int64
	var cursor string
	for a.sleepRandomly(ctx, 2*a.interval) {
		var reply openapi.TopicRecords
		var err error
		call := a.callRandomBroker(a.keyed, func(api *client.Client) {
			reply, err = api.FetchTopic(ctx, Topic, client.Query{Start: client.Cursor(cursor), Wait: a.longPoll()})
		})
		if err != nil {
			continue
		}
		cursor = reply.NextCursor
		for _, read := range splitByPartition(call, reply.Records) {
			read.From, next[read.Partition] = next[read.Partition], endOffsetOf(read)
			a.recordRead(read)
		}
	}
}

func (a *simulatedClient) recordRead(read history.Read) {
	a.updateHistory(func(h *history.History) { h.Reads = append(h.Reads, read) })
}

// consumeAsGroupMember runs a member of the group until ctx ends. Occasionally the member
// simulates a crash by discarding its ack token, or leaves the group, so that
// partitions keep moving between members.
func (a *simulatedClient) consumeAsGroupMember(ctx context.Context) {
	var ack string
	var held []history.Read // the records that the ack token covers
	for a.sleepRandomly(ctx, 2*a.interval) {
		if a.chanceOneIn(40) {
			ack, held = "", nil
		} else if a.chanceOneIn(60) {
			a.callRandomBroker(a.keyed, func(api *client.Client) { _ = api.LeaveGroup(ctx, Topic, groupName, a.name) }) // success and failure are both worth testing
		}
		var reply openapi.PollReply
		var err error
		poll := openapi.PollRequest{Member: a.name, Ack: ack, Wait: a.longPoll().String(), SessionTimeout: sessionTimeout}
		call := a.callRandomBroker(a.keyed, func(api *client.Client) { reply, err = api.Poll(ctx, Topic, groupName, poll) })
		for _, read := range held {
			a.recordCommit(call, read, err == nil && !slices.Contains(reply.Rejected, read.Partition))
		}
		if err == nil {
			ack, held = reply.Ack, splitByPartition(call, reply.Records)
			a.updateHistory(func(h *history.History) { h.Deliveries = append(h.Deliveries, held...) })
		} else if apierr.Is(err, apierr.MemberReplaced) { // a delayed poll from this same member replaced it
			ack, held = "", nil
		}
	}
}

func (a *simulatedClient) recordCommit(call history.Call, read history.Read, confirmed bool) {
	commit := history.GroupCommit{Call: call, Partition: read.Partition, Next: endOffsetOf(read), Confirmed: confirmed}
	a.updateHistory(func(h *history.History) { h.Commits = append(h.Commits, commit) })
}

// splitByPartition returns a Read for each partition that has records in a reply.
func splitByPartition(call history.Call, records []openapi.Record) (reads []history.Read) {
	for _, r := range records {
		i := slices.IndexFunc(reads, func(read history.Read) bool { return read.Partition == r.Partition })
		if i < 0 {
			i, reads = len(reads), append(reads, history.Read{Call: call, Partition: r.Partition})
		}
		reads[i].Records = append(reads[i].Records, history.Record{Offset: r.Offset, Value: valueOf(r)})
	}
	return reads
}

func endOffsetOf(read history.Read) int64 { return read.Records[len(read.Records)-1].Offset + 1 }

func valueOf(r openapi.Record) string { return strings.Trim(string(r.Value), `"`) }
