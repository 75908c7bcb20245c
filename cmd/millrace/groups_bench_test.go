package main_test

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// benchCalls is how many calls each reader makes in one iteration.
const benchCalls = 200

var ackField = regexp.MustCompile(`"ack":"([^"]+)"`)

// BenchmarkGroup compares group polls, each of which commits, with plain fetches.
// Each reader reads 100-byte records from its own partition, through random
// brokers. Replies are not decoded.
func BenchmarkGroup(b *testing.B) {
	for _, brokers := range []int{1, 3} {
		c := startGroupCluster(b, brokers)
		for _, shape := range []struct{ readers, limit int }{{1, 1}, {16, 1}, {4, 1000}} {
			r := newReaders(c.topic(b, fmt.Sprint("t", shape.readers), shape.readers), shape.readers, shape.limit)
			name := fmt.Sprintf("brokers=%d/readers=%d/limit=%d", brokers, shape.readers, shape.limit)
			b.Run(name+"/poll", func(b *testing.B) { r.measure(b, r.poll) })
			b.Run(name+"/fetch", func(b *testing.B) { r.measure(b, r.fetch) })
		}
	}
}

// readers are the members of a group whose assignment is stable, on a topic with
// benchCalls batches in each partition.
type readers struct {
	groupTopic
	web   *http.Client
	limit int
	acks  []string
}

func newReaders(g groupTopic, n, limit int) *readers {
	r := &readers{groupTopic: g, web: &http.Client{Transport: &randomBrokerTransport{urls: g.URLs(), next: g.transport}}, limit: limit, acks: make([]string, n)}
	for range 3 { // to join, to release partitions, and to claim released ones
		for i := range n {
			r.acks[i] = g.poll(openapi.PollRequest{Member: fmt.Sprint(i), Ack: r.acks[i], SessionTimeout: "1h"}).Ack
		}
	}
	batch := bytes.Repeat(fmt.Appendf(nil, "\"%098d\"\n", 0), limit)
	for i := range n * benchCalls {
		_, err := g.api.ProduceValues(g.ctx, g.name, batch, client.ValuesOptions{ProduceOptions: client.ProduceOptions{Partition: new(i % n)}})
		must(g.t, err)
	}
	return r
}

func (r *readers) measure(b *testing.B, call func(reader, round int, reply *bytes.Buffer) error) {
	for b.Loop() {
		_, err := r.api.ResetGroup(r.ctx, r.name, "g", openapi.ResetRequest{To: openapi.Earliest})
		must(b, err)
		var all errgroup.Group
		for reader := range r.acks {
			all.Go(func() (err error) {
				var reply bytes.Buffer
				for round := 0; round < benchCalls && err == nil; round++ {
					err = call(reader, round, &reply)
				}
				return err
			})
		}
		must(b, all.Wait())
	}
	calls := float64(b.N*len(r.acks)*benchCalls) / b.Elapsed().Seconds()
	b.ReportMetric(calls, "calls/s")
	b.ReportMetric(calls*float64(r.limit), "records/s")
}

func (r *readers) poll(reader, _ int, reply *bytes.Buffer) error {
	body := fmt.Sprintf(`{"member":"%d","ack":%q,"limit":%d}`, reader, r.acks[reader], r.limit)
	if err := r.call(http.MethodPost, "/groups/g/poll", body, reply); err != nil {
		return err
	}
	tail := reply.Bytes()[bytes.LastIndex(reply.Bytes(), []byte(`"member"`)):]
	r.acks[reader] = string(ackField.FindSubmatch(tail)[1])
	return nil
}

func (r *readers) fetch(reader, round int, reply *bytes.Buffer) error {
	return r.call(http.MethodGet, fmt.Sprintf("/partitions/%d/records?offset=%d&limit=%d", reader, round*r.limit, r.limit), "", reply)
}

func (r *readers) call(method, path, body string, reply *bytes.Buffer) error {
	request, err := http.NewRequestWithContext(r.ctx, method, r.Broker(1).URL+"/v1/topics/"+r.name+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Accept-Encoding", "identity")
	response, err := r.web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close() //nolint:errcheck // the body is only read
	reply.Reset()
	if _, err := reply.ReadFrom(response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK || reply.Len() < 150*r.limit {
		return fmt.Errorf("%s is no full batch: %.300s", response.Status, reply)
	}
	return nil
}
