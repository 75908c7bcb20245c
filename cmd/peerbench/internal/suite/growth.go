package suite

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// unit formats a figure with its unit.
type unit func(float64) string

func inMs(seconds float64) string    { return fmt.Sprintf("%.0f ms", seconds*1e3) }
func inKB(bytes float64) string      { return fmt.Sprintf("%.1f KB", bytes/1e3) }
func inMB(bytes float64) string      { return fmt.Sprintf("%.1f MB", bytes/1e6) }
func inPercent(usage float64) string { return fmt.Sprintf("%.1f%%", usage*100) }
func perSecond(rate float64) string  { return report.Rate(rate) + " records/s" }

// growth holds the same measurements taken at a small size and at a large one.
type growth struct {
	suite   *Suite
	subject string
	figures [2]map[string]report.Rounds
}

// sample is one round's figures, by the name of the measure.
type sample map[string]float64

// grow measures the small size (0) and the large size (1) alternately, for the given number of
// rounds.
func (s *Suite) grow(subject string, rounds int, measure func(size int) (sample, error)) (growth, error) {
	g := growth{suite: s, subject: subject, figures: [2]map[string]report.Rounds{{}, {}}}
	for round := range rounds {
		for size, figures := range g.figures {
			got, err := measure(size)
			if err != nil {
				return g, err
			}
			log.Printf("%s, round %d: %s %v", s.workload, round+1, []string{"small", "large"}[size], got)
			for name, figure := range got {
				figures[name] = append(figures[name], figure)
			}
		}
	}
	return g, nil
}

func (g growth) medians(measure string) (small, large float64) {
	return g.figures[0][measure].Median(), g.figures[1][measure].Median()
}

// risesAtMost checks that a figure is at most factor times higher at the large size.
func (g growth) risesAtMost(measure string, show unit, factor float64) {
	small, large := g.medians(measure)
	g.check(measure, show, fmt.Sprintf("Rises at most %.3g ×", factor), large <= small*factor)
}

// fallsAtMost checks that a figure is at most factor times lower at the large size.
func (g growth) fallsAtMost(measure string, show unit, factor float64) {
	small, large := g.medians(measure)
	g.check(measure, show, fmt.Sprintf("Falls at most %.3g ×", factor), small <= large*factor)
}

func (g growth) staysUnder(measure string, show unit, limit float64) {
	small, large := g.medians(measure)
	g.check(measure, show, "Under "+show(limit), max(small, large) < limit)
}

func (g growth) check(measure string, show unit, limit string, holds bool) {
	small, large := g.medians(measure)
	figures := fmt.Sprintf("%s, then %s (%.2f ×)", show(small), show(large), large/small)
	g.suite.Report.Checks = append(g.suite.Report.Checks, report.Check{Subject: g.subject, Measure: measure, Figures: figures, Limit: limit, Holds: holds})
}

// brokerIn returns the setup of broker n, with its data folder under dir.
func (s *Suite) brokerIn(dir string, n int) side.BrokerSetup {
	return side.BrokerSetup{Program: s.Millrace, Dir: filepath.Join(dir, fmt.Sprint("broker", n))}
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
func (s *Suite) withNewBroker(ctx context.Context, use func(*side.Broker) error) error {
	return s.inFolder(func(dir string) error { return withBroker(ctx, s.brokerIn(dir, 0), use) })
}

// idleBytes waits until a broker is idle, and returns its resident memory.
func idleBytes(b *side.Broker) (float64, error) {
	if err := b.AwaitIdle(); err != nil {
		return 0, err
	}
	return b.ResidentBytes()
}
