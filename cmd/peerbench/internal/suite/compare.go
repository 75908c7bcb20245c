package suite

import (
	"context"
	"fmt"
	"log"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// trialFunc measures a running system once, and says how many records were acknowledged.
type trialFunc func(side.SystemName, side.System) (figure float64, written int64, err error)

// contender is one side of a comparison: the system to start, and the load to put on it.
type contender struct {
	name, system side.SystemName
	shape        side.Setup
	measure      trialFunc
}

// millraceUnderOtherLoad returns a contender that is Millrace under a load other than the comparison's own.
func millraceUnderOtherLoad(name side.SystemName, shape side.Setup, measure trialFunc) contender {
	return contender{name: name, system: side.Millrace, shape: shape, measure: measure}
}

// compareSystems runs every round on each side in turn, and adds the comparison to the report. A
// different side goes first in each round. The sides are Millrace, the baseline, the peers in
// c.Sides and the other contenders.
func (s *Suite) compareSystems(ctx context.Context, c report.Comparison, shape side.Setup, measure trialFunc, others ...contender) error {
	names := s.millraceBuilds()
	if s.Peers {
		names = append(names, c.Sides...)
	}
	var contenders []contender
	for _, name := range names {
		contenders = append(contenders, contender{name: name, system: name, shape: shape, measure: measure})
	}
	contenders = append(contenders, others...)
	figures := map[side.SystemName]report.RoundResults{}
	for round := range s.Rounds {
		for turn := range contenders {
			next := contenders[(round+turn)%len(contenders)]
			figure, err := s.runTrial(ctx, next)
			if err != nil {
				return fmt.Errorf("%s: %w", next.name, err)
			}
			log.Printf("%s, round %d: %s %s", s.workload.Name, round+1, next.name, c.Unit().Format(figure))
			figures[next.name] = append(figures[next.name], figure)
		}
	}
	s.addBaselineChange(report.BaselineChange{Title: c.Title, Unit: c.Unit(), Now: figures[side.Millrace], Baseline: figures[side.Baseline]})
	delete(figures, side.Baseline)
	c.Sides, c.Figures = nil, figures
	for _, shown := range contenders {
		if shown.name != side.Baseline {
			c.Sides = append(c.Sides, shown.name)
		}
	}
	s.Report.Comparisons = append(s.Report.Comparisons, c)
	return nil
}

func (s *Suite) runTrial(ctx context.Context, c contender) (figure float64, err error) {
	err = s.withSystem(ctx, c.system, c.shape, func(running side.System) (err error) {
		var written int64
		if figure, written, err = c.measure(c.name, running); err != nil {
			return err
		}
		if err := checkStoredCount(written, running.CountStored); err != nil {
			return err
		}
		if cluster, ours := running.(*side.Cluster); ours {
			return s.recordPeakMemory(c.system, cluster.Broker)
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
