package client_test

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

func sendMail(_ context.Context, to string) error {
	log.Printf("sending mail to %q", to)
	return nil
}

// This worker handles eight records at a time. On Ctrl-C or SIGTERM it finishes the records that
// it has started, and then returns.
func ExampleClient_Work() {
	api, err := client.New(client.Config{URLs: []string{"http://localhost:8470"}})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	options := client.WorkOptions{Concurrency: 8, Create: true, OnError: func(err error) { log.Print(err) }}
	err = api.Work(ctx, "jobs", "mail", options, func(ctx context.Context, record openapi.LeasedRecord) error {
		var job struct{ To string }
		if err := json.Unmarshal(record.Value, &job); err != nil {
			return client.Reject(err) // Another attempt would fail in the same way.
		}
		return sendMail(ctx, job.To)
	})
	if err != nil {
		log.Print(err)
	}
}
