package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// groupMemberFlags are the flags that make the consume command join a consumer group.
type groupMemberFlags struct {
	Group          *string          `placeholder:"NAME" help:"Share the topic with this group's other members, and go on where the group stopped."`
	Member         string           `placeholder:"NAME" help:"With --group: this process's name. Default: random."`
	SessionTimeout positiveDuration `placeholder:"DURATION" help:"With --group: how long a killed process keeps its partitions. Default: 30s."`
}

func (c *consumeCmd) checkGroupFlags() error {
	switch {
	case c.Group == nil && c.groupMemberFlags != (groupMemberFlags{}):
		return errors.New("--member and --session-timeout need --group")
	case c.Group == nil:
		return nil
	case *c.Group == "":
		return errors.New("the group's name is missing")
	case c.Partition != nil || !time.Time(c.Until).IsZero() || c.Filter != nil:
		return errors.New("a group reads every record of every partition, so leave out --partition, --until and --filter")
	case c.Offset != (startOffsetFlag{}) && (c.Offset.Start != client.Latest() || !time.Time(c.Since).IsZero()):
		return errors.New("a new group begins at --offset earliest, at --offset latest or at --since; millrace group reset moves it elsewhere")
	}
	return nil
}

// consumeAsMember prints records as a member of the group. It acknowledges records
// only after they have been written to standard output.
func (c *consumeCmd) consumeAsMember(ctx context.Context, q client.Query) error {
	// If standard output is a pipe whose reader has exited, SIGPIPE would end the process before
	// it has left the group.
	signal.Ignore(syscall.SIGPIPE)
	options := client.ConsumeOptions{Member: c.Member, SessionTimeout: time.Duration(c.SessionTimeout), Limit: int(c.Limit), UntilIdle: !c.Follow}
	if q.Start == client.Latest() {
		options.Start = openapi.Latest
	} else if !q.Since.IsZero() {
		options.Start = openapi.Origin(startingPointAt(q.Since))
	}
	return c.client.Consume(ctx, c.Topic, *c.Group, options, c.printPollReply)
}

func (c *consumeCmd) printPollReply(reply openapi.PollReply) error {
	if err := warnOfSkipsAndCheckErrors(openapi.TopicRecords{Skipped: reply.Skipped, MissedDeletes: reply.MissedDeletes, Errors: reply.Errors}); err != nil {
		return err
	}
	if len(reply.Rejected) > 0 {
		printToStderr("warning: partitions %v passed to another member or were reset, so records of theirs may be printed again", reply.Rejected)
	}
	if last := !c.Follow && len(reply.Records) == 0; last && len(reply.Errors) > 0 {
		return fmt.Errorf("partition %d: %s", reply.Errors[0].Partition, reply.Errors[0].Message)
	} else if last && len(reply.Partitions) == 0 {
		printToStderr("warning: other members hold every partition of group %q; --follow waits for a share", *c.Group)
	}
	for _, record := range reply.Records {
		if _, err := c.printRecord(record); err != nil {
			return err
		}
	}
	return c.out.Flush()
}
