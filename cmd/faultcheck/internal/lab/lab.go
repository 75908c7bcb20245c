// Package lab is three brokers and three etcd members that can be broken.
//
// It runs only in a process that Isolate has given namespaces of its own. Every
// link, rule, mount, loop device and child made here belongs to them, so the
// kernel removes it all when that process ends, however it ends, and runs in
// parallel cannot meet. One goroutine drives a Lab.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

const (
	brokerPort     = 8470
	etcdClientPort = 2379
	etcdPeerPort   = 2380
)

// Available returns why this machine cannot run a Lab, if it cannot.
func Available() error {
	if Isolate() == nil || os.Geteuid() != 0 {
		return errors.New("faultcheck needs Linux and root, for network namespaces and loop mounts")
	}
	for _, program := range []string{"ip", "nft", "nsenter", "unshare", "mount", "umount", "losetup", "mkfs.ext4"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("faultcheck needs iproute2, nftables, util-linux, mount and e2fsprogs: %w", err)
		}
	}
	probe := exec.Command("losetup", "--find")
	probe.SysProcAttr = Isolate()
	if output, err := probe.CombinedOutput(); err != nil {
		return fmt.Errorf("faultcheck needs namespaces and loop devices, which a container must be privileged for: %w %s", err, output)
	}
	return nil
}

// Lab is a running cluster.
type Lab struct {
	dir           string
	brokers, etcd []*node
	active        []schedule.Fault
	crashes       []string
}

// node is a process on a host of its own.
type node struct {
	*testbed.Process
	name string
	host host
	disk *disk // of a broker
	// wanted is whether the process has been started, and not told to end since.
	wanted bool
}

// Start returns once every broker is ready. The processes log to files in dir.
func Start(ctx context.Context, dir, millrace, etcd string, moveBytesPerSecond int) (*Lab, error) {
	if os.Getpid() != 1 {
		return nil, errors.New("a lab needs namespaces of its own")
	}
	// unshare finds itself in /proc by its id. In the inherited /proc that is
	// another process, whose network is the machine's.
	if err := run("", "mount", "-t", "proc", "proc", "/proc"); err != nil {
		return nil, err
	}
	l := &Lab{dir: dir}
	if err := errors.Join(mountMemory(l.scratch()), startRouter()); err != nil {
		return nil, err
	}
	for id := 1; id <= schedule.Members; id++ {
		if err := errors.Join(l.addEtcd(id, etcd), l.addBroker(id, millrace, moveBytesPerSecond)); err != nil {
			return nil, err
		}
	}
	if err := l.reconcile(); err != nil {
		return nil, err
	}
	for i, b := range l.brokers {
		probe := testbed.Broker{Process: b.Process, ID: i + 1, URL: l.URLs()[i]}
		if err := probe.AwaitReady(ctx, true); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// scratch holds, in memory, all that need not outlast the run.
func (l *Lab) scratch() string { return filepath.Join(l.dir, "scratch") }

func (l *Lab) addEtcd(id int, binary string) error {
	var members []string
	for other := 1; other <= schedule.Members; other++ {
		members = append(members, fmt.Sprintf("etcd%d=%s", other, etcdHost(other).url(etcdPeerPort)))
	}
	name, h := fmt.Sprint("etcd", id), etcdHost(id)
	n, err := l.newNode(name, h, binary, "--name", name, "--data-dir", filepath.Join(l.scratch(), name),
		"--listen-client-urls", h.url(etcdClientPort), "--advertise-client-urls", h.url(etcdClientPort),
		"--listen-peer-urls", h.url(etcdPeerPort), "--initial-advertise-peer-urls", h.url(etcdPeerPort),
		"--initial-cluster", strings.Join(members, ","), "--log-level", "warn")
	l.etcd = append(l.etcd, n)
	return err
}

func (l *Lab) addBroker(id int, binary string, moveBytesPerSecond int) error {
	var endpoints []string
	for member := 1; member <= schedule.Members; member++ {
		endpoints = append(endpoints, etcdHost(member).url(etcdClientPort))
	}
	name, h := fmt.Sprint("broker", id), brokerHost(id)
	d := &disk{mountPoint: filepath.Join(l.scratch(), name)}
	n, err := l.newNode(name, h, binary, "serve", "--id", strconv.Itoa(id), "--data", d.data(),
		"--listen", fmt.Sprintf("%s:%d", h, brokerPort), "--no-auth", "--etcd", strings.Join(endpoints, ","),
		"--lease-ttl", schedule.LeaseTTL.String(), "--max-replica-lag", schedule.MaxLag.String(), "--min-free-bytes", strconv.Itoa(reserveBytes),
		"--move-bytes-per-second", strconv.Itoa(moveBytesPerSecond))
	n.disk = d
	l.brokers = append(l.brokers, n)
	return errors.Join(err, d.format())
}

func (l *Lab) newNode(name string, h host, command ...string) (*node, error) {
	namespace := filepath.Join(l.scratch(), name+".net")
	process := testbed.NewProcess(filepath.Join(l.dir, name+".log"), "nsenter", append([]string{"--net=" + namespace}, command...)...)
	return &node{Process: process, name: name, host: h}, h.create(namespace)
}

// URLs has the broker with id n at index n-1. No fault cuts the way to them.
func (l *Lab) URLs() (urls []string) {
	for _, b := range l.brokers {
		urls = append(urls, b.host.url(brokerPort))
	}
	return urls
}

// DataDir returns a broker's data folder.
func (l *Lab) DataDir(broker int) string { return l.brokers[broker-1].disk.data() }

// Stop cuts the power of every broker, so that their folders hold just what was
// durable. It returns the processes that have ended unasked during the run.
func (l *Lab) Stop() (crashes []string, err error) {
	err = l.cutPower(l.brokers...)
	l.kill(l.etcd...)
	return l.crashes, err
}

// KeepData copies the data folders of a stopped Lab next to the logs.
func (l *Lab) KeepData() (err error) {
	for _, b := range l.brokers {
		err = errors.Join(err, os.CopyFS(filepath.Join(l.dir, b.name), os.DirFS(b.disk.data())))
	}
	return err
}

// run runs a program to its end, with input on its standard input.
func run(input string, command ...string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return nil
}
