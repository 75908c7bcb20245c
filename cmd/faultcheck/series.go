package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/sim"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// seriesRunner executes the runs of one faultcheck command, and adds up their results.
type seriesRunner struct {
	options

	mu             sync.Mutex
	passed, failed int
	faults         map[schedule.Kind]int
	rarePaths      map[string]int
	counts         history.Counts
	recovery       time.Duration // the longest recovery stage of any run
	elapsed        time.Duration // the total of the runs' own clocks
}

func runSeries(ctx context.Context, o options) (err error) {
	binaries, err := os.MkdirTemp(o.Dir, "faultcheck-bin-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(binaries)) }()
	if !o.Simulate {
		if err := o.prepareRealRuns(ctx, binaries); err != nil {
			return err
		}
	}
	c := &seriesRunner{options: o, faults: map[schedule.Kind]int{}, rarePaths: map[string]int{}}
	var runs errgroup.Group
	runs.SetLimit(o.Parallel)
	for i := 0; i < o.Runs*o.Repeat && ctx.Err() == nil; i++ {
		runs.Go(func() error { return c.runSeedAndPrintResult(ctx, o.Seed+uint64(i/o.Repeat)) })
	}
	return errors.Join(runs.Wait(), c.printSummary(), context.Cause(ctx))
}

// prepareRealRuns checks that this machine can run a lab, and builds into dir the programs that no
// flag names.
func (o *options) prepareRealRuns(ctx context.Context, dir string) error {
	if err := lab.CheckPrerequisites(); err != nil {
		return err
	}
	programs := map[string]*string{testbed.Millrace: &o.Millrace}
	if !o.Embedded {
		programs[testbed.Etcd] = &o.Etcd
	}
	for program, path := range programs {
		if *path == "" {
			*path = filepath.Join(dir, filepath.Base(program))
			if err := testbed.Build(ctx, program, *path); err != nil {
				return err
			}
		}
	}
	return nil
}

// runSeedAndPrintResult executes the run with the given seed and prints its result. The run's files
// are kept if it fails, or if --keep is set.
func (c *seriesRunner) runSeedAndPrintResult(ctx context.Context, seed uint64) (err error) {
	o, began := c.options, time.Now()
	o.Seed = seed
	if o.Dir, err = os.MkdirTemp(c.Dir, fmt.Sprintf("faultcheck-seed%d-", seed)); err != nil {
		return err
	}
	v, err := runInChildProcess(ctx, o)
	if ctx.Err() != nil {
		return os.RemoveAll(o.Dir)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addResult(v)
	fmt.Printf("seed %d: %.1f s, %d brokers, %d faults; %s\n", seed, time.Since(began).Seconds(), o.brokers(), len(v.Injected), v.Counts)
	switch {
	case err != nil || len(v.Anomalies) > 0:
		c.failed++
		printFailure(o.Dir, v.Anomalies, err)
	case o.Keep:
		c.passed++
		fmt.Printf("  its files are in %s\n", o.Dir)
	default:
		c.passed++
		return os.RemoveAll(o.Dir)
	}
	return nil
}

// printFailure prints a run's anomalies with the events that show them, and the faults as they
// were carried out.
func printFailure(dir string, anomalies []history.Anomaly, brokeOff error) {
	if brokeOff != nil {
		fmt.Printf("  the run broke off: %v\n", brokeOff)
	}
	for _, anomaly := range anomalies {
		fmt.Printf("  %s\n", anomaly)
		for _, event := range anomaly.Events {
			fmt.Printf("      %s\n", event)
		}
	}
	journal, _ := os.ReadFile(filepath.Join(dir, journalName)) // A run that could not start has none.
	fmt.Println("  schedule:")
	for line := range strings.Lines(string(journal)) {
		fmt.Print("      ", line)
	}
	fmt.Printf("  FAILED; its files are in %s\n", dir)
}

func (c *seriesRunner) addResult(v runResult) {
	for _, kind := range v.Injected {
		c.faults[kind]++
	}
	for name, count := range v.RarePaths {
		c.rarePaths[name] += count
	}
	c.counts.Add(v.Counts)
	c.recovery, c.elapsed = max(c.recovery, v.Recovery), c.elapsed+v.Elapsed
}

func (c *seriesRunner) printSummary() error {
	var total int
	var byKind []string
	for _, kind := range schedule.SimulatedKinds {
		if n := c.faults[kind]; n > 0 {
			total, byKind = total+n, append(byKind, fmt.Sprintf("%s %d", kind, n))
		}
	}
	fmt.Printf("\nruns: %d passed, %d failed\nfaults: %d (%s)\nworkload: %s\nlongest recovery: %.1f s\n",
		c.passed, c.failed, total, strings.Join(byKind, ", "), c.counts, c.recovery.Seconds())
	if c.Simulate {
		fmt.Printf("virtual time: %v\nrare paths:\n", c.elapsed.Round(time.Second))
		for _, path := range sim.RarePaths {
			fmt.Printf("%9d %s\n", c.rarePaths[path.Name], path.Name)
		}
	}
	if c.failed > 0 {
		return fmt.Errorf("%d of %d runs failed", c.failed, c.passed+c.failed)
	}
	return nil
}
