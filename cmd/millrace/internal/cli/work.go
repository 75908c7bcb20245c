package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	// maxErrorBytes is how much of a failed attempt's error a queue keeps.
	maxErrorBytes = 1024
	// killDelay is the time between SIGTERM and SIGKILL for a command that must stop. It also
	// limits the wait for a finished command's child processes to close standard error.
	killDelay = 2 * time.Second
)

var (
	errSecondSignal = errors.New("stopped by a second signal")
	errCannotRun    = errors.New("cannot run the command")
)

type workCmd struct {
	queueArgs
	Command     []string         `arg:"" help:"After --: the program to run for each record, and its arguments. No shell is used."`
	Concurrency positiveInt      `default:"1" help:"How many commands run at once."`
	Create      bool             `help:"Create the queue, with the default settings, if it does not exist."`
	Lease       positiveDuration `placeholder:"DURATION" help:"How soon a killed worker's records are delivered again. Default: the queue's lease."`
	Raw         bool             `help:"Give the command strings without quotes."`
}

func (c *workCmd) Run(signalled context.Context, beforeExit *forcedExitHook) error {
	if _, err := exec.LookPath(c.Command[0]); err != nil {
		return fmt.Errorf("%w: %w", errCannotRun, err)
	}
	// Cancelling ctx stops the worker from receiving more records. Cancelling the second context,
	// running, also stops the commands that are in progress.
	ctx, stopTaking := context.WithCancelCause(signalled)
	defer stopTaking(nil)
	running, stopCommands := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopCommands(nil)
	context.AfterFunc(signalled, func() {
		printToStderr("taking no more records; a second signal stops the commands that are still running")
	})
	beforeExit.setCleanup(func() {
		stopCommands(errSecondSignal)
		time.Sleep(2 * killDelay) // Run usually returns earlier, which also ends the process.
	})

	options := client.WorkOptions{
		Concurrency: int(c.Concurrency), Lease: time.Duration(c.Lease), Create: c.Create,
		OnError: func(err error) { printToStderr("warning: %v", err) },
	}
	err := c.client.Work(ctx, c.Topic, c.Queue, options, func(leased context.Context, record openapi.LeasedRecord) error {
		ctx, cancel := context.WithCancelCause(running)
		defer cancel(nil)
		defer context.AfterFunc(leased, func() { cancel(context.Cause(leased)) })()
		err := c.runCommand(ctx, record)
		if errors.Is(err, errCannotRun) { // The command would fail for every record, until all were dead.
			stopTaking(err)
		}
		return err
	})
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errCannotRun):
		return cause
	case apierr.Is(err, apierr.QueueNotFound) && !c.Create:
		return fmt.Errorf("%w; --create creates a missing queue", err)
	case apierr.Is(err, apierr.Conflict) && c.queuePushes(ctx):
		return fmt.Errorf("queue %q pushes its records to a URL, so workers cannot receive them; millrace queue alter --no-push turns that off", c.Queue)
	}
	return cmp.Or(context.Cause(running), err)
}

func (c *workCmd) queuePushes(ctx context.Context) bool {
	q, err := c.client.Queue(ctx, c.Topic, c.Queue)
	return err == nil && q.Push != nil
}

// runCommand runs the command for one record, and returns the attempt's error. If ctx ends, the
// command and its child processes are stopped.
func (c *workCmd) runCommand(ctx context.Context, record openapi.LeasedRecord) error {
	var stderr stderrTee
	cmd := exec.CommandContext(ctx, c.Command[0], c.Command[1:]...)
	cmd.Env = commandEnvironment(c.Topic, c.Queue, record)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(c.stdinFor(record.Record)), os.Stdout, &stderr
	// In a session of its own, the command does not get the terminal's Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = killDelay

	err := cmd.Run()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		if cmd.Process != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // fails if every process has ended
		}
		return client.RetryAfter(context.Cause(ctx), 0)
	case errors.Is(err, exec.ErrWaitDelay): // The command succeeded, but left a child process running.
		return nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w: %w; if it is a script, check its #! line", errCannotRun, err)
	}
	printToStderr("partition %d, offset %d: attempt %d failed: %v", record.Partition, record.Offset, record.Attempt, err)
	return errors.New(cmp.Or(stderr.tailText(), err.Error()))
}

// stdinFor returns a command's standard input: the bytes of a binary value, or the line that the
// consume command prints for a JSON value.
func (c *workCmd) stdinFor(record openapi.Record) []byte {
	if record.Value == nil {
		return record.ValueBase64
	}
	return append(valueText(record.Value, c.Raw), '\n')
}

// stderrTee copies what is written to it to standard error, and keeps the last bytes for the
// error message of a failed attempt.
type stderrTee struct{ end []byte }

func (t *stderrTee) Write(data []byte) (int, error) {
	_, _ = os.Stderr.Write(data) // a full disk under the worker's log must not fail the command
	t.end = append(t.end, data...)
	t.end = t.end[max(0, len(t.end)-2*maxErrorBytes):] // twice the limit, because tailText trims some
	return len(data), nil
}

// tailText returns the end of the command's standard error as valid UTF-8. It is at most
// maxErrorBytes long, so the queue stores all of it.
func (t *stderrTee) tailText() string {
	text := strings.TrimSpace(strings.ToValidUTF8(string(t.end), "\uFFFD"))
	start := max(0, len(text)-maxErrorBytes)
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return text[start:]
}
