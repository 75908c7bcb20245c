package suite

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// trialFunc measures a running system once, and says how many records were acknowledged.
type trialFunc func(side.SystemName, side.System) (figure float64, written int64, err error)

// trialID names what a contender measures: a system under the load of a workload.
type trialID struct {
	workload string
	system   side.SystemName
}

// contender is one side of a comparison.
type contender struct {
	name side.SystemName
	// id is the same for contenders of different comparisons that can share their figures.
	id  trialID
	run func(context.Context) (figure float64, err error)
}

// comparison is a row of the report that has not been measured yet.
type comparison struct {
	report.Comparison
	contenders []contender
}

// newContender returns a contender that starts a system in an empty folder, and measures it.
func (s *Suite) newContender(name, system side.SystemName, shape side.Setup, measure trialFunc) contender {
	return contender{name, trialID{s.workload.Name, name}, func(ctx context.Context) (float64, error) {
		return s.runTrial(ctx, name, system, shape, measure)
	}}
}

// millraceUnderOtherLoad returns a contender that is Millrace under a load other than the comparison's own.
func (s *Suite) millraceUnderOtherLoad(name side.SystemName, shape side.Setup, measure trialFunc) contender {
	return s.newContender(name, side.Millrace, shape, measure)
}

// sameAs declares that the contender repeats a side of another workload. If both workloads run,
// that side is measured once in each round.
func (c contender) sameAs(workload string, system side.SystemName) contender {
	c.id = trialID{workload, system}
	return c
}

// newComparison plans a row. Its sides are Millrace, the baseline, the peers in c.Sides and the
// other contenders.
func (s *Suite) newComparison(c report.Comparison, shape side.Setup, measure trialFunc, others ...contender) comparison {
	names := s.millraceBuilds()
	if s.Peers {
		names = append(names, c.Sides...)
	}
	var contenders []contender
	for _, name := range names {
		contenders = append(contenders, s.newContender(name, name, shape, measure))
	}
	return comparison{c, append(contenders, others...)}
}

// compare runs every round on each side of the comparisons in turn, and adds the comparisons to the
// report. A different side goes first in each round. All the comparisons must have the same unit.
func (s *Suite) compare(ctx context.Context, comparisons ...comparison) error {
	var distinct []contender
	for _, c := range comparisons {
		for _, next := range c.contenders {
			if !slices.ContainsFunc(distinct, func(seen contender) bool { return seen.id == next.id }) {
				distinct = append(distinct, next)
			}
		}
	}
	figures := map[trialID]report.RoundResults{}
	for round := range s.Rounds {
		for turn := range distinct {
			next := distinct[(round+turn)%len(distinct)]
			s.trial = next.id
			figure, err := next.run(ctx)
			if err != nil {
				return fmt.Errorf("%s in %s: %w", next.id.system, next.id.workload, err)
			}
			log.Printf("%s, round %d: %s %s", next.id.workload, round+1, next.id.system, comparisons[0].Unit().Format(figure))
			figures[next.id] = append(figures[next.id], figure)
		}
	}
	for _, c := range comparisons {
		s.reportComparison(c, figures)
	}
	return nil
}

func (s *Suite) reportComparison(c comparison, figures map[trialID]report.RoundResults) {
	var baseline report.RoundResults
	c.Sides, c.Figures = nil, map[side.SystemName]report.RoundResults{}
	for _, shown := range c.contenders {
		if shown.name == side.Baseline {
			baseline = figures[shown.id]
			continue
		}
		c.Sides, c.Figures[shown.name] = append(c.Sides, shown.name), figures[shown.id]
	}
	s.addBaselineChange(report.BaselineChange{Title: c.Title, Unit: c.Unit(), Now: c.Figures[side.Millrace], Baseline: baseline})
	s.Report.Comparisons = append(s.Report.Comparisons, c.Comparison)
}

func (s *Suite) runTrial(ctx context.Context, name, system side.SystemName, shape side.Setup, measure trialFunc) (figure float64, err error) {
	err = s.withSystem(ctx, system, shape, func(running side.System) (err error) {
		var written int64
		if figure, written, err = measure(name, running); err != nil {
			return err
		}
		if err := checkStoredCount(written, running.CountStored); err != nil {
			return err
		}
		if cluster, ours := running.(*side.Cluster); ours {
			return s.recordPeakMemory(system, cluster.Broker)
		}
		return nil
	})
	return figure, err
}

// withSystem starts a system under test in a new folder, calls use with it, and then kills it.
func (s *Suite) withSystem(ctx context.Context, name side.SystemName, shape side.Setup, use func(side.System) error) error {
	return s.withTempDir(func(dir string) error {
		shape.Programs, shape.Dir = s.Programs, dir
		running, err := side.Start(ctx, name, shape)
		if err != nil {
			return err
		}
		defer running.Kill()
		return use(running)
	})
}
