// Command worker is a worker for the queue "mail" of the topic "jobs". It does eight jobs
// at a time. On Ctrl-C or SIGTERM it finishes those that it has started, and then exits.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// handle does one job. An error makes the queue try it again later.
func handle(_ context.Context, record openapi.LeasedRecord) error {
	var job struct{ To string }
	if err := json.Unmarshal(record.Value, &job); err != nil {
		return client.Reject(err) // Another attempt would fail in the same way, so the record is dead at once.
	}
	if job.To == "" {
		return errors.New("the job has no recipient")
	}
	fmt.Println("sending mail to", job.To)
	return nil
}

func run() error {
	api, err := client.New(client.Config{URLs: []string{cmp.Or(os.Getenv("MILLRACE_URL"), "http://localhost:8470")}})
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return api.Work(ctx, "jobs", "mail", client.WorkOptions{Concurrency: 8, OnError: func(err error) { log.Print(err) }}, handle)
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
