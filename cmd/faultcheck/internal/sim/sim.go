// Package sim runs the production code of several brokers in one process, and injects faults into
// what surrounds them. Only that is simulated: the network (package simnet), the disks (package
// memfs), the wall clocks, and etcd (package simetcd).
//
// A Cluster must be used inside a testing/synctest bubble, whose virtual clock advances whenever
// all goroutines wait. Its methods must be called from one goroutine. It is never closed, because
// a process runs one Cluster and then exits.
package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/simetcd"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/simnet"
	"github.com/millrace-mq/millrace/store"
)

const (
	// The clients' host is named like an address, because a broker checks the address that it pushes to.
	// The address is from a range for documentation, and exists only in the simulated network.
	etcdHost, clientsHost          = "etcd", "192.0.2.1"
	etcdPort, brokerPort, pushPort = 2379, 8470, 9000
	dataDir                        = "/data"
)

// Cluster is a set of simulated brokers, with their network and their etcd.
type Cluster struct {
	network *simnet.Network
	etcd    *simetcd.Server
	brokers []*broker
	log     *sharedLog
	// active maps each fault that has not been healed to the function that undoes it.
	active map[schedule.Fault]func()
}

// Start starts the brokers, and does not wait until they are ready. The seed decides the
// latencies of the network and the disks.
func Start(seed uint64, brokers, moveBytesPerSecond int) (*Cluster, error) {
	c := &Cluster{network: simnet.New(seed), etcd: simetcd.New(seed), log: newSharedLog(), active: map[schedule.Fault]func(){}}
	listener, err := c.network.Host(etcdHost).Listen(etcdPort)
	if err != nil {
		return nil, err
	}
	c.etcd.Serve(listener)
	var pushRule cluster.PushRule
	if err := pushRule.UnmarshalText([]byte(clientsHost)); err != nil {
		return nil, err
	}
	for id := 1; id <= brokers; id++ {
		c.brokers = append(c.brokers, &broker{
			id: id, network: c.network, log: c.log, moveBytesPerSecond: int64(moveBytesPerSecond), pushRule: pushRule,
			disk: newDisk(rand.New(rand.NewPCG(seed, uint64(id)))),
		})
	}
	c.reconcileProcesses()
	return c, nil
}

// URLs returns the brokers' URLs, with broker n at index n-1.
func (c *Cluster) URLs() (urls []string) {
	for _, b := range c.brokers {
		urls = append(urls, b.url())
	}
	return urls
}

// Transport returns the way in which clients reach the brokers.
func (c *Cluster) Transport() *http.Transport {
	return &http.Transport{DialContext: c.network.Host(clientsHost).Dial, DisableCompression: true}
}

// ListenForPush opens the one address to which the brokers may push.
func (c *Cluster) ListenForPush() (net.Listener, error) {
	return c.network.Host(clientsHost).Listen(pushPort)
}

// DataFolder returns a copy of the files in a broker's data folder.
func (c *Cluster) DataFolder(broker int) fs.FS {
	return c.brokers[broker-1].disk.files.Snapshot(dataDir)
}

// Overwrite durably replaces a file in the data folder of a stopped broker.
func (c *Cluster) Overwrite(broker int, name string, content []byte) error {
	return c.brokers[broker-1].disk.files.Overwrite(dataDir+"/"+name, content)
}

// Verify checks the data folder of a stopped broker as "millrace log verify" does, and describes
// the damage that it finds.
func (c *Cluster) Verify(broker int) (damage string, _ error) {
	findings, err := store.InspectFS(c.brokers[broker-1].disk.files, dataDir, nil)
	if errors.Is(err, os.ErrNotExist) { // The run ended before the broker had made its folder.
		return "", nil
	}
	var lines []string
	for _, f := range findings {
		if !f.TornTail {
			lines = append(lines, fmt.Sprintf("%s, byte %d: %s", f.File, f.Position, f.Cause))
		}
	}
	return strings.Join(lines, "; "), err
}

// PowerOff cuts the power of every broker, so that the data folders hold only what was synced. It
// returns a description of each process that ended without being told to.
func (c *Cluster) PowerOff() (crashes []string, _ error) {
	for _, b := range c.brokers {
		b.cutPower(0)
	}
	return c.log.crashes(), nil
}

// Log returns the lines that the brokers have logged, in order.
func (c *Cluster) Log() []byte { return c.log.contents() }
