package suite

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// largeBatches names the result of reading records that were produced 1,000 a request.
const largeBatches side.SystemName = "Produced 1,000 a request"

// benchFetchSingleRecordBatches compares fetches of records that were produced one a request with
// fetches of as many that were produced in large batches. Producing them one at a time takes far
// longer than a round, so each folder is filled once and each round starts a new broker on it.
func (s *Suite) benchFetchSingleRecordBatches(ctx context.Context) error {
	records := s.applyScale(1000) * side.BatchRecords
	return s.withTempDir(func(dir string) error {
		c := comparison{Comparison: report.Comparison{Title: fmt.Sprintf("Fetch: %s records that were produced 1 a request", report.FormatCount(records))}}
		for n, name := range append(s.millraceBuilds(), largeBatches) {
			setup, load := s.brokerSetup(dir, name, n), singleProducers
			if name == largeBatches {
				load = batchProducers
			}
			err := withBroker(ctx, setup, func(b *side.Broker) error {
				if err := b.CreateTopic(side.Topic, 1, 1); err != nil {
					return err
				}
				_, err := load.fill(b.Producer, keyedRecords, records/load.records)
				return errors.Join(err, checkStoredCount(int64(records), b.CountStored))
			})
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			c.contenders = append(c.contenders, contender{name, trialID{s.workload.Name, name}, func(ctx context.Context) (rate float64, err error) {
				err = withBroker(ctx, setup, func(b *side.Broker) (err error) {
					rate, err = s.measureRepeatedReads(name, b, int64(records))
					return err
				})
				return rate, err
			}})
		}
		return s.compare(ctx, c)
	})
}
