package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// maxNameBytes is the broker's limit on the length of a name, such as a source's.
	maxNameBytes = 200
	// storeInterval is how long slow work goes on before the outputs so far are stored.
	storeInterval = time.Second
)

// errPipeStopped ends the consumer's loop without acknowledging the whole of the current reply.
var errPipeStopped = errors.New("the pipe was stopped")

// PipeOptions describe one worker of a pipeline. The zero value is usable.
type PipeOptions struct {
	ConsumeOptions
	// OnError, if it is set, is told of problems that do not stop Pipe: an unreachable cluster, an
	// unreadable partition, or records that retention removed before they were read.
	OnError func(error)
}

// Pipe reads the topic from as a member of group, calls transform with each record in turn, and
// stores the records that it returns in the topic to. Each input's outputs are stored exactly
// once, and each input partition's outputs in order, however workers and brokers fail. Start more
// workers with the same group to share the partitions.
//
// transform may return any number of records that fit in one request. After a failure it can be
// called again for the same input. It must then return records with the same keys, and the same
// partitions if it sets them, though their values may differ. Its other effects are not covered.
// Pipe sets each output's Source and Sequence, and sends heartbeats while transform runs. If
// another process takes the member's name, transform's context ends and Pipe returns apierr.MemberReplaced.
//
// The output topic remembers each group's progress, so it drops the outputs of inputs that are
// read again after a reset of the group. That includes earlier inputs that the group had passed
// over. To process them on purpose, use a new group. Stop the workers before raising the output
// topic's partitions, because an output that moves to another partition can be repeated or dropped.
//
// Once it has reached the output topic, Pipe retries through outages of any length. It stops when
// ctx ends, when Limit or UntilIdle ends the loop, or when transform fails or an output is refused.
// It then stores and acknowledges the finished inputs, and leaves the group. It returns nil if
// nothing failed. An error about an input names that input's partition and offset.
func (c *Client) Pipe(ctx context.Context, from, group, to string, o PipeOptions, transform func(context.Context, openapi.Record) ([]openapi.NewRecord, error)) error {
	// An empty request reports a wrong URL, topic or token before the worker takes any partitions.
	if _, err := c.Produce(ctx, to, nil, ProduceOptions{}); ctx.Err() != nil {
		return nil //nolint:nilerr // the end of ctx is the ordinary way to stop
	} else if err != nil {
		return err
	}
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	p := &pipe{client: c, from: from, group: group, to: to, onError: o.OnError, transform: transform}
	consumer := newGroupConsumer(c, from, group, o.ConsumeOptions)
	consumer.retry = func(poll func() error) error { return retryUntil(ctx.Done(), o.OnError, poll) }
	err := consumer.run(ctx, p.handle)
	if errors.Is(err, errPipeStopped) {
		return nil
	}
	return err
}

// pipe holds the state of one call of Pipe.
//
// Each request starts at an input whose predecessors are all stored: it is the group's committed
// offset, or it follows a request that succeeded. Every output partition therefore holds a prefix
// of the source's outputs for it, and its mark says exactly which. That stays true if a request
// reaches only some partitions, or arrives late from a worker that was paused.
type pipe struct {
	client          *Client
	from, group, to string
	onError         func(error)
	transform       func(context.Context, openapi.Record) ([]openapi.NewRecord, error)
	unreadable      []openapi.PartitionError // the partitions that the latest poll could not read

	// inputs are the records of the current reply.
	inputs []openapi.Record
	// stored counts the inputs, from the first on, whose outputs are in the output topic.
	stored int
	// outputs has one chunk of NDJSON for each input after those that has been transformed.
	outputs [][]byte
}

func (p *pipe) handle(ctx context.Context, reply openapi.PollReply) error {
	reportNewlyUnreadable(p.unreadable, reply.Errors, p.onError)
	for _, s := range reply.Skipped {
		p.onError(fmt.Errorf("retention removed offsets %d to %d of partition %d before they were read", s.From, s.To-1, s.Partition))
	}
	for _, partition := range reply.MissedDeletes {
		p.onError(fmt.Errorf("compaction removed tombstones of partition %d before they were read", partition))
	}
	p.unreadable, p.inputs, p.stored, p.outputs = reply.Errors, reply.Records, 0, nil
	err := p.transformAndStore(ctx, reply)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = errPipeStopped
	}
	// Keep the finished work. An operator who then moves the group past a failing input
	// does not lose the inputs before it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	storeErr := p.storeOutputs(ctx)
	ackErr := p.ackStoredInputs(ctx, reply.Ack)
	if errors.Is(err, errPipeStopped) {
		return cmp.Or(storeErr, ackErr, err)
	}
	return cmp.Or(storeErr, errors.Join(err, ackErr)) // an error in storing concerns an earlier input
}

