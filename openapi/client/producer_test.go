package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func readAll(t *testing.T, api *client.Client, topic string) (records []openapi.Record) {
	t.Helper()
	for record, err := range api.Stream(t.Context(), topic, nil, client.Query{}) {
		must(t, err)
		records = append(records, record)
	}
	return records
}

func number(n int) openapi.NewRecord { return openapi.NewRecord{Value: fmt.Append(nil, n)} }

// heldUntilReleased makes requests wait until release is called, and counts them.
func heldUntilReleased(t *testing.T, next http.HandlerFunc) (_ http.HandlerFunc, requests *atomic.Int64, release func()) {
	released, requests := make(chan struct{}), new(atomic.Int64)
	return func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		select {
		case <-released:
			next(w, r)
		case <-t.Context().Done():
		}
	}, requests, sync.OnceFunc(func() { close(released) })
}

func TestAProducerStoresEachRecordOnceAndInOrderThroughLostReplies(t *testing.T) {
	t.Parallel()
	const keys, each = 20, 200
	broker := startBroker(t, 4)
	var requests atomic.Int64
	flaky := func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) % 4 {
		case 1:
			dropReplies(broker)(w, r)
		case 2:
			broker.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = fmt.Fprint(w, `{"error":{"code":"timeout","retryable":true,"partitions":[{"partition":0,"outcome":"unknown"}]}}`)
		default:
			broker.ServeHTTP(w, r)
		}
	}
	producer := connect(t, client.Config{}, flaky, flaky, flaky).NewProducer("t", client.ProducerOptions{BufferBytes: 32 << 10})
	var pending [keys][each]client.PendingRecord
	var senders sync.WaitGroup
	for key := range keys {
		senders.Go(func() {
			record := openapi.NewRecord{Key: new(fmt.Sprint(key))}
			for n := range each {
				var err error
				record.Value = fmt.Append(record.Value[:0], n) // Send has copied the previous value
				if pending[key][n], err = producer.Send(t.Context(), record); err != nil {
					t.Error(err)
				}
			}
		})
	}
	senders.Wait()
	must(t, producer.Close(t.Context()))

	stored := map[string][]openapi.Record{}
	for _, r := range readAll(t, connect(t, client.Config{}, broker.ServeHTTP), "t") {
		stored[*r.Key] = append(stored[*r.Key], r)
	}
	for key := range keys {
		records := stored[fmt.Sprint(key)]
		if len(records) != each {
			t.Fatalf("key %d has %d records, want %d", key, len(records), each)
		}
		for n, r := range records {
			at, err := pending[key][n].Wait(t.Context())
			if err != nil || string(r.Value) != fmt.Sprint(n) || at.Partition != r.Partition || at.Offset != r.Offset {
				t.Fatalf("record %d of key %d is %s at %d:%d, and was reported at %+v, %v", n, key, r.Value, r.Partition, r.Offset, at, err)
			}
		}
	}
}

func TestAProducerStoresWhatProduceWould(t *testing.T) {
	t.Parallel()
	api := connect(t, client.Config{}, startBroker(t, 1).ServeHTTP)
	records := []openapi.NewRecord{
		{Value: []byte(` {"b": 1.10, "b": "<\u0041\ud800>"}`), Key: new("\"\n<é\xff")},
		{Value: []byte("[\n1e400\n]"), Key: new("")},
		{Value: []byte("null")},
		{ValueBase64: []byte{}, KeyBase64: []byte{0xff}},
		{Value: []byte(`""`), Headers: map[string]string{"a": "b"}, DeliverAt: new(int64(1))},
	}
	_, err := api.Produce(t.Context(), "t", records, client.ProduceOptions{})
	must(t, err)
	producer := api.NewProducer("t", client.ProducerOptions{})
	for _, record := range records {
		_, err := producer.Produce(t.Context(), record)
		must(t, err)
	}
	stored := readAll(t, api, "t")
	if diff := cmp.Diff(stored[:len(records)], stored[len(records):], cmpopts.IgnoreFields(openapi.Record{}, "Offset", "Timestamp")); diff != "" {
		t.Errorf("(-Produce +Producer):\n%s", diff)
	}
}

func TestAProducerSendsWhatArrivesDuringARequestInOneBatch(t *testing.T) {
	t.Parallel()
	held, requests, release := heldUntilReleased(t, startBroker(t, 1).ServeHTTP)
	api := connect(t, client.Config{}, held)
	producer := api.NewProducer("t", client.ProducerOptions{})
	for n := range 500 {
		_, err := producer.Send(t.Context(), number(n))
		must(t, err)
	}
	release()
	must(t, producer.Close(t.Context()))
	if sent, stored := requests.Load(), len(readAll(t, api, "t")); sent != 2 || stored != 500 {
		t.Errorf("%d requests stored %d records, want 2 and 500", sent, stored)
	}
	if _, err := producer.Send(t.Context(), number(0)); err == nil {
		t.Error("a closed producer took a record")
	}
}

