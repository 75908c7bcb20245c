package suite

import (
	"context"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// singleConnections is the number of connections that send one record a request.
const singleConnections = 64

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
	}, onePartition, s.produceTrial(singleConnections, batch[:1]))
}

func (s *Suite) benchProduceReplicated(ctx context.Context) error {
	return s.compareSystems(ctx, report.Comparison{
		Title: "Produce: 3 brokers, 3 replicas, 1,000 a request",
		Sides: []side.SystemName{side.JetStream},
	}, side.Setup{Partitions: 1, Replicas: 3}, s.produceTrial(batchConnections, batch))
}

func (s *Suite) benchProduceWithSources(ctx context.Context) error {
	withSource := func(running side.System) (side.Producer, error) { return running.(*side.Cluster).ProducerWithSource() }
	return s.compareSystems(ctx, report.Comparison{Title: "Produce: 1,000 a request, with source and sequence"},
		onePartition, s.produceTrialWith(withSource, batchConnections, batch),
		millraceUnderOtherLoad("Plain produce", onePartition, s.produceTrial(batchConnections, batch)))
}

func (s *Suite) benchBatchingProducer(ctx context.Context) error {
	return s.compareSystems(ctx, report.Comparison{
		Title: "Produce: the Go client's batching producer, 1 a call, 1,000 goroutines",
		Sides: []side.SystemName{side.Redis},
	}, onePartition, func(name side.SystemName, running side.System) (rate float64, written int64, err error) {
		if name == side.Redis {
			return s.produceTrial(singleConnections, batch[:1])(name, running)
		}
		err = s.runWithCPUProfile(name, running, func() (err error) {
			rate, err = running.(*side.Cluster).MeasureBatchingProducer(ctx, s.Millrace, 1000, s.Window)
			return err
		})
		return rate, 0, err // the records went to another topic, and have been counted there
	})
}

// produceTrial returns a trial that sends the same produce request repeatedly on each
// connection.
func (s *Suite) produceTrial(connections int, records []side.Record) trialFunc {
	return s.produceTrialWith(side.System.Producer, connections, records)
}

// produceTrialWith is like produceTrial, with a function that opens each connection.
func (s *Suite) produceTrialWith(dial func(side.System) (side.Producer, error), connections int, records []side.Record) trialFunc {
	return func(name side.SystemName, running side.System) (float64, int64, error) {
		producers, err := dialPool(connections, func() (side.Producer, error) { return dial(running) })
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
