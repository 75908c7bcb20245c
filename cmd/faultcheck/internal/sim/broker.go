package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/simnet"
	"github.com/millrace-mq/millrace/cmd/internal/serve"
	"github.com/millrace-mq/millrace/handlers"
	"github.com/millrace-mq/millrace/store"
)

const (
	reserveBytes = 1 << 20
	// restartDelay is how long a broker stays down after a disk fault has kept it from starting.
	restartDelay = 300 * time.Millisecond
)

// broker is one simulated machine, which runs one broker process after another.
type broker struct {
	id                 int
	network            *simnet.Network
	log                *sharedLog
	moveBytesPerSecond int64
	pushRule           cluster.PushRule
	disk               *disk
	// clockError is how far the machine's wall clock is ahead, in nanoseconds.
	clockError atomic.Int64
	// process is the latest process, or nil if that was killed.
	process *process
}

// process is one run of a broker. Go cannot end goroutines, so a killed process shuts down in the
// background, with no access to the network, the disk or the log.
type process struct {
	host *simnet.Host
	// ctx ends when the process is told to stop, as by SIGTERM.
	ctx       context.Context
	terminate context.CancelFunc
	killed    atomic.Bool
	// resume is set while the process is paused.
	resume func()
}

func (b *broker) hostName() string { return fmt.Sprint("broker", b.id) }
func (b *broker) url() string      { return fmt.Sprintf("http://%s:%d", b.hostName(), brokerPort) }

// ensureStarted starts a new process if the latest one was killed or told to stop.
func (b *broker) ensureStarted() {
	if b.process != nil && b.process.ctx.Err() == nil {
		return
	}
	b.kill() // After SIGTERM, the old process may still be shutting down.
	p := &process{host: b.network.Host(b.hostName())}
	p.ctx, p.terminate = context.WithCancel(context.Background())
	b.process = p
	config := cluster.Config{
		ID: b.id, DataDir: dataDir, Advertise: b.url(),
		Etcd:     cluster.EtcdConfig{Endpoints: []string{fmt.Sprintf("http://%s:%d", etcdHost, etcdPort)}},
		LeaseTTL: schedule.LeaseTTL, MaxLag: schedule.MaxLag, MinFreeBytes: reserveBytes, MoveBytesPerSecond: b.moveBytesPerSecond,
		PushAllow: []cluster.PushRule{b.pushRule}, Logger: b.log.loggerFor(b.id, &p.killed),
		Machine: cluster.Machine{
			FS: b.disk.mount(), Dial: p.host.Dial,
			Now: func() time.Time { return time.Now().Add(time.Duration(b.clockError.Load())) },
		},
	}
	go p.supervise(config)
}

// supervise runs the broker until it is told to stop. Like a service manager, it starts the
// broker again if a disk fault made it exit.
func (p *process) supervise(config cluster.Config) {
	for p.ctx.Err() == nil {
		switch err := p.serve(config); {
		case p.ctx.Err() != nil:
		case errors.Is(err, syscall.EIO), errors.Is(err, syscall.ENOSPC), errors.Is(err, store.ErrFull):
			config.Logger.Info(exitedOnDiskFault, "error", err)
			time.Sleep(restartDelay)
		default:
			config.Logger.Error(crashed, "error", err)
			return
		}
	}
}

func (p *process) serve(config cluster.Config) error {
	listener, err := p.host.Listen(brokerPort)
	if err != nil {
		return err
	}
	server := &http.Server{ErrorLog: slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn)}
	return serve.Broker(p.ctx, config, handlers.Config{Logger: config.Logger}, server, listener, func() {})
}

// kill ends the process at once, as SIGKILL does. Its unsynced writes stay in the page cache.
func (b *broker) kill() {
	if p := b.process; p != nil {
		p.killed.Store(true)
		b.disk.files.Kill()
		p.host.Kill()
		b.setPaused(false)
		p.terminate()
		b.process = nil
	}
}

// cutPower kills the process without a word to its peers, and drops or tears the writes that are
// not synced. A seed of 0 drops them all.
func (b *broker) cutPower(seed uint64) {
	if b.process != nil {
		b.disk.files.Kill()
		b.process.host.PowerOff()
	}
	b.kill()
	b.disk.files.PowerLoss(seed)
}

// setPaused keeps the process from using the network and the disk, or lets it go on. Its timers
// run meanwhile, so it sees afterwards what a process sees after SIGSTOP: deadlines have passed.
func (b *broker) setPaused(paused bool) {
	switch p := b.process; {
	case paused && p.resume == nil:
		resumeNetwork, resumeDisk := p.host.Pause(), b.disk.hang()
		p.resume = func() { resumeNetwork(); resumeDisk() }
	case !paused && p.resume != nil:
		p.resume()
		p.resume = nil
	}
}
