package main

import (
	"context"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/sim"
)

// faultyCluster is a cluster into which a run injects faults: a lab.Lab of real processes, or a
// sim.Cluster. Brokers are numbered from 1.
type faultyCluster interface {
	// URLs and Transport are how clients reach the brokers.
	URLs() []string
	Transport() *http.Transport
	// ListenForPush opens the one address to which the brokers may push.
	ListenForPush() (net.Listener, error)

	Inject(schedule.Fault) error
	Heal(schedule.Fault) error
	// PowerOff stops the brokers for good, and describes the processes that ended by themselves.
	PowerOff() (crashes []string, _ error)

	DataFolder(broker int) fs.FS
	// Overwrite and Verify need the broker to be stopped.
	Overwrite(broker int, name string, content []byte) error
	Verify(broker int) (damage string, _ error)
}

func (o *options) startCluster(ctx context.Context) (faultyCluster, error) {
	if o.Simulate {
		return sim.Start(o.Seed, o.brokers(), o.moveBytesPerSecond())
	}
	return lab.Start(ctx, o.Dir, o.Millrace, o.Etcd, o.moveBytesPerSecond())
}

// hangTimeout is the real time after which a simulation whose clock stands still is ended.
const hangTimeout = 15 * time.Second

// exitAfterRunningOnVirtualClock calls run in a synctest bubble, and ends the process with its
// result. It exits from inside the bubble, so the brokers need not be shut down.
func exitAfterRunningOnVirtualClock(run func() error) {
	var advanced atomic.Bool
	go func() {
		for range time.Tick(hangTimeout) {
			if !advanced.Swap(false) {
				panic("the virtual clock has stopped: a goroutine is spinning, or waits for a sync.Mutex that is held during I/O")
			}
		}
	}()
	inBubble := func(t *testing.T) {
		synctest.Test(t, func(*testing.T) {
			go func() {
				for range time.Tick(100 * time.Millisecond) {
					advanced.Store(true)
				}
			}()
			exit(run())
		})
	}
	// A bubble needs a *testing.T, which only package testing can make.
	testing.Main(func(string, string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "simulation", F: inBubble}}, nil, nil)
}

// saveClusterFiles copies the data folders into the run's folder, and the log of a simulation.
// Real processes have written their logs there already.
func (r *faultRun) saveClusterFiles() error {
	for broker := 1; broker <= r.brokers(); broker++ {
		if err := os.CopyFS(filepath.Join(r.Dir, brokerName(broker)), r.cluster.DataFolder(broker)); err != nil {
			return err
		}
	}
	if simulated, ok := r.cluster.(*sim.Cluster); ok {
		return os.WriteFile(filepath.Join(r.Dir, "brokers.log"), simulated.Log(), 0o600)
	}
	return nil
}
