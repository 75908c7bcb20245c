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
}
