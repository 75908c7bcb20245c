package client_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startBroker returns the API of a real broker that has the topic "t".
func startBroker(t testing.TB, partitions int) http.Handler {
	server := httptest.NewUnstartedServer(nil)
	broker, err := cluster.Start(t.Context(), cluster.Config{DataDir: t.TempDir(), Advertise: "http://" + server.Listener.Addr().String()})
	must(t, err)
	server.Config.Handler = handlers.New(broker, handlers.Config{})
	server.Start()
	t.Cleanup(func() {
		server.Close()
		must(t, broker.Close())
	})
	_, err = broker.CreateTopic(t.Context(), "t", cluster.TopicSettings{Partitions: &partitions})
	must(t, err)
	return server.Config.Handler
}

// connect starts a server for each handler, and returns a Client with all their URLs.
func connect(t testing.TB, config client.Config, servers ...http.HandlerFunc) *client.Client {
	for _, handler := range servers {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		config.URLs = append(config.URLs, server.URL)
	}
	api, err := client.New(config)
	must(t, err)
	return api
}

// dropReplies lets the broker handle each request, and then closes the connection without
// replying.
func dropReplies(broker http.Handler) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		broker.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
}

func values(records []openapi.Record) string {
	texts := make([]string, len(records))
	for i, r := range records {
		texts[i] = string(r.Value)
	}
	return strings.Join(texts, " ")
}

func TestRecordsComeBackAsTheyWereSent(t *testing.T) {
	api := connect(t, client.Config{}, startBroker(t, 1).ServeHTTP)
	sent := []openapi.NewRecord{
		{ValueBase64: []byte{}, KeyBase64: []byte{0xff}},
		{ValueBase64: []byte{0}, Key: new(""), Headers: map[string]string{"a": "b"}},
	}
	for _, value := range []string{`90071992547409931`, `1e400`, `null`, `""`, `{}`, `{"b":1.10,"b":"<\u0041\ud800>"}`} {
		sent = append(sent, openapi.NewRecord{Value: json.RawMessage(value)})
	}
	_, err := api.Produce(t.Context(), "t", sent, client.ProduceOptions{})
	must(t, err)

	page, err := api.FetchPartition(t.Context(), "t", 0, client.Query{})
	must(t, err)
	var fetched []openapi.NewRecord
	for _, r := range page.Records {
		fetched = append(fetched, openapi.NewRecord{Key: r.Key, KeyBase64: r.KeyBase64, Value: r.Value, ValueBase64: r.ValueBase64, Headers: r.Headers})
	}
	if diff := cmp.Diff(sent, fetched); diff != "" {
		t.Errorf("(-sent +fetched):\n%s", diff)
	}
	var streamed []openapi.Record
	for r, err := range api.Stream(t.Context(), "t", nil, client.Query{}) {
		must(t, err)
		streamed = append(streamed, r)
	}
	if diff := cmp.Diff(page.Records, streamed); diff != "" {
		t.Errorf("(-fetched +streamed):\n%s", diff)
	}
}

func TestAProduceWhoseReplyIsLostIsStoredOnce(t *testing.T) {
	broker := startBroker(t, 4)
	badGateway := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", http.StatusBadGateway) }
	api := connect(t, client.Config{}, dropReplies(broker), badGateway, broker.ServeHTTP)
	reply, err := api.ProduceValues(t.Context(), "t", []byte("1 2"), client.ValuesOptions{})
	must(t, err)
	page, err := api.FetchTopic(t.Context(), "t", client.Query{})
	if err != nil || reply.Count != 2 || values(page.Records) != "1 2" {
		t.Errorf("got %+v, then %q, %v", reply, values(page.Records), err)
	}
}

func TestAnErrorSaysWhetherRecordsMayBeStored(t *testing.T) {
	broker := startBroker(t, 1)
	lossy := connect(t, client.Config{RetryFor: 50 * time.Millisecond}, dropReplies(broker))
	if _, err := lossy.ProduceValues(t.Context(), "t", []byte("1"), client.ValuesOptions{}); !errors.Is(err, client.ErrUncertain) {
		t.Errorf("with every reply lost: got %v", err)
	}
	api := connect(t, client.Config{}, broker.ServeHTTP)
	_, err := api.Produce(t.Context(), "t", []openapi.NewRecord{{Value: []byte("2")}}, client.ProduceOptions{Partition: new(0), ExpectedOffset: new(int64(0))})
	if !apierr.Is(err, apierr.OffsetConflict) || errors.Is(err, client.ErrUncertain) {
		t.Errorf("at a taken offset: got %v", err)
	}
	_, err = api.FetchPartition(t.Context(), "t", 0, client.Query{Start: client.At(5)})
	if brokerErr, ok := errors.AsType[*client.Error](err); !ok || brokerErr.Code != apierr.OffsetOutOfRange || *brokerErr.EndOffset != 1 {
		t.Errorf("past the end: got %v", err)
	}
}

func TestANonIdempotentCallIsNotRetriedAfterALostReply(t *testing.T) {
	broker := startBroker(t, 1)
	api := connect(t, client.Config{}, dropReplies(broker), broker.ServeHTTP)
	if _, err := api.CreateTopic(t.Context(), "new", openapi.TopicSettings{}); err == nil || apierr.Is(err, apierr.TopicExists) {
		t.Errorf("got %v, want the lost connection", err)
	}
}

