// Package suite holds the workloads and their targets.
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
	"log"
	"os"
	"slices"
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
	// ProfileDir, if set, receives Millrace's CPU profile from each round of a comparison.
	ProfileDir string

	Report report.Report

	workload  string  // the name of the running workload
	peakBytes float64 // the highest resident memory of any broker under load so far
}

// Workload is a named benchmark that adds one or more rows to the report.
type Workload struct {
	Name string
	run  func(*Suite, context.Context) error
}

// Workloads lists all workloads, in the order in which they run.
var Workloads = []Workload{
	{"produce", (*Suite).produceBatches},
	{"keyed", (*Suite).produceKeyed},
	{"single", (*Suite).produceSingles},
	{"fetch", (*Suite).fetchBatches},
	{"group", (*Suite).pollGroup},
	{"replicated", (*Suite).produceReplicated},
	{"latency", (*Suite).produceToFetch},
	{"log-size", (*Suite).growLog},
	{"partitions", (*Suite).growPartitions},
	{"waiters", (*Suite).growWaiters},
	{"footprint", (*Suite).footprint},
}

// Run runs a workload and adds its figures to the report.
func (s *Suite) Run(ctx context.Context, w Workload) error {
	limit := time.Duration(s.Rounds) * (20*s.Window + time.Duration(max(1, s.Scale)*float64(5*time.Minute)))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not over after %v", limit))
	defer cancel()
	s.workload = w.Name
	if err := w.run(s, ctx); err != nil {
		return fmt.Errorf("%s: %w", w.Name, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (s *Suite) scaled(amount int) int { return max(1, int(float64(amount)*s.Scale)) }

// trial measures a side once, and says how many records were acknowledged.
type trial func(side.Name, side.System) (figure float64, written int64, err error)

// compare runs every round on each side in turn, and adds the comparison to the report. A
// different side goes first in each round.
func (s *Suite) compare(ctx context.Context, c report.Comparison, shape side.Setup, measure trial) error {
	if !s.Peers {
		c.Sides = slices.DeleteFunc(c.Sides, func(name side.Name) bool { return system(name) != side.Millrace })
	}
	c.Figures = map[side.Name]report.Rounds{}
	for round := range s.Rounds {
		for turn := range c.Sides {
			name := c.Sides[(round+turn)%len(c.Sides)]
			figure, err := s.runTrial(ctx, name, shape, measure)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			log.Printf("%s, round %d: %s %.2f", s.workload, round+1, name, figure)
			c.Figures[name] = append(c.Figures[name], figure)
		}
	}
	s.Report.Comparisons = append(s.Report.Comparisons, c)
	return nil
}

// system returns the system to start for a side.
func system(name side.Name) side.Name {
	if name == report.OurFetch {
		return side.Millrace
	}
	return name
}

func (s *Suite) runTrial(ctx context.Context, name side.Name, shape side.Setup, measure trial) (figure float64, err error) {
	err = s.inFolder(func(dir string) error {
		shape.Programs, shape.Dir = s.Programs, dir
		running, err := side.Start(ctx, system(name), shape)
		if err != nil {
			return err
		}
		defer running.Kill()
		var written int64
		if figure, written, err = measure(name, running); err != nil {
			return err
		}
		if err := checkCount(written, running.Count); err != nil {
			return err
		}
		if cluster, ours := running.(*side.Cluster); ours {
			return s.recordPeakMemory(cluster.Broker)
		}
		return nil
	})
	return figure, err
}

// inFolder calls use with a new temporary folder, and then deletes it. It syncs the disk before
// it returns, so that one side's writes do not slow down the next.
func (s *Suite) inFolder(use func(dir string) error) error {
	dir, err := os.MkdirTemp(s.Dir, "data")
	if err != nil {
		return err
	}
	defer unix.Sync()
	return errors.Join(use(dir), os.RemoveAll(dir))
}

func (s *Suite) recordPeakMemory(b *side.Broker) error {
	peak, err := b.PeakBytes()
	s.peakBytes = max(s.peakBytes, peak)
	return err
}

func checkCount(written int64, count func() (int64, error)) error {
	read, err := count()
	if err == nil && read != written {
		return fmt.Errorf("%d records were acknowledged, but %d were read back", written, read)
	}
	return err
}

// profiled runs the measured part of a trial, and takes a CPU profile of Millrace if ProfileDir
// is set.
func (s *Suite) profiled(name side.Name, running side.System, measured func() error) error {
	if s.ProfileDir == "" || name != side.Millrace {
		return measured()
	}
	file, err := os.CreateTemp(s.ProfileDir, s.workload+"-*.prof")
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() { done <- running.(*side.Cluster).Profile(max(1, int(s.Window.Seconds())), file) }()
	return errors.Join(measured(), <-done, file.Close())
}

// warmUp is how long a load runs before it is measured.
func (s *Suite) warmUp() time.Duration { return s.Window / 8 }
