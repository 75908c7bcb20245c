package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
)

type groupCmd struct {
	List     groupListCmd     `cmd:"" help:"List the groups, with their lag."`
	Describe groupDescribeCmd `cmd:"" help:"Show a group's members and offsets."`
	Reset    groupResetCmd    `cmd:"" help:"Move a group's offsets."`
	Delete   groupDeleteCmd   `cmd:"" help:"Forget a group and its offsets."`
}

// groupArgs holds the leading arguments, the topic and the group name, of the
// commands that act on a single group.
type groupArgs struct {
	topicArg
	Group string `arg:"" help:"Name of the group."`
}

// Validate rejects invalid arguments. The command-line parser, kong, calls it before Run.
func (a *groupArgs) Validate() error {
	if a.Topic != "" && a.Group == "" {
		return errors.New("the group's name is missing")
	}
	return a.topicArg.Validate()
}

// addGroups adds a heading to the table, and a row for each group.
func (t *table) addGroups(groups ...openapi.GroupSummary) {
	t.addRow("TOPIC", "GROUP", "MEMBERS", "LAG", "OLDEST UNREAD", "LAST COMMIT")
	for _, g := range groups {
		t.addRow(g.Topic, g.Group, g.MemberCount, orDash(g.Lag), timeAgoCell(g.OldestUnread), timeAgoCell(g.LastCommit))
	}
}

type groupListCmd struct {
	Topic string `arg:"" optional:"" help:"List this topic's groups alone."`
	clientFlags
}

func (c *groupListCmd) Run(ctx context.Context) error {
	groups, err := c.client.Groups(ctx, c.Topic)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(openapi.GroupList{Groups: groups}, func(t *table) { t.addGroups(groups...) })
}

type groupDescribeCmd struct{ groupArgs }

func (c *groupDescribeCmd) Run(ctx context.Context) error {
	g, err := c.client.Group(ctx, c.Topic, c.Group)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(g, func(t *table) {
		t.addGroups(openapi.GroupSummary{
			Group: g.Group, Topic: g.Topic, MemberCount: len(g.Members), Lag: g.Lag, OldestUnread: g.OldestUnread, LastCommit: g.LastCommit,
		})
		t.addRow()
		t.addRow("PARTITION", "MEMBER", "COMMITTED", "END", "LAG", "OLDEST UNREAD", "LAST COMMIT")
		for _, p := range g.Partitions {
			t.addRow(p.Partition, orDash(p.Member), p.CommittedOffset, orDash(p.EndOffset), orDash(p.Lag), timeAgoCell(p.OldestUnread), timeAgoCell(p.LastCommit))
		}
		for _, m := range g.Members {
			if len(m.Partitions) == 0 {
				t.addRow("-", m.Member, "-", "-", "-", "-", "-")
			}
		}
	})
}

// resetFlags are the flags of the commands that move a group's or a queue's offsets.
type resetFlags struct {
	To      startingPointFlag    `placeholder:"PLACE" help:"For every partition: earliest, latest, RFC 3339, epoch milliseconds, or a duration ago."`
	Offsets partitionOffsetsFlag `placeholder:"P:N,..." help:"The next offset to read in some partitions, such as 0:41,2:9."`
	DryRun  bool                 `help:"Show what would change, and change nothing."`
}

func (f resetFlags) resetRequest() (openapi.ResetRequest, error) {
	if (f.To == "") == (f.Offsets == nil) {
		return openapi.ResetRequest{}, errors.New("give either --to or --offsets")
	}
	return openapi.ResetRequest{To: openapi.Origin(f.To), Offsets: openapi.Offsets(f.Offsets), DryRun: f.DryRun}, nil
}

type groupResetCmd struct {
	groupArgs
	resetFlags
}

func (c *groupResetCmd) Run(ctx context.Context) error {
	reset, err := c.resetRequest()
	if err != nil {
		return err
	}
	reply, err := c.client.ResetGroup(ctx, c.Topic, c.Group, reset)
	if err != nil {
		return err
	}
	// Resetting an unknown group creates it, so warn in case the name is a typo.
	if reply.Partitions[0].Before == nil {
		printToStderr("warning: topic %q had no group %q", c.Topic, c.Group)
	}
	return c.showOffsetReset(reply, c.DryRun)
}

func (r *clientFlags) showOffsetReset(reply openapi.ResetReply, dryRun bool) error {
	if dryRun {
		printToStderr(dryRunNote)
	}
	return r.printJSONOrTable(reply, func(t *table) {
		t.addRow("PARTITION", "BEFORE", "AFTER", "REPLAYED", "SKIPPED")
		for _, p := range reply.Partitions {
			t.addRow(p.Partition, orDash(p.Before), p.After, p.Replayed, p.Skipped)
		}
	})
}

type groupDeleteCmd struct{ groupArgs }

func (c *groupDeleteCmd) Run(ctx context.Context) error {
	if err := c.client.DeleteGroup(ctx, c.Topic, c.Group); err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]string{"deleted": c.Group}, func(t *table) { t.addRow("deleted group " + c.Group) })
}

// startingPointFlag is a flag value that selects a starting point in every partition:
// earliest, latest, or a time.
type startingPointFlag openapi.Origin

func startingPointAt(t time.Time) startingPointFlag {
	return startingPointFlag(timetext.FormatTime(t))
}

func (o *startingPointFlag) UnmarshalText(text []byte) error {
	if string(text) == openapi.Earliest || string(text) == openapi.Latest {
		*o = startingPointFlag(text)
		return nil
	}
	at, err := parseTimeOrDurationAgo(text, "earliest, latest, "+absoluteOrRelativeForms)
	*o = startingPointAt(at)
	return err
}

// partitionOffsetsFlag is a flag value that maps partitions to offsets, written as in
// "0:41,2:9".
type partitionOffsetsFlag openapi.Offsets

func (o *partitionOffsetsFlag) UnmarshalText(text []byte) error {
	if *o == nil {
		*o = partitionOffsetsFlag{}
	}
	for pair := range strings.SplitSeq(string(text), ",") {
		left, right, _ := strings.Cut(pair, ":")
		partition, partitionErr := strconv.Atoi(left)
		offset, offsetErr := strconv.ParseInt(right, 10, 64)
		if _, repeated := (*o)[partition]; repeated || partitionErr != nil || offsetErr != nil {
			return fmt.Errorf("%q does not list each partition once, as in 0:41,2:9", text)
		}
		(*o)[partition] = offset
	}
	return nil
}
