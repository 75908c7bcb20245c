// Package suite defines the benchmark's workloads, and runs them against each system.
//
// Each round of a comparison starts its side, the system under test, in an empty folder and
// with no other side running. A figure is accepted only if every acknowledged record can be
// read back.
package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// Suite runs workloads, one at a time, and gathers their figures.
type Suite struct {
	side.Programs
	// Dir is the folder for the servers' data, which is deleted after each round.
	Dir    string
	Rounds int
	// Window is how long a round is measured for.
	Window time.Duration
	// Scale multiplies every amount of data, partitions and waiting fetches.
	Scale float64
	// Peers says whether to run the other systems as well as Millrace.
	Peers bool
	// LogFile is the text file whose lines the compression workload stores.
	LogFile string
	// ProfileDir, if set, receives Millrace's CPU profile from each round of a comparison.
	ProfileDir string

	Report report.Report

	workload           Workload // the workload that is running
	baselineHasQueues  bool
	baselineHasSources bool
	baselineHelp       string  // what the baseline prints for "serve --help"
	peakBytes          float64 // the highest resident memory of any broker under load so far
}

// Workload is a named benchmark that adds one or more rows to the report.
type Workload struct {
	Name string
	// NeedsEtcd says that the workload starts several brokers, and so an etcd process.
	NeedsEtcd bool
	queues    bool
	sources   bool
	flag      string // a flag of the broker that a baseline must have to run the workload
	run       func(*Suite, context.Context) error
}

// Workloads lists all workloads, in the order in which they run.
var Workloads = []Workload{
	{Name: "produce", run: (*Suite).benchProduceBatches},
	{Name: "keyed", run: (*Suite).benchProduceKeyed},
	{Name: "single", run: (*Suite).benchProduceSingleRecords},
	{Name: "sources", run: (*Suite).benchProduceWithSources, sources: true},
	{Name: "batching", run: (*Suite).benchBatchingProducer},
	{Name: "fetch", run: (*Suite).benchFetchBatches},
	{Name: "group", run: (*Suite).benchGroupPoll},
	{Name: "replicated", run: (*Suite).benchProduceReplicated, NeedsEtcd: true},
	{Name: "latency", run: (*Suite).benchProduceToFetchLatency},
	{Name: "queue", run: (*Suite).benchQueueBatches, queues: true},
	{Name: "queue-single", run: (*Suite).benchQueueSingleRecords, queues: true},
	{Name: "queue-replicated", run: (*Suite).benchQueueReplicated, queues: true, NeedsEtcd: true},
	{Name: "queue-ordered", run: (*Suite).benchQueueOrdered, queues: true},
	{Name: "queue-latency", run: (*Suite).benchProduceToReceiveLatency, queues: true},
	{Name: "push", run: (*Suite).benchPush, queues: true, flag: side.PushAllowFlag},
	{Name: "table-get", run: (*Suite).benchGetByKey, flag: side.RewriteLimitFlag},
	{Name: "log-size", run: (*Suite).benchLogSize},
	{Name: "partitions", run: (*Suite).benchPartitionCount},
	{Name: "waiters", run: (*Suite).benchWaitingFetches},
	{Name: "backlog", run: (*Suite).benchBacklogSize, queues: true},
	{Name: "open-records", run: (*Suite).benchLeasesAndOwnerChange, queues: true, NeedsEtcd: true},
	{Name: "idle-queues", run: (*Suite).benchIdleQueues, queues: true},
	{Name: "waiting-receives", run: (*Suite).benchWaitingReceives, queues: true},
	{Name: "jobs", run: (*Suite).benchMixedJobLengths, queues: true},
	{Name: "held-record", run: (*Suite).benchGrowthBehindLeasedRecord, queues: true},
	{Name: "delayed", run: (*Suite).benchDelayedRecords, queues: true},
	{Name: "table-keys", run: (*Suite).benchKeyCount, flag: side.RewriteLimitFlag},
	{Name: "compression", run: (*Suite).benchCompression, flag: side.RewriteLimitFlag},
	{Name: "footprint", run: (*Suite).benchStartupAndMemory},
}

// Run runs a workload and adds its figures to the report.
func (s *Suite) Run(ctx context.Context, w Workload) error {
	limit := time.Duration(s.Rounds) * (100*s.Window + time.Duration(max(1, s.Scale)*float64(5*time.Minute)))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not over after %v", limit))
	defer cancel()
	s.workload = w
	if err := w.run(s, ctx); err != nil {
		return fmt.Errorf("%s: %w", w.Name, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (s *Suite) applyScale(amount int) int { return max(1, int(float64(amount)*s.Scale)) }

// withTempDir calls use with a new temporary folder, and then deletes it. It syncs the disk before
// it returns, so that one side's writes do not slow down the next.
func (s *Suite) withTempDir(use func(dir string) error) error {
	dir, err := os.MkdirTemp(s.Dir, "data")
	if err != nil {
		return err
	}
	defer unix.Sync()
	return errors.Join(use(dir), os.RemoveAll(dir))
}

// recordPeakMemory notes a broker's peak memory, unless it is the baseline's.
func (s *Suite) recordPeakMemory(build side.SystemName, b *side.Broker) error {
	if build == side.Baseline {
		return nil
	}
	peak, err := b.PeakResidentBytes()
	s.peakBytes = max(s.peakBytes, peak)
	return err
}

func checkStoredCount(written int64, count func() (int64, error)) error {
	read, err := count()
	if err == nil && read != written {
		return fmt.Errorf("%d records were acknowledged, but %d were read back", written, read)
	}
	return err
}

// runWithCPUProfile runs the measured part of a trial, and takes a CPU profile of Millrace if ProfileDir
// is set.
func (s *Suite) runWithCPUProfile(name side.SystemName, running side.System, measured func() error) error {
	if s.ProfileDir == "" || name != side.Millrace {
		return measured()
	}
	file, err := os.CreateTemp(s.ProfileDir, s.workload.Name+"-*.prof")
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() { done <- running.(*side.Cluster).WriteCPUProfile(max(1, int(s.Window.Seconds())), file) }()
	return errors.Join(measured(), <-done, file.Close())
}

// warmUpDuration is how long a load runs before it is measured.
func (s *Suite) warmUpDuration() time.Duration { return s.Window / 8 }
