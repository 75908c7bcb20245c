package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/sim"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

const (
	startTimeout = time.Minute
	journalName  = "faults.log"
	// electTimeout limits the election of the queue's owner before a round. It is short, so that
	// a round does not wait for the cluster to recover.
	electTimeout = 300 * time.Millisecond
)

// runResult is the outcome of one run. The run's process sends it to the parent
// process as JSON.
type runResult struct {
	Injected  []schedule.Kind
	Counts    history.Counts
	Anomalies []history.Anomaly
	// RarePaths is what sim.Cluster.CountRarePaths returns, and nil for real processes.
	RarePaths map[string]int
	// Elapsed is how long the run took on its own clock, which is virtual in a simulation.
	Elapsed time.Duration
	// Recovery is the longest that any stage of recovery took.
	Recovery time.Duration
}

// faultRun is one cluster, its clients and its schedule.
type faultRun struct {
	options
	runResult
	cluster  faultyCluster
	load     *workload.Workload
	operator *moveOperator
	journal  *log.Logger
	// logs are the logs that last for the whole run, of which queueLog is one.
	logs     []workload.Log
	queueLog workload.Log
	// queueLogEnd is an offset of the queue's log that every replica has committed.
	queueLogEnd int64
}

// timeLimit returns an upper bound on the duration of a run, assuming that every
// stage of recovery takes the whole of --patience.
func (o *options) timeLimit() time.Duration {
	const faultLimit, finalStages = 15 * time.Second, 7
	return 2*startTimeout + time.Duration(o.Faults)*(faultLimit+o.Patience) + finalStages*o.Patience
}

// moveBytesPerSecond returns the brokers' throttle for moves. The throttle is
// proportional to the amount that a run writes, so that a move lasts a few
// seconds: long enough to overlap other faults, and well below --patience. The
// constant part is for the queue's log, which can briefly reach 4 MiB in any run.
func (o *options) moveBytesPerSecond() int {
	return 200<<10 + int(float64(o.Faults)*400/o.Interval.Seconds())
}

// runAsChild is the main function of a run's child process. It reads options from
// in and writes the result to out. It cleans nothing up, because the kernel
// removes the namespaces and everything in them when the process exits.
func runAsChild(in io.Reader, out io.Writer) error {
	r := &faultRun{}
	if err := json.NewDecoder(in).Decode(&r.options); err != nil {
		return fmt.Errorf("reading a run's options: %w", err)
	}
	if r.Simulate {
		exitAfterRunningOnVirtualClock(func() error { return r.runAndWriteResult(out) })
	}
	return r.runAndWriteResult(out)
}

func (r *faultRun) runAndWriteResult(out io.Writer) error {
	if err := r.startClusterAndClients(); err != nil {
		return err
	}
	healed, err := r.runFaultsAndAwaitRecovery()
	h := r.load.Stop()
	h.Healed, h.Queue.LogEnd, r.Elapsed = healed, r.queueLogEnd, r.load.Elapsed()
	if slices.Contains(r.Injected, schedule.ClockJump) {
		h.Queue.ClockError = schedule.MaxClockJump
	}
	if stall, ok := errors.AsType[*recoveryTimeoutError](err); ok {
		h.Stalls = append(h.Stalls, stall.Error())
	} else if err != nil {
		return errors.Join(err, r.saveJSON("history.json", h))
	}
	if err := r.stopClusterAndCheckHistory(h); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(r.runResult)
}

func (r *faultRun) startClusterAndClients() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	if r.cluster, err = r.startCluster(ctx); err != nil {
		return err
	}
	if err := r.saveJSON("schedule.json", r.faultSchedule()); err != nil {
		return err
	}
	journal, err := os.Create(filepath.Join(r.Dir, journalName))
	if err != nil {
		return err
	}
	r.journal = log.New(journal, "", log.Ltime|log.Lmicroseconds)
	config := workload.Config{URLs: r.cluster.URLs(), Transport: r.cluster.Transport(), Seed: r.Seed, Interval: r.Interval, BulkPause: r.bulkPause()}
	if r.load, err = workload.New(ctx, config); err != nil {
		return err
	}
	if err := testbed.PollUntilOK(ctx, r.findLogs); err != nil {
		return err
	}
	endpoint, err := r.cluster.ListenForPush()
	if err != nil {
		return err
	}
	if err := r.load.StartPush(ctx, endpoint); err != nil {
		return fmt.Errorf("creating the push queue: %w", err)
	}
	r.load.Start()
	r.operator = startMoveOperator(r.load, r.brokers())
	return nil
}

