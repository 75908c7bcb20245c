package suite

import (
	"context"
	"errors"
	"log"
	"os/exec"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// ProbeBaseline checks that the baseline, an older Millrace binary, starts if one was given,
// and finds out whether it has queues and sources, and which flags it takes. Call it before Run.
func (s *Suite) ProbeBaseline(ctx context.Context) error {
	if s.Baseline == "" {
		return nil
	}
	help, err := exec.CommandContext(ctx, s.Baseline, "serve", "--help").Output()
	if err != nil {
		return err
	}
	s.baselineHelp = string(help)
	return s.withNewBroker(ctx, side.Baseline, func(b *side.Broker) error {
		if err := b.CreateTopic(side.Topic, 1, 1); err != nil {
			return err
		}
		producer, err := b.ProducerWithSource()
		if err != nil {
			return err
		}
		defer producer.Close() //nolint:errcheck // the reply has been read by then
		s.baselineHasSources = producer.Send(batch[:1]) == nil
		err = b.CreateQueue(side.Queue, "{}")
		if s.baselineHasQueues = err == nil; errors.Is(err, side.ErrNotFound) {
			log.Print("the baseline has no queues, so the queue workloads run without it")
			return nil
		}
		return err
	})
}

// millraceBuilds returns the Millrace binaries that can run the current workload.
func (s *Suite) millraceBuilds() []side.SystemName {
	w := s.workload
	if s.Baseline == "" || w.queues && !s.baselineHasQueues || w.sources && !s.baselineHasSources || !strings.Contains(s.baselineHelp, w.flag) {
		return []side.SystemName{side.Millrace}
	}
	return []side.SystemName{side.Millrace, side.Baseline}
}

// buildOrderForRound returns the builds in the order in which they run in a round.
func (s *Suite) buildOrderForRound(round int) []side.SystemName {
	builds := s.millraceBuilds()
	if round%2 == 1 {
		slices.Reverse(builds)
	}
	return builds
}

// addBaselineChange adds a comparison with the older Millrace binary to the report, if that binary was
// measured.
func (s *Suite) addBaselineChange(c report.BaselineChange) {
	if len(c.Baseline) > 0 {
		s.Report.Changes = append(s.Report.Changes, c)
	}
}
