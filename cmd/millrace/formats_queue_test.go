package main_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// sampleJobs is how many records the sample's queue retries until its log holds a snapshot.
const sampleJobs = 600

// addSampleQueue creates the queue "work" of the topic "jobs", with a snapshot in its log and
// entries after that. It returns the receipt of a record that holds up another with its key.
func addSampleQueue(t *testing.T, api *client.Client) (receipt string) {
	ctx := within(t, testTimeout)
	_, err := api.CreateTopic(ctx, "jobs", openapi.TopicSettings{Retention: new(openapi.RetainForever)})
	must(t, err)
	produce := func(records ...openapi.NewRecord) {
		_, err := api.Produce(ctx, "jobs", records, client.ProduceOptions{})
		must(t, err)
	}
	receive := func(limit int) (receipts []string) {
		reply, err := api.Receive(ctx, "jobs", "work", openapi.ReceiveRequest{Limit: &limit})
		must(t, err)
		for _, record := range reply.Records {
			receipts = append(receipts, record.Receipt)
		}
		return receipts
	}
	produce(openapi.NewRecord{Value: []byte(`"before the start"`)})
	_, err = api.CreateQueue(ctx, "jobs", "work", openapi.QueueSettings{Start: openapi.Latest, Lease: new("12h"), Filter: new(`value != "unmatched"`)})
	must(t, err)
	produce(openapi.NewRecord{Key: new("k"), Value: []byte(`"first"`)}, openapi.NewRecord{Key: new("k"), Value: []byte(`"second"`)},
		openapi.NewRecord{Value: []byte(`"unmatched"`)}, openapi.NewRecord{Value: []byte(`"dead"`)})
	held := receive(2)
	must(t, api.RejectReceipts(ctx, "jobs", "work", openapi.RejectRequest{Receipts: held[1:], Error: "it was bad"}))

	produce(slices.Repeat([]openapi.NewRecord{{Value: []byte(`"retried"`)}}, sampleJobs)...)
	for range 8 {
		must(t, api.RetryReceipts(ctx, "jobs", "work", openapi.RetryRequest{Receipts: receive(sampleJobs), Delay: "0s", Error: strings.Repeat("e", 1024)}))
	}
	must(t, api.AckReceipts(ctx, "jobs", "work", receive(sampleJobs)...))
	return held[0]
}

// checkQueue checks the queue that addSampleQueue made, if the sample has one.
func (o opened) checkQueue(api *client.Client) {
	if o.Receipt == "" {
		return
	}
	ctx := within(o, testTimeout)
	dead, err := api.QueueRecords(ctx, "jobs", "work", client.QueueRecordsQuery{})
	if err != nil || len(dead.Records) != 1 || string(dead.Records[0].Value) != `"dead"` || *dead.Records[0].Error != "it was bad" {
		o.Errorf("the dead records are %+v, %v", dead, err)
	}
	next, err := api.Receive(ctx, "jobs", "work", openapi.ReceiveRequest{Ack: []string{o.Receipt}, Limit: new(10), Wait: "30s"})
	if err != nil || len(next.Stale) != 0 || len(next.Records) != 1 || string(next.Records[0].Value) != `"second"` {
		o.Errorf("after the stored receipt, the queue delivers %+v, %v", next, err)
	}
	q, err := api.Queue(ctx, "jobs", "work")
	if err != nil || q.Done == nil || *q.Done != sampleJobs+1 || q.Lease != "12h" || q.Start != openapi.Latest || q.Filter == "" {
		o.Errorf("the queue is %+v, %v", q, err)
	}
}
