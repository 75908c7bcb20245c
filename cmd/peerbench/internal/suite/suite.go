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
	"io"
	"log"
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

	workload           Workload // the workload that is being planned or run
	trial              trialID  // the side of a comparison that is running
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
	// A workload has either run, or plan and group. The workloads of a group are measured in the
	// same rounds, so that they can share sides.
	run   func(*Suite, context.Context) error
	plan  func(*Suite) comparison
	group string
}

// Workloads lists all workloads, in the order in which they run.
var Workloads = []Workload{
	{Name: "produce", group: "produce", plan: (*Suite).planProduceBatches},
	{Name: "sources", group: "produce", plan: (*Suite).planProduceWithSources, sources: true},
	{Name: "keyed", group: "produce", plan: func(s *Suite) comparison { return s.planProduceKeyed(12, side.JetStreamSync) }},
	{Name: "keyed-100", group: "produce", plan: func(s *Suite) comparison { return s.planProduceKeyed(s.scalePartitions(100)) }},
	{Name: "keyed-1000", group: "produce", plan: func(s *Suite) comparison { return s.planProduceKeyed(s.scalePartitions(1000)) }},
	{Name: "replicated", group: "replicated", plan: (*Suite).planProduceReplicated, NeedsEtcd: true},
	{Name: "replicated-100", group: "replicated", plan: (*Suite).planProduceReplicatedKeyed, NeedsEtcd: true},
	{Name: "single", group: "single", plan: (*Suite).planProduceSingleRecords},
	{Name: "single-100", group: "single", plan: (*Suite).planProduceSingleRecordsKeyed},
	{Name: "batching", group: "single", plan: (*Suite).planBatchingProducer},
	{Name: "queue-single", group: "single", plan: (*Suite).planQueueSingleRecords, queues: true},
	{Name: "queue", group: "queue", plan: (*Suite).planQueueBatches, queues: true},
	{Name: "queue-replicated", group: "queue", plan: (*Suite).planQueueReplicated, queues: true, NeedsEtcd: true},
	{Name: "queue-ordered", group: "queue", plan: (*Suite).planQueueOrdered, queues: true},
	{Name: "fetch", run: (*Suite).benchFetchBatches},
	{Name: "fetch-singles", run: (*Suite).benchFetchSingleRecordBatches},
	{Name: "group", run: (*Suite).benchGroupPoll},
	{Name: "latency", group: "latency", plan: (*Suite).planProduceToFetchLatency},
	{Name: "queue-latency", group: "latency", plan: (*Suite).planProduceToReceiveLatency, queues: true},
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

// Run runs the workloads and adds their figures to the report. If one fails, it still runs those
// of other groups.
func (s *Suite) Run(ctx context.Context, workloads []Workload) (failures error) {
	for len(workloads) > 0 && ctx.Err() == nil {
		first, together, start := workloads[0], 1, time.Now()
		for first.group != "" && together < len(workloads) && workloads[together].group == first.group {
			together++
		}
		name := cmp.Or(first.group, first.Name)
		if err := s.runTogether(ctx, workloads[:together]); err != nil && ctx.Err() == nil {
			log.Printf("%s: %v", name, err)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
		}
		log.Printf("%s took %.0f s", name, time.Since(start).Seconds())
		workloads = workloads[together:]
	}
	return errors.Join(failures, context.Cause(ctx))
}

// runTogether runs one workload, or several of one group.
func (s *Suite) runTogether(ctx context.Context, workloads []Workload) (err error) {
	limit := time.Duration(s.Rounds) * (100*s.Window + time.Duration(max(1, s.Scale)*float64(5*time.Minute)))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not over after %v", limit))
	defer cancel()
	if s.workload = workloads[0]; s.workload.run != nil {
		err = s.workload.run(s, ctx)
	} else {
		var planned []comparison
		for _, s.workload = range workloads {
			planned = append(planned, s.workload.plan(s))
		}
		err = s.compare(ctx, planned...)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// scalePartitions is applyScale for a topic's partitions, of which there are from 2 to 1,024.
func (s *Suite) scalePartitions(count int) int { return min(max(2, s.applyScale(count)), 1024) }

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

// profiler is a broker, or a cluster.
type profiler interface {
	WriteCPUProfile(seconds int, to io.Writer) error
}

// runWithCPUProfile runs the measured part of a trial, and takes a CPU profile of Millrace if ProfileDir
// is set.
func (s *Suite) runWithCPUProfile(name side.SystemName, running side.System, measured func() error) error {
	if s.ProfileDir == "" || name != side.Millrace {
		return measured()
	}
	file, err := os.CreateTemp(s.ProfileDir, s.trial.workload+"-*.prof")
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() { done <- running.(profiler).WriteCPUProfile(max(1, int(s.Window.Seconds())), file) }()
	return errors.Join(measured(), <-done, file.Close())
}

// warmUpDuration is how long a load runs before it is measured.
func (s *Suite) warmUpDuration() time.Duration { return s.Window / 8 }