func TestARefusedRecordDoesNotFailItsNeighbours(t *testing.T) {
	t.Parallel()
	broker := startBroker(t, 1)
	_, err := connect(t, client.Config{}, broker.ServeHTTP).AlterTopic(t.Context(), "t", openapi.TopicSettings{MaxRecordBytes: new(1024), Require: new("value != 13")})
	must(t, err)
	held, _, release := heldUntilReleased(t, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 4096 {
			http.Error(w, "a proxy's limit", http.StatusRequestEntityTooLarge)
			return
		}
		broker.ServeHTTP(w, r)
	})
	api := connect(t, client.Config{}, held)
	producer := api.NewProducer("t", client.ProducerOptions{})
	records := []struct {
		openapi.NewRecord
		want apierr.Code
	}{
		{number(0), ""},
		{number(1), ""},
		{openapi.NewRecord{ValueBase64: make([]byte, 1025)}, apierr.RecordTooLarge},
		{number(2), ""},
		{number(13), apierr.RecordInvalid},
		{openapi.NewRecord{}, apierr.InvalidRequest},
		{openapi.NewRecord{Value: []byte("0"), Partition: new(9)}, apierr.PartitionNotFound},
		{number(3), ""},
		{openapi.NewRecord{ValueBase64: make([]byte, 5000)}, apierr.Internal}, // the proxy's refusal has no code
		{number(4), ""},
	}
	pending := make([]client.PendingRecord, len(records))
	for i, record := range records {
		pending[i], err = producer.Send(t.Context(), record.NewRecord)
		must(t, err)
	}
	for _, unsendable := range []openapi.NewRecord{{Value: []byte("5}\n{\"value\":6")}, {Value: []byte("7"), Source: "s", Sequence: new(int64(1))}} {
		if _, err := producer.Send(t.Context(), unsendable); err == nil {
			t.Errorf("the producer took %+v", unsendable)
		}
	}
	release()
	for i, record := range records {
		at, err := pending[i].Wait(t.Context())
		if record.want == "" && (err != nil || fmt.Sprint(at.Offset) != string(record.Value)) ||
			record.want != "" && (!apierr.Is(err, record.want) || errors.Is(err, client.ErrUncertain)) {
			t.Errorf("record %d: got %+v, %v, want %q", i, at, err, record.want)
		}
	}
	if err := producer.Close(t.Context()); !apierr.Is(err, apierr.RecordTooLarge) || !strings.HasPrefix(err.Error(), "5 of") {
		t.Errorf("Close returned %v", err)
	}
	if got := values(readAll(t, api, "t")); got != "0 1 2 3 4" {
		t.Errorf("the topic has %s", got)
	}
}

// The topic's limit is lowered between two attempts, so the second is refused although the first
// stored its records. Sending the halves under new keys would store some of them again.
func TestABatchThatMayBeStoredIsNotSplit(t *testing.T) {
	t.Parallel()
	broker := startBroker(t, 1)
	direct := connect(t, client.Config{}, broker.ServeHTTP)
	var requests atomic.Int64
	held, _, release := heldUntilReleased(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 2 {
			defer direct.AlterTopic(t.Context(), "t", openapi.TopicSettings{MaxRecordBytes: new(1024)}) //nolint:errcheck // a failure shows in the result
			dropReplies(broker)(w, r)
		}
		broker.ServeHTTP(w, r)
	})
	producer := connect(t, client.Config{}, held).NewProducer("t", client.ProducerOptions{})
	for _, record := range []openapi.NewRecord{number(0), number(1), {ValueBase64: make([]byte, 2000)}} {
		_, err := producer.Send(t.Context(), record)
		must(t, err)
	}
	release()
	if err, stored := producer.Close(t.Context()), len(readAll(t, direct, "t")); !errors.Is(err, client.ErrUncertain) || stored != 3 {
		t.Errorf("got %v and %d records, want an uncertain error and 3", err, stored)
	}
}

func TestAFullProducerMakesCallersWaitAndCloseCanGiveUp(t *testing.T) {
	t.Parallel()
	arrived := make(chan struct{})
	producer := connect(t, client.Config{}, func(http.ResponseWriter, *http.Request) {
		close(arrived)
		<-t.Context().Done()
	}).NewProducer("t", client.ProducerOptions{BufferBytes: 2500})
	record := openapi.NewRecord{Value: []byte(`"` + strings.Repeat("x", 1000) + `"`)}
	var pending [3]client.PendingRecord
	for i := range pending {
		var err error
		pending[i], err = producer.Send(t.Context(), record)
		must(t, err)
	}
	<-arrived
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := producer.Send(ctx, record); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrUncertain) {
		t.Fatalf("Send with a full buffer returned %v", err)
	}
	if _, err := pending[2].Wait(ctx); !errors.Is(err, client.ErrUncertain) {
		t.Errorf("a Wait that ended early returned %v", err)
	}
	if err := producer.Close(ctx); !errors.Is(err, client.ErrUncertain) {
		t.Errorf("Close returned %v", err)
	}
	for i, wasSent := range []bool{true, false, false} {
		if _, err := pending[i].Wait(ctx); err == nil || errors.Is(err, client.ErrUncertain) != wasSent {
			t.Errorf("record %d: got %v", i, err)
		}
	}
}

func BenchmarkProducerFrom1000Goroutines(b *testing.B) {
	producer := connect(b, client.Config{}, startBroker(b, 1).ServeHTTP).NewProducer("t", client.ProducerOptions{})
	record := openapi.NewRecord{Key: new("user-10000"), Value: []byte(`{"id":1000000,"path":"/products/000001","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`)}
	b.SetParallelism(1000 / runtime.GOMAXPROCS(0))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(calls *testing.PB) {
		for calls.Next() {
			if _, err := producer.Produce(b.Context(), record); err != nil {
				b.Error(err)
				return
			}
		}
	})
}
