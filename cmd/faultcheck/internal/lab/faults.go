package lab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// Inject begins a fault. If that damages a file, it says where.
func (l *Lab) Inject(f schedule.Fault) (where string, err error) {
	l.active = append(l.active, f)
	b := l.brokers[f.Broker-1]
	switch f.Kind {
	case schedule.Terminate:
		l.dismiss(b, syscall.SIGTERM)
	case schedule.Kill:
		l.kill(b)
	case schedule.EtcdQuorum:
		l.kill(l.etcd[f.Broker-1], l.etcd[f.Other-1])
	case schedule.PowerLoss:
		err = l.cutPower(b)
	case schedule.PowerLossAll:
		err = l.cutPower(l.brokers...)
	case schedule.FullDisk:
		err = b.disk.fill()
	case schedule.Wipe:
		l.kill(b)
		err = b.disk.wipe()
	case schedule.FlipBit:
		l.kill(b)
		where, err = b.disk.damage(f.Dice, flipBit)
	case schedule.CutFile:
		l.kill(b)
		where, err = b.disk.damage(f.Dice, cutShort)
	}
	return where, errors.Join(err, l.reconcile())
}

// Heal ends a fault. It does not wait for the cluster to recover.
func (l *Lab) Heal(f schedule.Fault) (err error) {
	l.active = slices.DeleteFunc(l.active, func(other schedule.Fault) bool { return other == f })
	if f.Kind == schedule.FullDisk {
		err = l.brokers[f.Broker-1].disk.free()
	}
	return errors.Join(err, l.reconcile())
}

// reconcile gives the network and the processes the state that the active
// faults leave them, so that faults can overlap in any way.
func (l *Lab) reconcile() error {
	err := setCuts(l.active)
	for i, n := range l.etcd {
		if !l.any(func(f schedule.Fault) bool {
			return f.Kind == schedule.EtcdQuorum && (f.Broker == i+1 || f.Other == i+1)
		}) {
			err = errors.Join(err, l.revive(n, syscall.SIGCONT))
		}
	}
	for i, n := range l.brokers {
		switch {
		case l.any(func(f schedule.Fault) bool {
			return f.Kind == schedule.PowerLossAll || f.Kind.Stops() && f.Broker == i+1
		}):
		case l.any(func(f schedule.Fault) bool { return f.Kind == schedule.Pause && f.Broker == i+1 }):
			err = errors.Join(err, l.revive(n, syscall.SIGSTOP))
		default:
			err = errors.Join(err, l.revive(n, syscall.SIGCONT))
		}
	}
	return err
}

func (l *Lab) any(is func(schedule.Fault) bool) bool { return slices.ContainsFunc(l.active, is) }

// revive starts a process unless it is running, and lets it run or not.
func (l *Lab) revive(n *node, stopOrContinue os.Signal) error {
	if !n.wanted || !n.Running() {
		l.kill(n) // it may still be handing over
		if err := n.Start(); err != nil {
			return err
		}
		n.wanted = true
	}
	_ = n.Signal(stopOrContinue) // if it has just ended, the next look finds that
	return nil
}

// dismiss tells a process to end, and notes if it has done so unasked.
func (l *Lab) dismiss(n *node, s os.Signal) {
	if n.Running() {
		_ = n.Signal(s) // fails only if the process has ended
	} else if n.wanted {
		l.crashes = append(l.crashes, fmt.Sprintf("%s ended by itself; its log then ended with\n%s", n.name, n.LogTail()))
	}
	n.wanted = false
}

// kill ends the processes at once, and waits until they are gone.
func (l *Lab) kill(nodes ...*node) {
	for _, n := range nodes {
		l.dismiss(n, syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.Kill()
	}
}

// cutPower stops the processes before their disks. The other way round, they
// could act on what a dying file system tells them, as no real machine does.
func (l *Lab) cutPower(brokers ...*node) (err error) {
	l.kill(brokers...)
	for _, b := range brokers {
		err = errors.Join(err, b.disk.cutPower())
	}
	return err
}
