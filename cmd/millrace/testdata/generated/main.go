// Command generated uses a client that its test has oapi-codegen write beside
// it, and prints what the broker at its argument answers. It is a module of its
// own, so that the generator is no dependency of Millrace.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	_ "github.com/oapi-codegen/runtime" // which the client imports; this keeps it in go.mod
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func show(what string, records ...Record) {
	for _, r := range records {
		key, value := "no key", string(r.Value)
		if r.Key != nil {
			key = *r.Key
		}
		if r.ValueBase64 != nil {
			value += fmt.Sprint(*r.ValueBase64)
		}
		fmt.Printf("%s %d (%s): %s\n", what, r.Offset, key, value)
	}
}

func main() {
	ctx, api := context.Background(), must(NewClientWithResponses(os.Args[1]))

	topic := must(api.CreateTopicWithResponse(ctx, NewTopic{Name: "orders", RetentionBytes: new(int64(1<<53 + 1))})).JSON201
	fmt.Println("created", topic.Name, topic.RetentionBytes)
	again := must(api.CreateTopicWithResponse(ctx, NewTopic{Name: "orders"}))
	fmt.Println("refused", again.StatusCode(), again.JSONDefault.Error.Code)

	batch := ProduceRequest{Records: []NewRecord{
		{Key: new("u7"), Value: json.RawMessage(`{"b":90071992547409931,"a":250118340.10}`)},
		{Value: json.RawMessage(`null`)},
		{ValueBase64: &[]byte{0, 255}},
		{ValueBase64: &[]byte{}},
	}}
	for range 2 {
		reply := must(api.ProduceWithResponse(ctx, "orders", &ProduceParams{IdempotencyKey: new("once"), Detail: new(true)}, batch)).JSON200
		fmt.Println("produced", reply.Count, "up to", reply.Records[3].Offset)
	}
	must(api.ProduceValuesWithResponse(ctx, "orders", nil, json.RawMessage(`[1e400]`)))
	must(api.ProduceValuesWithTextBodyWithResponse(ctx, "orders", nil, "a line\n"))
	must(api.ProduceValuesWithBodyWithResponse(ctx, "orders", nil, "application/octet-stream", bytes.NewReader([]byte{1, 2})))

	show("fetched", must(api.FetchPartitionWithResponse(ctx, "orders", 0, nil)).JSON200.Records...)
	page := must(api.FetchTopicWithResponse(ctx, "orders", &FetchTopicParams{Limit: new(6)})).JSON200
	show("after the cursor", must(api.FetchTopicWithResponse(ctx, "orders", &FetchTopicParams{Cursor: &page.NextCursor})).JSON200.Records...)

	poll := must(api.PollWithResponse(ctx, "orders", "billing", PollRequest{Limit: new(1)})).JSON200
	show("polled", poll.Records...)
	poll = must(api.PollWithResponse(ctx, "orders", "billing", PollRequest{Limit: new(1), Ack: &poll.Ack})).JSON200
	show("polled", poll.Records...)
	fmt.Println("acked", must(api.AckWithResponse(ctx, "orders", "billing", AckRequest{Ack: poll.Ack})).StatusCode())
	fmt.Println("committed", must(api.GetGroupWithResponse(ctx, "orders", "billing")).JSON200.Partitions[0].CommittedOffset)

	workQueue(ctx, api)
}

// workQueue takes one record through a retry to its acknowledgement, and another through the dead records.
func workQueue(ctx context.Context, api *ClientWithResponses) {
	const topic, queue = "jobs", "mail"
	must(api.CreateTopicWithResponse(ctx, NewTopic{Name: topic}))
	created := must(api.PutQueueWithResponse(ctx, topic, queue, nil, QueueSettings{Lease: new("10m")})).JSON201
	fmt.Println("created queue", created.Queue)
	must(api.ProduceValuesWithTextBodyWithResponse(ctx, topic, nil, "first\n"))

	receive := func(ack ...string) (receipts []string) {
		request := ReceiveRequest{Wait: new("30s"), Ack: ack}
		for _, r := range must(api.ReceiveWithResponse(ctx, topic, queue, nil, request)).JSON200.Records {
			fmt.Printf("received %s, attempt %d\n", r.Value, r.Attempt)
			receipts = append(receipts, r.Receipt)
		}
		return receipts
	}
	held := receive()
	fmt.Println("extended", must(api.ExtendReceiptsWithResponse(ctx, topic, queue, ExtendRequest{Receipts: held, Lease: new("20m")})).StatusCode())
	fmt.Println("retried", must(api.RetryReceiptsWithResponse(ctx, topic, queue, RetryRequest{Receipts: held, Delay: new("0s")})).StatusCode())
	held = receive()

	must(api.ProduceValuesWithTextBodyWithResponse(ctx, topic, nil, "second\n"))
	held = receive(held...)
	fmt.Println("rejected", must(api.RejectReceiptsWithResponse(ctx, topic, queue, RejectRequest{Receipts: held})).StatusCode())
	fmt.Println("redrove", must(api.RedriveWithResponse(ctx, topic, queue, DeadSelection{All: new(true)})).JSON200.Count)
	fmt.Println("acked", must(api.AckReceiptsWithResponse(ctx, topic, queue, Receipts{Receipts: receive()})).StatusCode())

	counts := must(api.GetQueueWithResponse(ctx, topic, queue)).JSON200
	fmt.Println("done", *counts.Done, "leased", *counts.Leased, "dead", *counts.Dead)
}
