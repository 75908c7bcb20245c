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

// metric is the name and unit of something that a workload measures.
type metric struct {
	name string
	unit report.Unit
}

// roundMetrics holds the values measured in one round, in the order of the workload's metrics.
type roundMetrics []float64

// measureSmallAndLarge measures the small size (0) and the large size (1) alternately, for the given number of
// rounds, and adds a row for each metric to the report.
func (s *Suite) measureSmallAndLarge(subject string, rounds int, metrics []metric, measureRound func(build side.SystemName, sizeIndex int) (roundMetrics, error)) error {
	return s.measureSizes(subject, []string{" (small)", " (large)"}, rounds, metrics, measureRound)
}

// measureOneSize measures a workload that has one size for the given number of rounds, and adds a row
// for each metric to the report.
func (s *Suite) measureOneSize(subject string, rounds int, metrics []metric, measureRound func(build side.SystemName) (roundMetrics, error)) error {
	return s.measureSizes(subject, []string{""}, rounds, metrics, func(build side.SystemName, _ int) (roundMetrics, error) { return measureRound(build) })
}

// measureSizes calls measureRound for each Millrace binary and each workload size, in every round.
// sizeLabels name the sizes in the log and in the comparison with the older binary.
func (s *Suite) measureSizes(subject string, sizeLabels []string, rounds int, metrics []metric, measureRound func(side.SystemName, int) (roundMetrics, error)) error {
	type series struct {
		build         side.SystemName
		size, measure int
	}
	figures := map[series]report.RoundResults{}
	for round := range rounds {
		for size, label := range sizeLabels {
			for _, build := range s.buildOrderForRound(round) {
				got, err := measureRound(build, size)
				if err != nil {
					return fmt.Errorf("%s%s: %w", build, label, err)
				}
				shown := make([]string, len(metrics))
				for i, m := range metrics {
					key := series{build, size, i}
					figures[key], shown[i] = append(figures[key], got[i]), m.unit.Format(got[i])
				}
				log.Printf("%s, round %d: %s%s %s", s.workload.Name, round+1, build, label, strings.Join(shown, ", "))
			}
		}
	}
	for i, m := range metrics {
		row := report.Measurement{Subject: subject, Measure: m.name, Unit: m.unit}
		for size, label := range sizeLabels {
			now, baseline := figures[series{side.Millrace, size, i}], figures[series{side.Baseline, size, i}]
			row.Sizes = append(row.Sizes, now)
			s.addBaselineChange(report.BaselineChange{Title: subject + label + ": " + m.name, Unit: m.unit, Now: now, Baseline: baseline})
		}
		s.Report.Measurements = append(s.Report.Measurements, row)
	}
	return nil
}

// brokerSetup returns the setup of broker number n for the given Millrace binary, with its data
// folder under dir.
func (s *Suite) brokerSetup(dir string, build side.SystemName, n int) side.BrokerSetup {
	return side.BrokerSetup{Program: s.MillracePath(build), Dir: filepath.Join(dir, fmt.Sprintf("%s%d", build, n))}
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
func (s *Suite) withNewBroker(ctx context.Context, build side.SystemName, use func(*side.Broker) error) error {
	return s.withTempDir(func(dir string) error { return withBroker(ctx, s.brokerSetup(dir, build, 0), use) })
}

// idleResidentBytes waits until a broker is idle, and returns its resident memory.
func idleResidentBytes(b *side.Broker) (float64, error) {
	if err := b.AwaitIdle(); err != nil {
		return 0, err
	}
	return b.ResidentBytes()
}
