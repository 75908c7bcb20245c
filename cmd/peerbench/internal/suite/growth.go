package suite

import (
	"context"
	"fmt"
	"log"
	"path/filepath"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// measure is the name and unit of a figure.
type measure struct {
	name string
	unit report.Unit
}

// sample is one round's figures, in the order of the workload's measures.
type sample []float64

// grow measures the small size (0) and the large size (1) alternately, for the given number of
// rounds, and adds a row for each measure to the report.
func (s *Suite) grow(subject string, rounds int, measures []measure, take func(build side.Name, size int) (sample, error)) error {
	return s.measureSizes(subject, []string{" (small)", " (large)"}, rounds, measures, take)
}

// repeat is like grow for a workload that has one size.
func (s *Suite) repeat(subject string, rounds int, measures []measure, take func(build side.Name) (sample, error)) error {
	return s.measureSizes(subject, []string{""}, rounds, measures, func(build side.Name, _ int) (sample, error) { return take(build) })
}

// measureSizes has each build in turn take a sample of each size, in every round. The labels tell
// the sizes apart in the log and beside the baseline.
func (s *Suite) measureSizes(subject string, labels []string, rounds int, measures []measure, take func(side.Name, int) (sample, error)) error {
	type series struct {
		build         side.Name
		size, measure int
	}
	figures := map[series]report.Rounds{}
	for round := range rounds {
		for size, label := range labels {
			for _, build := range s.buildsInTurn(round) {
				got, err := take(build, size)
				if err != nil {
					return fmt.Errorf("%s%s: %w", build, label, err)
				}
				shown := make([]string, len(measures))
				for i, m := range measures {
					key := series{build, size, i}
					figures[key], shown[i] = append(figures[key], got[i]), m.unit.Format(got[i])
				}
				log.Printf("%s, round %d: %s%s %s", s.workload.Name, round+1, build, label, strings.Join(shown, ", "))
			}
		}
	}
	for i, m := range measures {
		row := report.Measurement{Subject: subject, Measure: m.name, Unit: m.unit}
		for size, label := range labels {
			now, baseline := figures[series{side.Millrace, size, i}], figures[series{side.Baseline, size, i}]
			row.Sizes = append(row.Sizes, now)
			s.addChange(report.Change{Title: subject + label + ": " + m.name, Unit: m.unit, Now: now, Baseline: baseline})
		}
		s.Report.Measurements = append(s.Report.Measurements, row)
	}
	return nil
}

// brokerIn returns the setup of a build's broker n, with its data folder under dir.
func (s *Suite) brokerIn(dir string, build side.Name, n int) side.BrokerSetup {
	return side.BrokerSetup{Program: s.Broker(build), Dir: filepath.Join(dir, fmt.Sprintf("%s%d", build, n))}
}

// withBroker starts a broker, calls use with it, and then stops it cleanly.
func withBroker(ctx context.Context, setup side.BrokerSetup, use func(*side.Broker) error) error {
	b, err := side.StartBroker(ctx, setup)
	if err != nil {
		return err
	}
	defer b.Kill()
	if err := use(b); err != nil {
		return err
	}
	return b.Stop()
}

// withNewBroker is withBroker on an empty folder that is then deleted.
func (s *Suite) withNewBroker(ctx context.Context, build side.Name, use func(*side.Broker) error) error {
	return s.inFolder(func(dir string) error { return withBroker(ctx, s.brokerIn(dir, build, 0), use) })
}

// idleBytes waits until a broker is idle, and returns its resident memory.
func idleBytes(b *side.Broker) (float64, error) {
	if err := b.AwaitIdle(); err != nil {
		return 0, err
	}
	return b.ResidentBytes()
}
