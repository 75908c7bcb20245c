package suite

import (
	"context"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var onePartition = side.Setup{Partitions: 1, Replicas: 1}

func (s *Suite) benchProduceBatches(ctx context.Context) error {
	return s.compareSystems(ctx, report.Comparison{
		Title: "Produce: 1,000 a request, 8 connections, 1 partition",
		Sides: []side.SystemName{side.Redis, side.JetStream, side.JetStreamSync, side.Floor},
	}, onePartition, s.produceTrial(batchConnections, batch))
}

func (s *Suite) benchProduceKeyed(ctx context.Context) error {
	return s.compareSystems(ctx, report.Comparison{
		Title: "Produce: 1,000 a request, keyed over 12 partitions",
		Sides: []side.SystemName{side.Redis, side.JetStream, side.JetStreamSync},
	}, side.Setup{Partitions: 12, Replicas: 1}, s.produceTrial(batchConnections, batch))
}

func (s *Suite) benchProduceSingleRecords(ctx context.Context) error {
	return s.compareSystems(ctx, report.Comparison{
		Title: "Produce: 1 a request, 64 connections",
		Sides: []side.SystemName{side.Redis, side.JetStream, side.JetStreamSync, side.Floor},
	}, onePartition, s.produceTrial(64, batch[:1]))
}

func (s *Suite) benchProduceReplicated(ctx context.Context) error {
	return s.compareSystems(ctx, report.Comparison{
		Title: "Produce: 3 brokers, 3 replicas, 1,000 a request",
		Sides: []side.SystemName{side.JetStream},
	}, side.Setup{Partitions: 1, Replicas: 3}, s.produceTrial(batchConnections, batch))
}

// produceTrial returns a trial that sends the same produce request repeatedly on each
// connection.
func (s *Suite) produceTrial(connections int, records []side.Record) trialFunc {
	return func(name side.SystemName, running side.System) (float64, int64, error) {
		producers, err := dialPool(connections, running.Producer)
		if err != nil {
			return 0, 0, err
		}
		defer producers.close()
		send := func(i int) (int, error) { return len(records), producers[i].Send(records) }
		warmUp, err := producers.requestWhile(forDuration(s.warmUpDuration()), send)
		if err != nil {
			return 0, 0, err
		}
		var measured throughput
		err = s.runWithCPUProfile(name, running, func() (err error) {
			measured, err = producers.requestWhile(forDuration(s.Window), send)
			return err
		})
		return measured.recordsPerSecond(), warmUp.records + measured.records, err
	}
}