func TestListsFollowEveryPageAndCarryTheToken(t *testing.T) {
	broker := startBroker(t, 5)
	api := connect(t, client.Config{Token: "secret"}, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "Bearer secret" {
			t.Errorf("got Authorization %q", got)
		}
		r.URL.RawQuery += "&limit=2"
		broker.ServeHTTP(w, r)
	})
	partitions, err := api.Partitions(t.Context(), "t")
	if err != nil || len(partitions) != 5 || partitions[4].Partition != 4 {
		t.Errorf("got %+v, %v", partitions, err)
	}
}

func TestCallsOnASinglePartition(t *testing.T) {
	api := connect(t, client.Config{}, startBroker(t, 2).ServeHTTP)
	options := client.ValuesOptions{Format: client.FormatNDJSON, SkipInvalid: true, ProduceOptions: client.ProduceOptions{Partition: new(1), Detail: true}}
	reply, err := api.ProduceValues(t.Context(), "t", []byte("[1]\noops\n[2]\n"), options)
	if err != nil || len(reply.Records) != 2 || len(reply.Skipped) != 1 {
		t.Fatalf("produce: got %+v, %v", reply, err)
	}
	if page, err := api.FetchTopic(t.Context(), "t", client.Query{Start: client.AtEach(reply.Records[1])}); err != nil || values(page.Records) != "[2]" {
		t.Errorf("fetch: got %+v, %v", page, err)
	}
	if p, err := api.Partition(t.Context(), "t", 1); err != nil || *p.EndOffset != 2 {
		t.Errorf("partition: got %+v, %v", p, err)
	}
	if segments, err := api.Segments(t.Context(), "t", 1); err != nil || len(segments) != 1 {
		t.Errorf("segments: got %+v, %v", segments, err)
	}
	if p, err := api.ElectLeader(t.Context(), "t", 1, openapi.ElectRequest{Broker: 1}); err != nil || *p.Leader != 1 {
		t.Errorf("elect: got %+v, %v", p, err)
	}
}

func TestAStreamCutBetweenRecordsEndsWithAnError(t *testing.T) {
	api := connect(t, client.Config{}, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, `{"value":1}`)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	var errs []error
	for _, err := range api.Stream(t.Context(), "t", nil, client.Query{}) {
		errs = append(errs, err)
	}
	if len(errs) != 2 || errs[0] != nil || errs[1] == nil {
		t.Errorf("got %v, want a record and then an error", errs)
	}
}

func TestFollowFromLatestMissesNothingWhenRepliesAreLost(t *testing.T) {
	for _, partition := range []*int{nil, new(0)} {
		broker := startBroker(t, 1)
		writer := connect(t, client.Config{}, broker.ServeHTTP)
		var requests atomic.Int64
		api := connect(t, client.Config{}, func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1)%2 == 0 {
				dropReplies(broker)(w, r)
			}
			broker.ServeHTTP(w, r)
		})
		produce := func(value int) {
			_, err := writer.ProduceValues(t.Context(), "t", fmt.Append(nil, value), client.ValuesOptions{})
			must(t, err)
		}
		produce(0)
		var got []openapi.Record
		for page, err := range api.Follow(t.Context(), "t", partition, client.Query{Start: client.Latest()}) {
			must(t, err)
			if got = append(got, page.Records...); len(got) >= 3 {
				break
			}
			produce(len(got) + 1)
		}
		if values(got) != "1 2 3" {
			t.Errorf("got %q", values(got))
		}
	}
}

// The handlers in this test end their replies cleanly, as a proxy does that
// cannot tell that its connection to the broker broke.
func TestAStreamNeedsItsEndMarkerOnlyIfTheBrokerPromisedOne(t *testing.T) {
	const record, marker = `{"value":{"end":true}}` + "\n", `{"end":true}` + "\n"
	for _, c := range []struct {
		promised, body string
		records        int
		fails          bool
	}{
		{"true", record + marker, 1, false},
		{"true", marker, 0, false},
		{"true", record, 1, true},
		{"true", record + marker[:5], 1, true},
		{"true", "", 0, true},
		{"", record, 1, false},          // an older broker
		{"", record + marker, 1, false}, // a proxy dropped the response header
	} {
		api := connect(t, client.Config{}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Millrace-End-Marker", c.promised)
			_, _ = fmt.Fprint(w, c.body)
		})
		records, failed := 0, false
		for _, err := range api.Stream(t.Context(), "t", nil, client.Query{}) {
			if failed = err != nil; !failed {
				records++
			}
		}
		if records != c.records || failed != c.fails {
			t.Errorf("%+v: got %d records, failed %v", c, records, failed)
		}
	}
}

func TestAJSONReplyThatAProxyEndsEarlyIsFetchedAgain(t *testing.T) {
	broker := startBroker(t, 1)
	truncated := func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"records":[{"value":1}`) }
	page, err := connect(t, client.Config{}, truncated, broker.ServeHTTP).FetchTopic(t.Context(), "t", client.Query{})
	if err != nil || len(page.Records) != 0 {
		t.Errorf("got %+v and %v, want the empty topic", page, err)
	}
}