// logf writes a line to faults.log. The line has both the wall-clock time, to
// match the brokers' logs, and the time since the run began, to match the history.
func (r *faultRun) logf(format string, args ...any) {
	r.journal.Printf("(%.3f s) %s", r.load.Elapsed().Seconds(), fmt.Sprintf(format, args...))
}

// runFaultsAndAwaitRecovery injects the scheduled faults, and then waits for the cluster and the
// clients to catch up. healed is the time at which the last fault ended.
// runFaultsAndAwaitRecovery stops at the first stage of recovery that times out.
func (r *faultRun) runFaultsAndAwaitRecovery() (healed time.Duration, err error) {
	if err := r.awaitProgressAndInSync(); err != nil {
		return r.load.Elapsed(), err
	}
	for _, round := range r.faultSchedule() {
		if err := r.runRound(round); err != nil {
			return 0, err
		}
		healed = r.load.Elapsed()
		if round.DestroysData() {
			if err := r.awaitRepair(); err != nil {
				return healed, err
			}
		}
	}
	return healed, r.stopProducersAndCatchUp()
}

func (r *faultRun) runRound(round schedule.Round) error {
	// In three rounds out of four, the broker that gets the first fault is first made the
	// queue's owner. Redirecting the fault to the current owner instead would change the
	// schedule that the seed defines.
	if first := round.Faults[0]; first.Dice>>32%4 != 0 {
		ctx, cancel := context.WithTimeout(context.Background(), electTimeout)
		r.logf("elect broker %d as the queue's owner: error %v", first.Broker, r.load.ElectQueueOwner(ctx, first.Broker))
		cancel()
	}
	time.Sleep(round.Rest)
	var elapsed time.Duration
	for _, step := range round.Steps() {
		// Sleep for the planned gap between steps, not until an absolute time, so that
		// a slow step does not shorten the faults that follow.
		time.Sleep(step.At - elapsed)
		elapsed = step.At
		if err := r.injectOrHeal(step); err != nil {
			return fmt.Errorf("%s: %w", step.Fault, err)
		}
	}
	return nil
}

func (r *faultRun) injectOrHeal(step schedule.Step) error {
	if step.Fault.Kind == schedule.Move {
		r.operator.setDesiredState(step)
	}
	if step.Heal {
		r.logf("heal %s", step.Fault)
		return r.cluster.Heal(step.Fault)
	}
	r.logf("inject %s", step.Fault)
	r.Injected = append(r.Injected, step.Fault.Kind)
	err := r.cluster.Inject(step.Fault)
	if err == nil && (step.Fault.Kind == schedule.FlipBit || step.Fault.Kind == schedule.CutFile) {
		err = r.damageRandomFile(step.Fault)
	}
	return err
}

// stopClusterAndCheckHistory stops the cluster, adds the contents of its disks to the history, and
// checks the history. If there are anomalies, it saves the history and the data
// folders.
func (r *faultRun) stopClusterAndCheckHistory(h *history.History) (err error) {
	if h.Crashes, err = r.cluster.PowerOff(); err != nil {
		return err
	}
	if err := r.addFilesToHistory(h); err != nil {
		return err
	}
	if simulated, ok := r.cluster.(*sim.Cluster); ok {
		r.RarePaths = simulated.CountRarePaths()
	}
	r.Counts, r.Anomalies = h.Counts(), history.FindAnomalies(h)
	if len(r.Anomalies) == 0 && !r.Keep {
		return nil
	}
	return errors.Join(r.saveJSON("history.json", h), r.saveClusterFiles())
}

func (r *faultRun) saveJSON(name string, document any) error {
	text, err := json.MarshalIndent(document, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.Dir, name), text, 0o600)
}
