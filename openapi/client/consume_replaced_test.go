package client_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func TestAReplacedWorkerStopsAndItsSuccessorStays(t *testing.T) {
	p := startPipeline(t, 1, "0")
	options := client.ConsumeOptions{Member: "w", SessionTimeout: 2 * time.Second}
	takeName := func() {
		_, err := p.api.Poll(t.Context(), "t", "g", openapi.PollRequest{Member: "w"})
		must(t, err)
	}

	failure := errors.New("the first batch fails")
	err := p.api.Consume(t.Context(), "t", "g", options, func(openapi.PollReply) error {
		takeName()
		return failure
	})
	if !errors.Is(err, failure) {
		t.Errorf("Consume returned %v", err)
	}
	if err := p.api.Heartbeat(t.Context(), "t", "g", "w"); err != nil {
		t.Errorf("the successor was removed: %v", err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	err = p.api.Pipe(ctx, "t", "g", "out", client.PipeOptions{ConsumeOptions: options}, func(ctx context.Context, _ openapi.Record) ([]openapi.NewRecord, error) {
		takeName()
		<-ctx.Done()
		return nil, ctx.Err()
	})
	if !apierr.Is(err, apierr.MemberReplaced) || ctx.Err() != nil {
		t.Errorf("Pipe returned %v, and its context has the error %v", err, ctx.Err())
	}
}

func TestConsumeLeavesThroughABrokerThatTakesNoAckThere(t *testing.T) {
	p := startPipeline(t, 1, "0")
	api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("ack") {
			r.URL.RawQuery = "unknown=1" // The broker refuses this as the first release refuses ack.
		}
		p.broker.ServeHTTP(w, r)
	})
	must(t, api.Consume(t.Context(), "t", "g", client.ConsumeOptions{Member: "w", UntilIdle: true}, func(openapi.PollReply) error { return nil }))
	if err := p.api.Heartbeat(t.Context(), "t", "g", "w"); !apierr.Is(err, apierr.MemberExpired) {
		t.Errorf("the member has not left: %v", err)
	}
}
