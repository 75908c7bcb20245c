// Package lab runs three brokers and three etcd members, and injects faults into
// their processes, network and disks. The members are separate processes, or embedded in the brokers.
//
// A Lab runs only in a process that was started with the attributes from
// NewNamespaceAttrs. Every network link, firewall rule, mount, loop device and child
// process that it creates belongs to that process's namespaces. The kernel therefore
// removes them all when the process exits for any reason, and parallel runs cannot affect
// each other. A Lab is not safe for concurrent use.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// Members is the number of brokers, and also the number of etcd members. Both are
// numbered from 1.
const Members = 3

const (
	brokerPort     = 8470
	clusterPort    = 8471
	etcdClientPort = 2379
	etcdPeerPort   = 2380
	pushPort       = 9000
)

// CheckPrerequisites returns nil if this machine can run a Lab, and otherwise an error that
// says what is missing.
func CheckPrerequisites() error {
	if NewNamespaceAttrs() == nil || os.Geteuid() != 0 {
		return errors.New("faultcheck needs Linux and root, for network namespaces and loop mounts")
	}
	for _, program := range []string{"ip", "nft", "nsenter", "unshare", "mount", "umount", "losetup", "mkfs.ext4"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("faultcheck needs iproute2, nftables, util-linux, mount and e2fsprogs: %w", err)
		}
	}
	probe := exec.Command("losetup", "--find")
	probe.SysProcAttr = NewNamespaceAttrs()
	if output, err := probe.CombinedOutput(); err != nil {
		return fmt.Errorf("faultcheck needs namespaces and loop devices, which a container must be privileged for: %w %s", err, output)
	}
	return nil
}

// Lab is a running cluster.
type Lab struct {
	dir, millrace string
	// embedded is true if the brokers run the etcd members. The list etcd is then empty.
	embedded      bool
	brokers, etcd []*node
	active        []schedule.Fault
	crashes       []string
}

// node is a broker or etcd process that runs in its own network namespace.
type node struct {
	*testbed.Process
	name string
	host networkHost
	disk *disk // nil for an etcd member
	// shouldRun is true if the process has been started and has not been told to
	// exit since.
	shouldRun bool
	// sawFullDisk is true if the disk has been full at some time since the process was started.
	sawFullDisk bool
}

// Start starts the cluster and waits until every broker is ready. The processes
// log to files in dir. If etcdBinary is empty, the brokers run embedded members.
func Start(ctx context.Context, dir, millraceBinary, etcdBinary string, moveBytesPerSecond int) (*Lab, error) {
	if os.Getpid() != 1 {
		return nil, errors.New("a lab needs namespaces of its own")
	}
	// Mount a /proc for this PID namespace. The unshare program looks up its own PID
	// in /proc, and in the inherited /proc that PID belongs to an unrelated process
	// in the machine's real network namespace.
	if err := runCommand("", "mount", "-t", "proc", "proc", "/proc"); err != nil {
		return nil, err
	}
	l := &Lab{dir: dir, millrace: millraceBinary, embedded: etcdBinary == ""}
	if err := errors.Join(mountTmpfs(l.scratchDir()), enableIPForwarding()); err != nil {
		return nil, err
	}
	for id := 1; id <= Members; id++ {
		if err := l.addBroker(id, millraceBinary, moveBytesPerSecond); err != nil {
			return nil, err
		}
	}
	if err := l.prepareEtcd(etcdBinary); err != nil {
		return nil, err
	}
	if err := l.reconcileNetworkAndProcesses(); err != nil {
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

// scratchDir returns the path of a tmpfs folder for the files that are not needed
// after the run.
func (l *Lab) scratchDir() string { return filepath.Join(l.dir, "scratch") }

func (l *Lab) addBroker(id int, binary string, moveBytesPerSecond int) error {
	name, h := fmt.Sprint("broker", id), brokerHost(id)
	d := &disk{mountPoint: filepath.Join(l.scratchDir(), name), size: diskSize}
	if l.embedded {
		d.size = diskSizeWithEtcd
	}
	command := []string{binary, "serve", "--id", strconv.Itoa(id), "--data", d.dataDir(),
		"--listen", fmt.Sprintf("%s:%d", h, brokerPort), "--no-auth",
		"--lease-ttl", schedule.LeaseTTL.String(), "--max-replica-lag", schedule.MaxLag.String(), "--min-free-bytes", strconv.Itoa(reserveBytes),
		"--move-bytes-per-second", strconv.Itoa(moveBytesPerSecond), "--push-allow", pushAddress()}
	n, err := l.createNodeWithNamespace(name, h, append(command, l.etcdFlags(h)...)...)
	n.disk = d
	l.brokers = append(l.brokers, n)
	return errors.Join(err, d.formatAndMount())
}

func (l *Lab) createNodeWithNamespace(name string, h networkHost, command ...string) (*node, error) {
	namespace := filepath.Join(l.scratchDir(), name+".net")
	process := testbed.NewProcess(filepath.Join(l.dir, name+".log"), "nsenter", append([]string{"--net=" + namespace}, command...)...)
	return &node{Process: process, name: name, host: h}, h.createLinkedNamespace(namespace)
}

// URLs returns the brokers' URLs, with broker n at index n-1. Network faults never
// block the traffic between clients and brokers.
func (l *Lab) URLs() (urls []string) {
	for _, b := range l.brokers {
		urls = append(urls, b.host.url(brokerPort))
	}
	return urls
}

// Transport returns the way in which clients reach the brokers.
func (*Lab) Transport() *http.Transport { return new(http.Transport) }

// pushAddress is an address of the lab's own namespace, which every broker reaches.
func pushAddress() string { return fmt.Sprintf("%s:%d", brokerHost(1).gateway(), pushPort) }

// ListenForPush opens the one address to which the brokers may push.
func (*Lab) ListenForPush() (net.Listener, error) { return net.Listen("tcp", pushAddress()) }

// DataFolder returns the files in a broker's data folder.
func (l *Lab) DataFolder(broker int) fs.FS { return os.DirFS(l.brokers[broker-1].disk.dataDir()) }

// Overwrite durably replaces a file in the data folder of a stopped broker.
func (l *Lab) Overwrite(broker int, name string, content []byte) error {
	f, err := os.Create(filepath.Join(l.brokers[broker-1].disk.dataDir(), name))
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Sync(), f.Close())
}

// Verify runs "millrace log verify" on the data folder of a stopped broker, and returns its output
// if it fails.
func (l *Lab) Verify(broker int) (damage string, _ error) {
	output, err := exec.Command(l.millrace, "log", "verify", l.brokers[broker-1].disk.dataDir()).CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		return string(output), nil
	}
	return "", err
}

// PowerOff simulates a power loss on every broker, so that the data folders hold only
// what was synced, and kills etcd. It returns a description of each process that
// crashed during the run.
func (l *Lab) PowerOff() (crashes []string, err error) {
	err = l.killAndCutPower(l.brokers...)
	l.kill(l.etcd...)
	return l.crashes, err
}

// runCommand runs a command with stdin as its standard input, and waits for it to exit.
func runCommand(stdin string, command ...string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return nil
}