func (p *pipe) transformAndStore(ctx context.Context, reply openapi.PollReply) error {
	sources, err := sourceNames(p.group, reply)
	if err != nil {
		return err
	}
	bytes, storedAt := 0, time.Now()
	for i, input := range p.inputs {
		chunk, err := p.encodedOutputs(ctx, input, sources[input.Partition])
		if err != nil {
			return p.inputError(input, err)
		}
		p.outputs = append(p.outputs, chunk)
		if bytes += len(chunk); i == len(p.inputs)-1 || bytes >= requestBytes/2 || time.Since(storedAt) >= storeInterval {
			if err := retryUntil(ctx.Done(), p.onError, func() error { return p.storeOutputs(ctx) }); err != nil {
				return err
			}
			bytes, storedAt = 0, time.Now()
		}
	}
	return nil
}

// encodedOutputs transforms one input, and returns its outputs as NDJSON.
func (p *pipe) encodedOutputs(ctx context.Context, input openapi.Record, source string) (chunk []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	outputs, err := p.transform(ctx, input)
	if err != nil {
		return nil, err
	}
	for _, output := range outputs {
		output.Source, output.Sequence = source, &input.Offset
		if chunk, err = appendRecordLine(chunk, output); err != nil {
			return nil, err
		}
	}
	return chunk, nil
}

// storeOutputs stores the outputs that are waiting, and stops at the first request that fails.
func (p *pipe) storeOutputs(ctx context.Context) error {
	if len(p.outputs) == 0 {
		return nil
	}
	for part := range p.client.produceChunks(ctx, p.to, p.outputs, ProduceOptions{}) {
		if part.err != nil {
			return p.inputError(p.inputs[p.stored], fmt.Errorf("storing outputs in %s: %w", p.to, part.err))
		}
		p.stored, p.outputs = p.stored+part.chunks, p.outputs[part.chunks:]
	}
	return nil
}

// ackStoredInputs commits the part of the current reply whose outputs are stored.
func (p *pipe) ackStoredInputs(ctx context.Context, ack string) error {
	if p.stored == 0 {
		return nil
	}
	offsets := openapi.Offsets{}
	for _, input := range p.inputs[:p.stored] {
		offsets[input.Partition] = input.Offset + 1
	}
	err := p.client.Ack(ctx, p.from, p.group, openapi.AckRequest{Ack: ack, Offsets: offsets})
	if apierr.Is(err, apierr.StaleAck) { // the partitions' new owner reads those inputs again
		return nil
	}
	return err
}

func (p *pipe) inputError(input openapi.Record, err error) error {
	return fmt.Errorf("%s, partition %d, offset %d: %w", p.from, input.Partition, input.Offset, err)
}

// sourceNames returns the source of each partition that has records in a reply:
// GROUP.TOPIC_ID.PARTITION.GENERATION. Where that is too long for a name, a hash stands for the
// end of the group's name. Topics store these names, so their form must never change.
func sourceNames(group string, reply openapi.PollReply) (map[int]string, error) {
	names := make(map[int]string, len(reply.Generations))
	for _, input := range reply.Records {
		if names[input.Partition] != "" {
			continue
		}
		generation, known := reply.Generations[input.Partition]
		if !known || reply.TopicID == "" {
			return nil, errors.New("the broker did not say which topic id and generation it read; upgrade every broker to use Pipe")
		}
		name := group
		suffix := fmt.Sprintf(".%s.%d.%d", reply.TopicID, input.Partition, generation)
		if len(group)+len(suffix) > maxNameBytes {
			name = fmt.Sprintf("%.64s-%x", group, sha256.Sum256([]byte(group)))
		}
		names[input.Partition] = name + suffix
	}
	return names, nil
}
