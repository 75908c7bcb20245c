package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/feed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// The table of dead records shows at most this many characters of a record's key, value and
// error.
const keyWidth, valueWidth, errorWidth = 24, 40, 80

type queueDeadCmd struct {
	queueArgs
	Limit positiveInt `default:"100" help:"Most records to list."`
}

func (c *queueDeadCmd) Run(ctx context.Context) error {
	dead := openapi.QueueRecordList{Records: []openapi.QueueRecord{}}
	for more := true; more; more = dead.Next != "" && len(dead.Records) < int(c.Limit) {
		page, err := c.client.QueueRecords(ctx, c.Topic, c.Queue, client.QueueRecordsQuery{Limit: int(c.Limit) - len(dead.Records), After: dead.Next})
		if err != nil {
			return err
		}
		dead.Records, dead.Errors, dead.Next = append(dead.Records, page.Records...), append(dead.Errors, page.Errors...), page.Next
	}
	for _, e := range dead.Errors {
		printToStderr("warning: records of partition %d are left out: %s", e.Partition, e.Message)
	}
	if dead.Next != "" {
		printToStderr("there are more dead records; raise --limit to list them")
	}
	return c.printJSONOrTable(dead, func(t *table) { t.addDeadRecords(dead.Records) })
}

// addDeadRecords adds a heading, and a row for each record. Long text is cut.
func (t *table) addDeadRecords(records []openapi.QueueRecord) {
	t.addRow("RECORD", "ATTEMPTS", "FAILED", "KEY", "VALUE", "ERROR")
	for _, r := range records {
		key, value := fmt.Sprint(orDash(r.Key)), string(r.Value)
		if r.KeyBase64 != nil {
			key = binaryCell(r.KeyBase64)
		}
		if r.Value == nil {
			value = binaryCell(r.ValueBase64)
		}
		t.addRow(fmt.Sprintf("%d:%d", r.Partition, r.Offset), r.Attempt, timeAgoCell(r.FailedAt),
			shortenMiddle(key, keyWidth), shortenMiddle(value, valueWidth), shortenMiddle(fmt.Sprint(orDash(r.Error)), errorWidth))
	}
}

func binaryCell(data []byte) string { return "(binary, " + bytesCell(len(data)) + ")" }

// shortenMiddle replaces the middle of a text that has more than width characters. It keeps both
// ends, because a Go error says most at its start and a command's output at its end.
func shortenMiddle(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	return string(runes[:width/2]) + "…" + string(runes[len(runes)-(width-1)/2:])
}

// deadRecordArgs are the arguments of the commands that change dead records.
type deadRecordArgs struct {
	queueArgs
	Records []string `arg:"" optional:"" name:"record" help:"Dead records as PARTITION:OFFSET, such as 0:41."`
	All     bool     `help:"Every dead record."`
}

// redriveOrDiscardAndPrint redrives or discards the selected dead records by calling
// redriveOrDiscard, and prints how many records were affected.
func (a *deadRecordArgs) redriveOrDiscardAndPrint(ctx context.Context, pastTenseVerb string, redriveOrDiscard func(context.Context, string, string, openapi.DeadSelection) (int, error)) error {
	if a.All == (len(a.Records) > 0) {
		return errors.New("give either records, such as 0:41, or --all")
	}
	selection := openapi.DeadSelection{All: a.All}
	for _, text := range a.Records {
		left, right, _ := strings.Cut(text, ":")
		partition, partitionErr := strconv.Atoi(left)
		offset, offsetErr := strconv.ParseInt(right, 10, 64)
		if partitionErr != nil || offsetErr != nil {
			return fmt.Errorf("%q is not a partition and an offset, such as 0:41", text)
		}
		selection.Records = append(selection.Records, openapi.RecordPosition{Partition: partition, Offset: offset})
	}
	changed, err := redriveOrDiscard(ctx, a.Topic, a.Queue, selection)
	if err != nil {
		return err
	}
	if changed < len(a.Records) {
		printToStderr("warning: left out %s that the queue does not hold as dead", feed.FormatRecordCount(len(a.Records)-changed))
	}
	return a.printJSONOrTable(openapi.CountReply{Count: changed}, func(t *table) { t.addRow(feed.FormatRecordCount(changed) + " " + pastTenseVerb) })
}

type queueRedriveCmd struct{ deadRecordArgs }

func (c *queueRedriveCmd) Run(ctx context.Context) error {
	return c.redriveOrDiscardAndPrint(ctx, "redriven", c.client.Redrive)
}

type queueDiscardCmd struct{ deadRecordArgs }

func (c *queueDiscardCmd) Run(ctx context.Context) error {
	return c.redriveOrDiscardAndPrint(ctx, "discarded", c.client.Discard)
}
