package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/millrace-mq/millrace/internal/testhost"
)

// Process is a program that can be started again after it has ended.
type Process struct {
	logPath, binary string
	args            []string
	extraArgs       []string   // these follow args, and may change between executions
	run             *execution // the most recent execution; nil before the first Start
}

// execution is one execution of a Process, from Start until the program exits.
type execution struct {
	process *os.Process
	ended   chan struct{}
	err     error // the result of cmd.Wait; set before ended is closed
}

// NewProcess returns a Process that has not been started. Its standard output and
// standard error will be appended to the file at logPath.
func NewProcess(logPath, binary string, args ...string) *Process {
	return &Process{logPath: logPath, binary: binary, args: args}
}

// SetBinary changes the program that the next Start runs.
func (p *Process) SetBinary(path string) { p.binary = path }

// Start starts the program, and does not wait for it to be ready. The program
// inherits the caller's environment, except for variables that begin with
// MILLRACE_ or ETCD_.
func (p *Process) Start() error {
	if p.Running() {
		return fmt.Errorf("%s is running already", p.binary)
	}
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(p.binary, slices.Concat(p.args, p.extraArgs)...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, testhost.DieWithParentAttrs()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MILLRACE_") || strings.HasPrefix(variable, "ETCD_")
	})
	if err := cmd.Start(); err != nil {
		return errors.Join(err, log.Close())
	}
	r := &execution{process: cmd.Process, ended: make(chan struct{})}
	go func() {
		r.err = cmd.Wait()
		close(r.ended)
	}()
	p.run = r
	return log.Close()
}

// Running reports whether the process has started and not yet ended.
func (p *Process) Running() bool {
	if p.run == nil {
		return false
	}
	select {
	case <-p.run.ended:
		return false
	default:
		return true
	}
}

// Kill sends SIGKILL and waits until the process has exited. It does nothing if
// the process is not running.
func (p *Process) Kill() {
	if p.run != nil {
		_ = p.run.process.Kill() // fails only if the process has ended
		<-p.run.ended
	}
}

// Signal sends a signal to a process that has been started.
func (p *Process) Signal(s os.Signal) error { return p.run.process.Signal(s) }

// Wait returns once the process has ended, with an error unless its status
// was 0.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.run.ended:
		return p.run.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Stop sends SIGTERM, and waits as Wait does.
func (p *Process) Stop(ctx context.Context) error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.Wait(ctx)
}

// contextUntilExit returns a child of ctx that is cancelled when the currently running
// process exits, and a function that releases that context.
func (p *Process) contextUntilExit(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func(r *execution) {
		select {
		case <-r.ended:
			cancel(errors.Join(errors.New("the process has ended"), r.err))
		case <-ctx.Done():
		}
	}(p.run)
	return ctx, func() { cancel(nil) }
}

// Log returns the output of all executions so far. If the log file cannot be read,
// Log returns the text of the error instead.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// LogTail returns the end of Log, for reports of failures.
func (p *Process) LogTail() string {
	lines := strings.SplitAfter(p.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-60):], "")
}
