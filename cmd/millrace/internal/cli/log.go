package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/daemon"
	"github.com/millrace-mq/millrace/store"
)

type logCmd struct {
	Dump   logDumpCmd   `cmd:"" help:"Print every intact batch and its records."`
	Verify logVerifyCmd `cmd:"" help:"Check every checksum; exit with 1 on damage."`
	Replay logReplayCmd `cmd:"" help:"Empty the journal that a crashed broker has left, so that an older release can open its data folder."`
}

type logPathArgs struct {
	Path string `arg:"" help:"A data folder (of serve or dev), a partition's folder, or one .log file."`
	JSON bool   `help:"Print JSON, for scripts."`
}

// logFinding is a store.Finding with the JSON field names and the text form that the
// log commands print.
type logFinding struct {
	File     string `json:"file"`
	Position int64  `json:"position"`
	Bytes    int64  `json:"bytes"`
	From     int64  `json:"from"`
	To       int64  `json:"to"`
	TornTail bool   `json:"torn_tail"`
	Cause    string `json:"cause"`
}

func (f logFinding) String() string {
	kind, lost := "damage", ""
	if f.TornTail {
		kind = "torn tail"
	}
	if f.To > f.From {
		lost = fmt.Sprintf(", offsets %d to %d", f.From, f.To-1)
	}
	return fmt.Sprintf("%s in %s at position %d, %d bytes%s: %s", kind, f.File, f.Position, f.Bytes, lost, f.Cause)
}

// inspectLogs calls store.Inspect on a.Path or, if the path holds the data of
// "millrace dev", on each broker's folder. It stops early when ctx ends.
func (a *logPathArgs) inspectLogs(ctx context.Context, visit func(file string, position int64, b store.Batch) error) ([]logFinding, error) {
	findings := []logFinding{}
	for _, path := range daemon.LogFolders(a.Path) {
		found, err := store.Inspect(path, func(file string, position int64, b store.Batch) error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return visit(file, position, b)
		})
		for _, f := range found {
			findings = append(findings, logFinding(f))
		}
		if err != nil {
			return findings, err
		}
	}
	return findings, nil
}

// damageError returns an error if any finding is damage. A torn tail is not an
// error, because it holds no acknowledged record.
func damageError(findings []logFinding) error {
	if slices.ContainsFunc(findings, func(f logFinding) bool { return !f.TornTail }) {
		return errors.New("the log is damaged")
	}
	return nil
}

type logVerifyCmd struct{ logPathArgs }

func (c *logVerifyCmd) Run(ctx context.Context) (err error) {
	var result struct {
		Batches  int          `json:"batches"`
		Records  int          `json:"records"`
		Findings []logFinding `json:"findings"`
	}
	result.Findings, err = c.inspectLogs(ctx, func(_ string, _ int64, b store.Batch) error {
		result.Batches++
		result.Records += b.Count()
		return nil
	})
	if err != nil {
		return err
	}
	if c.JSON {
		return cmp.Or(printJSON(os.Stdout, result), damageError(result.Findings))
	}
	var t table
	for _, f := range result.Findings {
		t.addRow(f)
	}
	t.addRow(fmt.Sprintf("intact batches: %d, records: %d", result.Batches, result.Records))
	return cmp.Or(t.print(), damageError(result.Findings))
}

type logDumpCmd struct{ logPathArgs }

func (c *logDumpCmd) Run(ctx context.Context) error {
	out, dump := bufio.NewWriter(os.Stdout), dumpBatchAsText
	if c.JSON {
		dump = dumpBatchAsJSON
	}
	findings, err := c.inspectLogs(ctx, func(file string, position int64, b store.Batch) error {
		return dump(out, file, position, b)
	})
	err = cmp.Or(err, out.Flush(), damageError(findings))
	for _, f := range findings {
		printToStderr("%v", f)
	}
	return err
}

func dumpBatchAsText(out io.Writer, file string, position int64, b store.Batch) error {
	var rewritten string
	if b.IsRewritten() {
		rewritten = fmt.Sprintf(", rewritten, records left: %d", b.Count())
	}
	_, err := fmt.Fprintf(out, "%s position %d: offsets %d to %d, %d bytes, leader epoch %d, appended %s%s\n",
		escapeControlCharacters(file), position, b.BaseOffset(), b.NextOffset()-1, len(b), b.LeaderEpoch(), formatEpochMillis(b.AppendTime()), rewritten)
	if err != nil {
		return err
	}
	if err := dumpMarkChanges(out, b); err != nil {
		return err
	}
	for r := range b.Records() {
		line := fmt.Sprintf("  %d %s", r.Offset, formatEpochMillis(r.Timestamp))
		if r.DeliverAt != 0 {
			line += " deliver at " + formatEpochMillis(r.DeliverAt)
		}
		if r.KeyKind != store.NoKey {
			line += fmt.Sprintf(" key %q", r.Key)
		}
		if len(r.Headers) > 0 {
			line += fmt.Sprintf(" headers %s", r.Headers)
		}
		switch {
		case r.Deleted:
			line += " deleted"
		case r.Binary:
			line += fmt.Sprintf(" bytes %x", r.Value)
		default:
			line += fmt.Sprintf(" value %s", r.Value)
		}
		if _, err := fmt.Fprintln(out, escapeControlCharacters(line)); err != nil {
			return err
		}
	}
	return nil
}

// dumpMarkChanges prints a line for each source whose mark the batch sets or removes.
func dumpMarkChanges(out io.Writer, b store.Batch) error {
	var lines []byte
	set, forgotten := b.MarkChanges()
	for _, m := range set {
		lines = fmt.Appendf(lines, "  source %q up to sequence %d\n", m.Source, m.Sequence)
	}
	for _, source := range forgotten {
		lines = fmt.Appendf(lines, "  source %q is forgotten\n", source)
	}
	_, err := out.Write(lines)
	return err
}

func formatEpochMillis(epochMillis int64) string {
	return time.UnixMilli(epochMillis).UTC().Format("2006-01-02T15:04:05.000Z")
}

// dumpedRecord is one line of "log dump --json": a record in the API's form, plus
// the file, byte position and leader epoch of its batch.
type dumpedRecord struct {
	File        string          `json:"file"`
	Position    int64           `json:"position"`
	LeaderEpoch int32           `json:"leader_epoch"`
	Offset      int64           `json:"offset"`
	Timestamp   int64           `json:"timestamp"`
	DeliverAt   int64           `json:"deliver_at,omitzero"`
	Key         *string         `json:"key"`
	KeyBase64   []byte          `json:"key_base64,omitzero"`
	Deleted     bool            `json:"deleted,omitzero"`
	Value       json.RawMessage `json:"value,omitempty"`
	ValueBase64 []byte          `json:"value_base64,omitzero"`
	Headers     json.RawMessage `json:"headers,omitempty"`
}

func dumpBatchAsJSON(out io.Writer, file string, position int64, b store.Batch) error {
	for r := range b.Records() {
		d := dumpedRecord{File: file, Position: position, LeaderEpoch: b.LeaderEpoch(), Offset: r.Offset, Timestamp: r.Timestamp, DeliverAt: r.DeliverAt, Deleted: r.Deleted, Headers: r.Headers}
		switch r.KeyKind {
		case store.TextKey:
			d.Key = new(string(r.Key))
		case store.BinaryKey:
			d.KeyBase64 = append([]byte{}, r.Key...)
		}
		if r.Binary {
			d.ValueBase64 = append([]byte{}, r.Value...)
		} else {
			d.Value = r.Value
		}
		if err := printJSON(out, d); err != nil {
			return err
		}
	}
	return nil
}
