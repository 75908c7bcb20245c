package suite

import (
	"fmt"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// producerLoad is a number of connections, and the number of records in each of their requests.
type producerLoad struct{ connections, records int }

var (
	batchProducers  = producerLoad{connections: batchConnections, records: side.BatchRecords}
	singleProducers = producerLoad{connections: 64, records: 1}

	onePartition        = side.Setup{Partitions: 1, Replicas: 1}
	replicatedPartition = side.Setup{Partitions: 1, Replicas: 3}
)

func (s *Suite) planProduceBatches() comparison {
	return s.newComparison(report.Comparison{
		Title:      "Produce: 1,000 a request, 8 connections, 1 partition",
		Sides:      []side.SystemName{side.Redis, side.JetStream, side.JetStreamSync, side.Floor},
		Partitions: 1,
	}, onePartition, s.produceTrial(batchProducers))
}

// plainProduce returns Millrace's side of the produce workload, under another name.
func (s *Suite) plainProduce(name side.SystemName) contender {
	return s.millraceUnderOtherLoad(name, onePartition, s.produceTrial(batchProducers)).sameAs("produce", side.Millrace)
}

// singleProduce returns Millrace's side of the single workload, under another name.
func (s *Suite) singleProduce(name side.SystemName) contender {
	return s.millraceUnderOtherLoad(name, onePartition, s.produceTrial(singleProducers)).sameAs("single", side.Millrace)
}

func (s *Suite) planProduceKeyed(partitions int, morePeers ...side.SystemName) comparison {
	return s.newComparison(report.Comparison{
		Title:      fmt.Sprintf("Produce: 1,000 a request, keyed over %s partitions", report.FormatCount(partitions)),
		Sides:      append([]side.SystemName{side.Redis, side.JetStream}, morePeers...),
		Partitions: partitions,
	}, side.Setup{Partitions: partitions, Replicas: 1}, s.produceTrial(batchProducers), s.plainProduce("1 partition"))
}

func (s *Suite) planProduceSingleRecords() comparison {
	return s.newComparison(report.Comparison{
		Title: "Produce: 1 a request, 64 connections",
		Sides: []side.SystemName{side.Redis, side.JetStream, side.JetStreamSync, side.Floor},
	}, onePartition, s.produceTrial(singleProducers))
}

func (s *Suite) planProduceSingleRecordsKeyed() comparison {
	shape := side.Setup{Partitions: s.scalePartitions(100), Replicas: 1}
	return s.newComparison(report.Comparison{Title: fmt.Sprintf("Produce: 1 a request, keyed over %d partitions", shape.Partitions)},
		shape, s.produceTrial(singleProducers), s.singleProduce("1 partition"))
}

func (s *Suite) planProduceReplicated() comparison {
	return s.newComparison(report.Comparison{
		Title: "Produce: 3 brokers, 3 replicas, 1,000 a request",
		Sides: []side.SystemName{side.JetStream},
	}, replicatedPartition, s.produceTrial(batchProducers))
}

func (s *Suite) planProduceReplicatedKeyed() comparison {
	shape, measure := side.Setup{Partitions: s.scalePartitions(100), Replicas: 3}, s.produceTrial(batchProducers)
	return s.newComparison(report.Comparison{Title: fmt.Sprintf("Produce: 3 brokers, 3 replicas, keyed over %d partitions", shape.Partitions)},
		shape, measure, s.millraceUnderOtherLoad("1 partition", replicatedPartition, measure).sameAs("replicated", side.Millrace))
}

func (s *Suite) planProduceWithSources() comparison {
	withSource := func(running side.System) (side.Producer, error) { return running.(*side.Cluster).ProducerWithSource() }
	return s.newComparison(report.Comparison{Title: "Produce: 1,000 a request, with source and sequence"},
		onePartition, s.produceTrialWith(withSource, batchProducers), s.plainProduce("Plain produce"))
}

func (s *Suite) planBatchingProducer() comparison {
	var peers []contender
	if s.Peers {
		peers = append(peers, s.newContender(side.Redis, side.Redis, onePartition, s.produceTrial(singleProducers)).sameAs("single", side.Redis))
	}
	measure := func(name side.SystemName, running side.System) (rate float64, written int64, err error) {
		err = s.runWithCPUProfile(name, running, func() (err error) {
			rate, err = running.(*side.Cluster).MeasureBatchingProducer(s.Millrace, 1000, s.Window)
			return err
		})
		return rate, 0, err // the records went to another topic, and have been counted there
	}
	return s.newComparison(report.Comparison{Title: "Produce: the Go client's batching producer, 1 a call, 1,000 goroutines"}, onePartition, measure, peers...)
}

// produceTrial returns a trial that sends produce requests on each connection, one after another.
func (s *Suite) produceTrial(load producerLoad) trialFunc {
	return s.produceTrialWith(side.System.Producer, load)
}

// produceTrialWith is like produceTrial, with a function that opens each connection.
func (s *Suite) produceTrialWith(dial func(side.System) (side.Producer, error), load producerLoad) trialFunc {
	return func(name side.SystemName, running side.System) (float64, int64, error) {
		producers, err := dialPool(load.connections, func() (side.Producer, error) { return dial(running) })
		if err != nil {
			return 0, 0, err
		}
		defer producers.close()
		send := sendInRotation(producers, keyedRecords, load.records)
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
