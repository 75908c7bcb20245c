package workload

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	scratchTopic = "scratch"
	// scratchBytes is the scratch topic's segment size and its retention by size.
	scratchBytes = 4096
	// maxScratchFailures ends a life whose step can never succeed, as happens when a late deletion and a
	// late creation have replaced the topic.
	maxScratchFailures = 20
)

var errNotYet = errors.New("the reply has nothing yet")

// scratchLife is one life of the scratch topic, from its creation to its deletion. Its group, its
// queue and its source all have the life's name, so a late call from an earlier life cannot touch them.
type scratchLife struct {
	*simulatedClient
	name     string
	ack      string
	receipts []string
}

// keepRecreatingScratchTopic takes the scratch topic through one life after another, until ctx
// ends. Each life has a write with a source, a reset of a group and of a queue, and
// retention. Each step is repeated until it succeeds.
func (a *simulatedClient) keepRecreatingScratchTopic(ctx context.Context) {
	for number := 0; a.sleepRandomly(ctx, a.interval); number++ {
		l := &scratchLife{simulatedClient: a, name: fmt.Sprint("life", number)}
		whole := l.runSteps(ctx, l.create, l.produceFromSource, l.fetch,
			l.poll, l.resetGroup, l.ackAfterReset,
			l.createQueue, l.receive, l.resetQueue, l.ackReceiptsAfterReset,
			l.fillSegment, l.fillSegment, l.checkStartRemoved, l.produceFromSource, l.fetch)
		if l.runSteps(ctx, l.delete); whole {
			a.updateHistory(func(h *history.History) { h.Scratch.Lives++ })
		}
	}
}

// runSteps reports whether all steps succeeded. It gives up if the topic is missing or is another
// one, because a deletion that was sent in an earlier life can take effect late.
func (l *scratchLife) runSteps(ctx context.Context, steps ...func(context.Context, *client.Client) error) bool {
	for _, step := range steps {
		for failures := 0; ; failures++ {
			err := step(ctx, l.keyless[l.rng.IntN(len(l.keyless))])
			if err == nil {
				break
			}
			gone := apierr.Is(err, apierr.TopicNotFound) || apierr.Is(err, apierr.TopicReplaced)
			if gone || failures == maxScratchFailures || !l.sleepRandomly(ctx, 2*l.interval) {
				return false
			}
		}
	}
	return true
}

func (l *scratchLife) create(ctx context.Context, api *client.Client) error {
	settings := openapi.TopicSettings{Replicas: new(Replicas), SegmentBytes: new(int64(scratchBytes)), RetentionBytes: new(int64(scratchBytes))}
	return createTopicUnlessItExists(ctx, api, scratchTopic, settings)
}

func (l *scratchLife) delete(ctx context.Context, api *client.Client) error {
	return api.DeleteTopic(ctx, scratchTopic)
}

// produceFromSource sends the life's one record with a source, without an idempotency key.
func (l *scratchLife) produceFromSource(ctx context.Context, api *client.Client) error {
	record := openapi.NewRecord{Value: strconv.AppendQuote(nil, l.name), Source: l.name, Sequence: new(int64(0))}
	_, err := api.Produce(ctx, scratchTopic, []openapi.NewRecord{record}, client.ProduceOptions{Timeout: maxProduceTimeout})
	if err == nil || errors.Is(err, client.ErrUncertain) {
		l.updateHistory(func(h *history.History) { h.Scratch.Sent[l.name]++ })
	}
	return err
}

func (l *scratchLife) fetch(ctx context.Context, api *client.Client) error {
	read := history.ScratchRead{Call: history.Call{Client: l.simulatedClient.name, Sent: l.Elapsed()}}
	reply, err := api.FetchPartition(ctx, scratchTopic, 0, client.Query{})
	read.Done, read.TopicID = l.Elapsed(), reply.TopicID
	for _, r := range reply.Records {
		if len(r.Value) < scratchBytes {
			read.Records = append(read.Records, history.Record{Offset: r.Offset, Value: valueOf(r)})
		}
	}
	if len(read.Records) > 0 {
		l.updateHistory(func(h *history.History) { h.Scratch.Reads = append(h.Scratch.Reads, read) })
	}
	return err
}

func (l *scratchLife) poll(ctx context.Context, api *client.Client) error {
	reply, err := api.Poll(ctx, scratchTopic, l.name, openapi.PollRequest{SessionTimeout: "1m"})
	if l.ack = reply.Ack; err == nil && len(reply.Records) == 0 {
		return errNotYet
	}
	return err
}

func (l *scratchLife) resetGroup(ctx context.Context, api *client.Client) error {
	_, err := api.ResetGroup(ctx, scratchTopic, l.name, openapi.ResetRequest{To: openapi.Earliest})
	return err
}

func (l *scratchLife) ackAfterReset(ctx context.Context, api *client.Client) error {
	return l.expectStale("group", api.Ack(ctx, scratchTopic, l.name, openapi.AckRequest{Ack: l.ack}), apierr.StaleAck)
}

func (l *scratchLife) createQueue(ctx context.Context, api *client.Client) error {
	_, err := api.PutQueue(ctx, scratchTopic, l.name, openapi.QueueSettings{Lease: new("1s"), BackoffMin: new("0s")})
	return err
}

func (l *scratchLife) receive(ctx context.Context, api *client.Client) error {
	reply, err := api.Receive(ctx, scratchTopic, l.name, openapi.ReceiveRequest{Wait: l.longPoll().String()})
	if err != nil {
		return err
	} else if len(reply.Records) == 0 {
		return errNotYet
	}
	l.receipts = []string{reply.Records[0].Receipt}
	return nil
}

func (l *scratchLife) resetQueue(ctx context.Context, api *client.Client) error {
	_, err := api.ResetQueue(ctx, scratchTopic, l.name, openapi.ResetRequest{To: openapi.Earliest})
	return err
}

func (l *scratchLife) ackReceiptsAfterReset(ctx context.Context, api *client.Client) error {
	return l.expectStale("queue", api.AckReceipts(ctx, scratchTopic, l.name, l.receipts...), apierr.StaleReceipt)
}

// expectStale takes the result of an ack from before a confirmed reset. It notes in the history if the
// ack was accepted, and returns the error if the ack got no verdict.
func (l *scratchLife) expectStale(reader string, err error, stale apierr.Code) error {
	if err == nil {
		accepted := fmt.Sprintf("the %s %s at %.3f s", reader, l.name, l.Elapsed().Seconds())
		l.updateHistory(func(h *history.History) { h.Scratch.AcksAfterReset = append(h.Scratch.AcksAfterReset, accepted) })
	} else if !apierr.Is(err, stale) {
		return err
	}
	return nil
}

func (l *scratchLife) fillSegment(ctx context.Context, api *client.Client) error {
	record := openapi.NewRecord{Value: strconv.AppendQuote(nil, strings.Repeat("x", scratchBytes))}
	_, err := api.Produce(ctx, scratchTopic, []openapi.NewRecord{record}, client.ProduceOptions{Timeout: maxProduceTimeout})
	return err
}

// checkStartRemoved returns nil once retention has removed the partition's first segment.
func (l *scratchLife) checkStartRemoved(ctx context.Context, api *client.Client) error {
	p, err := api.Partition(ctx, scratchTopic, 0)
	if err == nil && (p.StartOffset == nil || *p.StartOffset == 0) {
		return errNotYet
	}
	return err
}
