// Package proc runs servers on the loopback interface, and reads their resource use from
// Linux's /proc. A server is killed when its context ends or the benchmark exits.
package proc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const startTimeout = 2 * time.Minute

// Process is a server that has been started.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs a command, with its output in the file at logPath.
func Start(ctx context.Context, logPath string, command ...string) (*Process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close() //nolint:errcheck // only the child process writes to the log, through its own descriptor
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	// Pass no environment, so that no MILLRACE_, ETCD_ or GO variable changes a default.
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome stays in cmd.ProcessState
		close(p.exited)
	}()
	return p, nil
}

// PollUntilOK calls check until it returns nil. It fails if the process exits or startTimeout passes.
func (p *Process) PollUntilOK(check func() error) error {
	deadline := time.After(startTimeout)
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.errorWithLogTail(p.cmd.ProcessState.String())
		case <-deadline:
			return p.errorWithLogTail("not ready: " + err.Error())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Stop sends SIGTERM, and waits for the process to exit successfully.
func (p *Process) Stop() error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return p.errorWithLogTail(err.Error())
	}
	if <-p.exited; !p.cmd.ProcessState.Success() {
		return p.errorWithLogTail(p.cmd.ProcessState.String())
	}
	return nil
}

// Kill sends SIGKILL, and waits for the process to exit.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if the process has already exited
	<-p.exited
}

func (p *Process) errorWithLogTail(cause string) error {
	const tailBytes = 2000
	log, err := os.ReadFile(p.logPath)
	return errors.Join(fmt.Errorf("%s: %s\n%s", p.cmd.Path, cause, log[max(0, len(log)-tailBytes):]), err)
}

// FreeAddrs returns n different loopback addresses that nothing listens on.
func FreeAddrs(n int) ([]string, error) {
	addrs := make([]string, n)
	for i := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() //nolint:errcheck // the listener only reserves the port
		addrs[i] = listener.Addr().String()
	}
	return addrs, nil
}
