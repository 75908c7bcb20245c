package sim

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/store/memfs"
)

// Inject starts a fault. For a fault that damages a file, it only kills the broker.
func (c *Cluster) Inject(f schedule.Fault) error {
	c.log.note("inject", f)
	b, dice := c.brokers[f.Broker-1], rand.New(rand.NewPCG(f.Dice, 0))
	c.stopProcesses(f, b, dice)
	heals := append(c.breakNetwork(f, b, dice), breakMachine(f, b, dice), c.breakEtcd(f, dice))
	c.active[f] = func() {
		for _, heal := range heals {
			if heal != nil {
				heal()
			}
		}
	}
	c.reconcileProcesses()
	return nil
}

// Heal ends a fault. It does not wait for the cluster to recover.
func (c *Cluster) Heal(f schedule.Fault) error {
	c.log.note("heal", f)
	c.active[f]()
	delete(c.active, f)
	c.reconcileProcesses()
	return nil
}

// reconcileProcesses starts, pauses and resumes processes to match the active faults. Deriving
// their state from all of the faults lets faults overlap in any order.
func (c *Cluster) reconcileProcesses() {
	for _, b := range c.brokers {
		stopped, paused := false, false
		for f := range c.active {
			stopped, paused = stopped || f.Stops(b.id), paused || f.Pauses(b.id)
		}
		if !stopped {
			b.ensureStarted()
			b.setPaused(paused)
		}
	}
}

// stopProcesses ends the processes that the fault stops, if any.
func (c *Cluster) stopProcesses(f schedule.Fault, b *broker, dice *rand.Rand) {
	if !f.Kind.StopsBroker() {
		return
	}
	b.disk.awaitSync(dice.IntN(6))
	switch f.Kind {
	case schedule.Terminate:
		if b.process != nil {
			b.process.terminate()
		}
	case schedule.PowerLoss:
		b.cutPower(dice.Uint64N(4) * dice.Uint64())
	case schedule.PowerLossAll:
		for _, each := range c.brokers {
			each.cutPower(dice.Uint64N(4) * dice.Uint64())
		}
	case schedule.Wipe:
		b.kill()
		b.disk.files = memfs.New()
	default:
		b.kill()
	}
}

// breakNetwork starts a fault of the network, and returns the functions that end it.
func (c *Cluster) breakNetwork(f schedule.Fault, b *broker, dice *rand.Rand) (heals []func()) {
	self, other := b.hostName(), c.brokers[f.Other-1].hostName()
	var peers []string
	for _, peer := range c.brokers {
		if peer != b {
			peers = append(peers, peer.hostName())
		}
	}
	cutOff := func(hosts ...string) {
		for _, host := range hosts {
			heals = append(heals, c.network.Cut(self, host), c.network.Cut(host, self))
		}
	}
	for _, from := range c.brokers {
		for _, to := range c.brokers {
			if f.Refuses(from.id, to.id) {
				heals = append(heals, c.network.Refuse(from.hostName(), to.hostName()))
			}
		}
	}
	switch f.Kind {
	case schedule.CutPair:
		cutOff(other)
	case schedule.CutOneWay:
		heals = append(heals, c.network.Cut(self, other))
	case schedule.CutCalls:
		heals = append(heals, c.network.CutCalls(self, other))
	case schedule.CutPeers:
		cutOff(peers...)
	case schedule.CutEtcd, schedule.RefuseIsolate:
		cutOff(etcdHost)
	case schedule.Isolate:
		cutOff(append(peers, etcdHost)...)
	case schedule.SlowNetwork:
		for _, host := range append(peers, etcdHost, clientsHost) {
			heals = append(heals, c.network.Delay(self, host, randomDelay(dice)), c.network.Delay(host, self, randomDelay(dice)))
		}
	case schedule.LostReplies:
		ctx, stop := context.WithCancel(context.Background())
		go c.keepLosingReplies(ctx, self, append(peers, etcdHost, clientsHost), dice)
		heals = append(heals, stop)
	}
	return heals
}

// keepLosingReplies holds back what a broker sends to one host after another, and then resets
// their connections. The broker has acted on the calls that it got meanwhile, but their callers
// never learn that.
func (c *Cluster) keepLosingReplies(ctx context.Context, self string, hosts []string, dice *rand.Rand) {
	for ctx.Err() == nil {
		host := hosts[dice.IntN(len(hosts))]
		heal := c.network.Cut(self, host)
		select {
		case <-time.After(time.Duration(dice.Int64N(int64(300 * time.Millisecond)))):
		case <-ctx.Done():
		}
		c.network.Reset(self, host)
		heal()
	}
}

// breakMachine starts a fault of a broker's disk or clock, and returns the function that ends it.
// It returns nil for any other fault.
func breakMachine(f schedule.Fault, b *broker, dice *rand.Rand) (heal func()) {
	switch f.Kind {
	case schedule.FullDisk:
		return b.disk.fill(dice.Int64N(2) * dice.Int64N(1000))
	case schedule.SlowDisk:
		if dice.IntN(2) == 0 {
			return b.disk.hang()
		}
		return b.disk.degrade(randomDelay(dice), 0)
	case schedule.DiskErrors:
		return b.disk.degrade(maxSyncTime, randomShare(dice))
	case schedule.ClockJump:
		b.clockError.Store((dice.Int64N(2*int64(schedule.MaxClockJump)) - int64(schedule.MaxClockJump)) >> dice.IntN(6))
		return func() { b.clockError.Store(0) }
	}
	return nil
}

// breakEtcd starts a fault of etcd, and returns the function that ends it. It returns nil for any
// other fault, and for one that is over at once.
func (c *Cluster) breakEtcd(f schedule.Fault, dice *rand.Rand) (heal func()) {
	switch f.Kind {
	case schedule.EtcdQuorum:
		return c.etcd.LoseQuorum()
	case schedule.EtcdTimeouts:
		return c.etcd.TimeOutWrites(randomShare(dice))
	case schedule.EtcdLag:
		return c.etcd.DelayWatches(2 * randomDelay(dice))
	case schedule.EtcdRestart:
		c.etcd.DropConnections()
		c.etcd.Compact()
	case schedule.EtcdExpiry:
		c.etcd.ExpireLeases()
	}
	return nil
}

// randomDelay returns one of the durations from 1.6 s down to 25 ms that halving gives.
func randomDelay(dice *rand.Rand) time.Duration { return 1600 * time.Millisecond >> dice.IntN(7) }

// randomShare returns 1, 1/2, 1/4 or 1/8.
func randomShare(dice *rand.Rand) float64 { return 1 / float64(int(1)<<dice.IntN(4)) }
