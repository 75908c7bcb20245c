package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// seriesRunner executes the runs of one faultcheck command, and adds up their results.
type seriesRunner struct {
	options

	mu             sync.Mutex
	passed, failed int
	faults         map[schedule.Kind]int
	counts         history.Counts
	recovery       time.Duration // the longest recovery stage of any run
}

func runSeries(ctx context.Context, o options) (err error) {
	if err := lab.CheckPrerequisites(); err != nil {
		return err
	}
	binaries, err := os.MkdirTemp(o.Dir, "faultcheck-bin-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(binaries)) }()
	for program, path := range map[string]*string{testbed.Millrace: &o.Millrace, testbed.Etcd: &o.Etcd} {
		if *path == "" {
			*path = filepath.Join(binaries, filepath.Base(program))
			if err := testbed.Build(ctx, program, *path); err != nil {
				return err
			}
		}
	}
	c := &seriesRunner{options: o, faults: map[schedule.Kind]int{}}
	var runs errgroup.Group
	runs.SetLimit(o.Parallel)
	for i := 0; i < o.Runs && ctx.Err() == nil; i++ {
		runs.Go(func() error { return c.runSeedAndPrintResult(ctx, o.Seed+uint64(i)) })
	}
	return errors.Join(runs.Wait(), c.printSummary(), context.Cause(ctx))
}

// runSeedAndPrintResult executes the run with the given seed and prints its result. The run's files
// are kept if it fails, and deleted otherwise.
func (c *seriesRunner) runSeedAndPrintResult(ctx context.Context, seed uint64) (err error) {
	o, began := c.options, time.Now()
	o.Seed = seed
	if o.Dir, err = os.MkdirTemp(c.Dir, fmt.Sprintf("faultcheck-seed%d-", seed)); err != nil {
		return err
	}
	v, err := runInNamespaces(ctx, o)
	if ctx.Err() != nil {
		return os.RemoveAll(o.Dir)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addResult(v)
	fmt.Printf("seed %d: %.0f s, %d faults; %s\n", seed, time.Since(began).Seconds(), len(v.Injected), v.Counts)
	if err == nil && len(v.Anomalies) == 0 {
		c.passed++
		return os.RemoveAll(o.Dir)
	}
	c.failed++
	if err != nil {
		fmt.Printf("  the run broke off: %v\n", err)
	}
	for _, anomaly := range v.Anomalies {
		fmt.Printf("  %s\n", anomaly)
	}
	fmt.Printf("  FAILED; its files are in %s\n", o.Dir)
	return nil
}

// runInNamespaces executes one run in a child process that has its own namespaces, and
// returns the result that the child writes to standard output.
func runInNamespaces(ctx context.Context, o options) (v runResult, err error) {
	self, err := os.Executable()
	if err != nil {
		return v, err
	}
	input, err := json.Marshal(o)
	if err != nil {
		return v, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeLimit())
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, self, runArgument)
	cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = bytes.NewReader(input), &stderr, lab.NewNamespaceAttrs()
	output, err := cmd.Output()
	if err != nil {
		return v, errors.Join(ctx.Err(), fmt.Errorf("%w: %s", err, &stderr))
	}
	err = json.Unmarshal(output, &v)
	return v, err
}

func (c *seriesRunner) addResult(v runResult) {
	for _, kind := range v.Injected {
		c.faults[kind]++
	}
	c.counts.Add(v.Counts)
	c.recovery = max(c.recovery, v.Recovery)
}

func (c *seriesRunner) printSummary() error {
	var total int
	var byKind []string
	for _, kind := range schedule.Kinds {
		if n := c.faults[kind]; n > 0 {
			total, byKind = total+n, append(byKind, fmt.Sprintf("%s %d", kind, n))
		}
	}
	fmt.Printf("\nruns: %d passed, %d failed\nfaults: %d (%s)\nworkload: %s\nlongest recovery: %.1f s\n",
		c.passed, c.failed, total, strings.Join(byKind, ", "), c.counts, c.recovery.Seconds())
	if c.failed > 0 {
		return fmt.Errorf("%d of %d runs failed", c.failed, c.passed+c.failed)
	}
	return nil
}
