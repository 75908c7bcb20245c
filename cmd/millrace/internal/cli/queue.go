package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

type queueCmd struct {
	Create       queueCreateCmd       `cmd:"" help:"Create a work queue on a topic."`
	List         queueListCmd         `cmd:"" help:"List the queues, with their counts."`
	Describe     queueDescribeCmd     `cmd:"" help:"Show a queue's counts, settings and owner."`
	Alter        queueAlterCmd        `cmd:"" help:"Change a queue's settings, or pause or resume it."`
	RotateSecret queueRotateSecretCmd `cmd:"" help:"Give a push queue a new secret, and print it."`
	Dead         queueDeadCmd         `cmd:"" help:"List a queue's dead records, with their errors."`
	Redrive      queueRedriveCmd      `cmd:"" help:"Deliver dead records again, with no attempts used."`
	Discard      queueDiscardCmd      `cmd:"" help:"Forget dead records."`
	Reset        queueResetCmd        `cmd:"" help:"Move a queue's offsets, and forget its leased, waiting and dead records."`
	Delete       queueDeleteCmd       `cmd:"" help:"Delete a queue. The records stay in the topic."`
}

// queueArgs holds the leading arguments, the topic and the queue name, of the
// commands that act on a single queue.
type queueArgs struct {
	topicArg
	Queue string `arg:"" help:"Name of the queue."`
}

// Validate rejects invalid arguments. The command-line parser, kong, calls it before Run.
func (a *queueArgs) Validate() error {
	if a.Topic != "" && a.Queue == "" {
		return errors.New("the queue's name is missing")
	}
	return a.topicArg.Validate()
}

// queueFlags are the flags for the settings that can change after a queue is created. A nil
// field is not sent. The broker validates the values and supplies the defaults.
type queueFlags struct {
	Lease       *string `placeholder:"DURATION" help:"How long a worker has for a record."`
	MaxAttempts *int    `placeholder:"N" help:"Failed deliveries after which a record is dead; 0 is no limit."`
	BackoffMin  *string `placeholder:"DURATION" help:"Wait after a record's first failure. It doubles with each failure."`
	BackoffMax  *string `placeholder:"DURATION" help:"Where the doubling of the wait stops."`
	Filter      *string `placeholder:"CEL" help:"Only records of which this is true. An empty filter removes it."`
	MaxInFlight *int    `placeholder:"N" help:"Most records leased at once."`
	Pause       bool    `help:"Hand out no records until the queue is resumed."`

	Push pushFlags `embed:"" prefix:"push-"`
}

func (f queueFlags) settings() (openapi.QueueSettings, error) {
	push, err := f.Push.settings()
	s := openapi.QueueSettings{
		Push:        push,
		Lease:       f.Lease,
		MaxAttempts: f.MaxAttempts,
		BackoffMin:  f.BackoffMin,
		BackoffMax:  f.BackoffMax,
		Filter:      f.Filter,
		MaxInFlight: f.MaxInFlight,
	}
	if f.Pause {
		s.Paused = new(true)
	}
	return s, err
}

type queueCreateCmd struct {
	queueFlags
	Ordering string            `default:"key" enum:"key,none" help:"key: records with the same key are delivered one at a time, in order; none: no record waits for another."`
	Start    startingPointFlag `placeholder:"PLACE" help:"Where to begin: earliest (the default), latest, RFC 3339, epoch milliseconds, or a duration ago."`
	queueArgs
}

func (c *queueCreateCmd) Run(ctx context.Context) error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	if c.Push.URL == nil && settings.Push != nil {
		return errors.New("the other --push flags need --push-url")
	}
	settings.Ordering, settings.Start = c.Ordering, openapi.Origin(c.Start)
	q, err := c.client.CreateQueue(ctx, c.Topic, c.Queue, settings)
	if apierr.Is(err, apierr.QueueExists) {
		return fmt.Errorf("%w; to change its settings, use millrace queue alter", err)
	} else if err != nil {
		return printFilterErrorContext(err)
	}
	return c.showQueue(q)
}

type queueListCmd struct {
	Topic string `arg:"" optional:"" help:"List only this topic's queues."`
	clientFlags
}

func (c *queueListCmd) Run(ctx context.Context) error {
	queues, err := c.client.Queues(ctx, c.Topic)
	if err != nil {
		return err
	}
	for _, q := range queues {
		printQueueWarnings(q)
	}
	return c.printJSONOrTable(openapi.QueueList{Queues: queues}, func(t *table) { t.addQueues(queues...) })
}

type queueDescribeCmd struct{ queueArgs }

func (c *queueDescribeCmd) Run(ctx context.Context) error {
	q, err := c.client.Queue(ctx, c.Topic, c.Queue)
	if err != nil {
		return err
	}
	return c.showQueue(q)
}

type queueAlterCmd struct {
	queueFlags
	Resume bool `help:"Hand out records again after --pause."`
	NoPush bool `help:"Hand records to workers again, and forget the push settings and the secret."`
	queueArgs
}

func (c *queueAlterCmd) Run(ctx context.Context) error {
	settings, err := c.settings()
	switch {
	case err != nil:
		return err
	case c.Pause && c.Resume:
		return errors.New("give --pause or --resume, not both")
	case c.NoPush && settings.Push != nil:
		return errors.New("give --no-push or --push flags, not both")
	}
	if c.Resume {
		settings.Paused = new(false)
	}
	if c.NoPush {
		settings.Push = &openapi.PushSettings{}
	}
	if settings == (openapi.QueueSettings{}) {
		return errors.New("name a setting to change, such as --lease 5m or --pause")
	}
	q, err := c.client.AlterQueue(ctx, c.Topic, c.Queue, settings)
	if err != nil {
		return printFilterErrorContext(err)
	}
	return c.showQueue(q)
}

type queueResetCmd struct {
	queueArgs
	resetFlags
}

func (c *queueResetCmd) Run(ctx context.Context) error {
	reset, err := c.resetRequest()
	if err != nil {
		return err
	}
	reply, err := c.client.ResetQueue(ctx, c.Topic, c.Queue, reset)
	if err != nil {
		return err
	}
	return c.showOffsetReset(reply, c.DryRun)
}

type queueDeleteCmd struct{ queueArgs }

func (c *queueDeleteCmd) Run(ctx context.Context) error {
	if err := c.client.DeleteQueue(ctx, c.Topic, c.Queue); err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]string{"deleted": c.Queue}, func(t *table) { t.addRow("deleted queue " + c.Queue) })
}
