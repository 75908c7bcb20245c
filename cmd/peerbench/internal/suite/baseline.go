package suite

import (
	"context"
	"errors"
	"log"
	"slices"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// CheckBaseline checks that the baseline starts, if there is one, and finds out whether it has
// queues. Call it before Run.
func (s *Suite) CheckBaseline(ctx context.Context) error {
	if s.Baseline == "" {
		return nil
	}
	return s.withNewBroker(ctx, side.Baseline, func(b *side.Broker) error {
		if err := b.Create(side.Topic, 1, 1); err != nil {
			return err
		}
		err := b.CreateQueue(side.Queue, "{}")
		if s.baselineHasQueues = err == nil; errors.Is(err, side.ErrNotFound) {
			log.Print("the baseline has no queues, so the queue workloads run without it")
			return nil
		}
		return err
	})
}

// builds returns the Millrace binaries that can run the current workload.
func (s *Suite) builds() []side.Name {
	if s.Baseline == "" || s.workload.queues && !s.baselineHasQueues {
		return []side.Name{side.Millrace}
	}
	return []side.Name{side.Millrace, side.Baseline}
}

// buildsInTurn returns the builds in the order in which they run in a round.
func (s *Suite) buildsInTurn(round int) []side.Name {
	builds := s.builds()
	if round%2 == 1 {
		slices.Reverse(builds)
	}
	return builds
}

// addChange adds a change to the report if the baseline was measured.
func (s *Suite) addChange(c report.Change) {
	if len(c.Baseline) > 0 {
		s.Report.Changes = append(s.Report.Changes, c)
	}
}
