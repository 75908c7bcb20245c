package lab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// exitOnFullDiskDelay is the time that a broker gets to finish exiting after its embedded etcd has
// failed to write. One that exited later would not be restarted until the next fault.
const exitOnFullDiskDelay = 500 * time.Millisecond

// Inject starts a fault. For a fault that damages a file, it only kills the broker.
func (l *Lab) Inject(f schedule.Fault) (err error) {
	l.active = append(l.active, f)
	b := l.brokers[f.Broker-1]
	switch f.Kind {
	case schedule.Terminate:
		l.signalExitOrRecordCrash(b, syscall.SIGTERM)
	case schedule.Kill, schedule.FlipBit, schedule.CutFile:
		l.kill(b)
	case schedule.EtcdQuorum:
		l.kill(l.etcdProcess(f.Broker), l.etcdProcess(f.Other))
	case schedule.PowerLoss:
		err = l.killAndCutPower(b)
	case schedule.PowerLossAll:
		err = l.killAndCutPower(l.brokers...)
	case schedule.FullDisk:
		b.sawFullDisk = true
		err = b.disk.fill()
	case schedule.Wipe:
		l.kill(b)
		err = b.disk.wipe()
	}
	return errors.Join(err, l.reconcileNetworkAndProcesses())
}

// Heal ends a fault. It does not wait for the cluster to recover.
func (l *Lab) Heal(f schedule.Fault) (err error) {
	l.active = slices.DeleteFunc(l.active, func(other schedule.Fault) bool { return other == f })
	if f.Kind == schedule.FullDisk {
		err = l.brokers[f.Broker-1].disk.removeFiller()
		if l.embedded {
			time.Sleep(exitOnFullDiskDelay)
		}
	}
	return errors.Join(err, l.reconcileNetworkAndProcesses())
}

// reconcileNetworkAndProcesses makes the network rules and the processes match the list of active
// faults: it restarts, pauses or resumes processes as needed. Deriving the state
// from the whole list lets faults overlap in any order.
func (l *Lab) reconcileNetworkAndProcesses() error {
	err := replaceDropRules(l.active)
	for i, n := range l.etcd {
		if !l.etcdMemberIsDown(i + 1) {
			err = errors.Join(err, l.ensureStartedAndSignal(n, syscall.SIGCONT))
		}
	}
	for i, n := range l.brokers {
		switch {
		case l.anyActiveFault(func(f schedule.Fault) bool { return f.Stops(i + 1) }):
		case l.embedded && l.etcdMemberIsDown(i+1):
		case l.anyActiveFault(func(f schedule.Fault) bool { return f.Pauses(i + 1) }):
			err = errors.Join(err, l.ensureStartedAndSignal(n, syscall.SIGSTOP))
		default:
			err = errors.Join(err, l.ensureStartedAndSignal(n, syscall.SIGCONT))
		}
	}
	return err
}

func (l *Lab) etcdMemberIsDown(id int) bool {
	return l.anyActiveFault(func(f schedule.Fault) bool { return f.Kind == schedule.EtcdQuorum && (f.Broker == id || f.Other == id) })
}

func (l *Lab) anyActiveFault(is func(schedule.Fault) bool) bool {
	return slices.ContainsFunc(l.active, is)
}

// ensureStartedAndSignal starts the node's process if it has exited or was told to exit. It
// then sends stopOrContinue, which is SIGSTOP or SIGCONT.
func (l *Lab) ensureStartedAndSignal(n *node, stopOrContinue os.Signal) error {
	if !n.shouldRun || !n.Running() {
		l.kill(n) // after SIGTERM, the old process may still be shutting down
		if err := n.Start(); err != nil {
			return err
		}
		n.shouldRun = true
		n.sawFullDisk = l.anyActiveFault(func(f schedule.Fault) bool { return f.Kind == schedule.FullDisk && l.brokers[f.Broker-1] == n })
	}
	_ = n.Signal(stopOrContinue) // if the process has just exited, a later call records the crash
	return nil
}

// signalExitOrRecordCrash sends a signal that ends the node's process. If the process should
// have been running but has already exited, signalExitOrRecordCrash records a crash.
func (l *Lab) signalExitOrRecordCrash(n *node, s os.Signal) {
	if n.Running() {
		_ = n.Signal(s) // fails only if the process has ended
	} else if n.shouldRun && !l.exitedOnFullDisk(n) {
		l.crashes = append(l.crashes, fmt.Sprintf("%s ended by itself; its log then ended with\n%s", n.name, n.LogTail()))
	}
	n.shouldRun = false
}

// exitedOnFullDisk reports whether a broker's exit is the documented one: an embedded etcd ends the
// process when it cannot write.
func (l *Lab) exitedOnFullDisk(n *node) bool {
	return l.embedded && n.sawFullDisk && strings.Contains(n.LogTail(), syscall.ENOSPC.Error())
}

// kill ends the processes at once, and waits until they are gone.
func (l *Lab) kill(nodes ...*node) {
	for _, n := range nodes {
		l.signalExitOrRecordCrash(n, syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.Kill()
	}
}

// killAndCutPower simulates a power loss on the brokers. It kills the processes before it
// shuts down their file systems. In the other order, a broker could react to I/O
// errors, which cannot happen in a real power loss.
func (l *Lab) killAndCutPower(brokers ...*node) (err error) {
	l.kill(brokers...)
	for _, b := range brokers {
		err = errors.Join(err, b.disk.dropUnsyncedAndRemount())
	}
	return err
}
