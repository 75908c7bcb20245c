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
)

// Process is a program that can be started again after it has ended.
type Process struct {
	logPath, binary string
	args            []string
	run             *run // the latest; nil before the first
}

// run is one life of a Process.
type run struct {
	process *os.Process
	ended   chan struct{}
	err     error // of the exit; set before ended is closed
}

// NewProcess describes a process whose output is appended to a file.
func NewProcess(logPath, binary string, args ...string) *Process {
	return &Process{logPath: logPath, binary: binary, args: args}
}

// Start returns without waiting for the program to be ready. The program sees
// none of the caller's MILLRACE_ and ETCD_ variables.
func (p *Process) Start() error {
	if p.Running() {
		return fmt.Errorf("%s is running already", p.binary)
	}
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(p.binary, p.args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MILLRACE_") || strings.HasPrefix(variable, "ETCD_")
	})
	if err := cmd.Start(); err != nil {
		return errors.Join(err, log.Close())
	}
	r := &run{process: cmd.Process, ended: make(chan struct{})}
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

// Kill is kill -9. It returns once the process is gone.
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

// whileRunning returns a context that ends with the process's present run.
func (p *Process) whileRunning(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func(r *run) {
		select {
		case <-r.ended:
			cancel(errors.Join(errors.New("the process has ended"), r.err))
		case <-ctx.Done():
		}
	}(p.run)
	return ctx, func() { cancel(nil) }
}

// Log returns the output of all runs so far, or why it cannot be read.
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
