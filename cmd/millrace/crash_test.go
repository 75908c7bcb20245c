package main_test

import (
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

func TestKillUnderLoadLosesNoAcknowledgedRecord(t *testing.T) {
	manual.SkipIfShort(t, "kills and restarts a broker many times")
	c := startBrokers(t, 1)
	ctx := within(t, testTimeout+time.Duration(*killRounds)*10*time.Second)
	api, broker := connect(t, c.URLs()...), c.Broker(1)
	// Small segments, so that kills also land on rolls.
	topic, err := api.CreateTopic(ctx, "load", openapi.TopicSettings{Partitions: new(3), SegmentBytes: new(int64(64 << 10))})
	must(t, err)
	load := testbed.StartLoad(ctx, testbed.LoadOptions{URLs: c.URLs(), Topic: topic, Producers: 8, RecordsPerRequest: 20})
	for round := range *killRounds {
		must(t, load.AwaitProgress(5+round*37%100))
		broker.Kill()
		must(t, broker.Start())
		must(t, broker.AwaitReady(ctx, false))
	}
	must(t, load.Stop())

	ledger, err := load.ExpectedRecords()
	must(t, err)
	must(t, ledger.CheckFetchedRecords(ctx, api))
	must(t, broker.Stop(ctx))
	must(t, ledger.CheckSegmentFiles(broker))
	t.Logf("%d kills, %d records, each there once", *killRounds, ledger.RecordCount())
}
