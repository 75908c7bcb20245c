package suite

import (
	"context"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var onePartition = side.Setup{Partitions: 1, Replicas: 1}

func (s *Suite) produceBatches(ctx context.Context) error {
	return s.compare(ctx, report.Comparison{
		Title: "Produce: 1,000 a request, 8 connections, 1 partition",
		Sides: []side.Name{side.Redis, side.JetStream, side.JetStreamSync, side.Floor},
	}, onePartition, s.produceTrial(batchConnections, batch))
}

func (s *Suite) produceKeyed(ctx context.Context) error {
	return s.compare(ctx, report.Comparison{
		Title: "Produce: 1,000 a request, keyed over 12 partitions",
		Sides: []side.Name{side.Redis, side.JetStream, side.JetStreamSync},
	}, side.Setup{Partitions: 12, Replicas: 1}, s.produceTrial(batchConnections, batch))
}

func (s *Suite) produceSingles(ctx context.Context) error {
	return s.compare(ctx, report.Comparison{
		Title: "Produce: 1 a request, 64 connections",
		Sides: []side.Name{side.Redis, side.JetStream, side.JetStreamSync, side.Floor},
	}, onePartition, s.produceTrial(64, batch[:1]))
}

func (s *Suite) produceReplicated(ctx context.Context) error {
	return s.compare(ctx, report.Comparison{
		Title: "Produce: 3 brokers, 3 replicas, 1,000 a request",
		Sides: []side.Name{side.JetStream},
	}, side.Setup{Partitions: 1, Replicas: 3}, s.produceTrial(batchConnections, batch))
}

// produceTrial returns a trial that sends the same produce request repeatedly on each
// connection.
func (s *Suite) produceTrial(connections int, records []side.Record) trial {
	return func(name side.Name, running side.System) (float64, int64, error) {
		producers, err := open(connections, running.Producer)
		if err != nil {
			return 0, 0, err
		}
		defer producers.close()
		send := func(i int) (int, error) { return len(records), producers[i].Send(records) }
		warmUp, err := producers.drive(during(s.warmUp()), send)
		if err != nil {
			return 0, 0, err
		}
		var measured throughput
		err = s.profiled(name, running, func() (err error) {
			measured, err = producers.drive(during(s.Window), send)
			return err
		})
		return measured.rate(), warmUp.records + measured.records, err
	}
}
