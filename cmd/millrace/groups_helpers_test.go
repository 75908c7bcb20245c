package main_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

var groupsFull = flag.Bool("groups-full", false, "run the consumer group tests at full size, and hold them to their time limits")

func smallOrFull(small, full int) int {
	if *groupsFull {
		return full
	}
	return small
}

// groupCluster is a cluster of broker processes with a client that sends each call
// to a random broker.
type groupCluster struct {
	*testbed.Cluster
	t         testing.TB
	ctx       context.Context
	api       *client.Client
	transport *http.Transport
}

func startGroupCluster(t testing.TB, brokers int) *groupCluster {
	c := &groupCluster{Cluster: startBrokers(t, brokers), t: t, ctx: within(t, 3*testTimeout), transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
	t.Cleanup(c.transport.CloseIdleConnections)
	c.api, _ = c.connect()
	return c
}

// connect returns a new client and a kill function. After kill is called, none of
// the client's requests reach a broker, as if its process had been killed.
func (c *groupCluster) connect() (_ *client.Client, kill func()) {
	s := &randomBrokerTransport{urls: c.URLs(), next: c.transport}
	api, err := client.New(client.Config{URLs: c.URLs(), HTTPClient: &http.Client{Transport: s}})
	must(c.t, err)
	return api, func() { s.dead.Store(true) }
}

var errKilled = errors.New("the worker was killed")

// randomBrokerTransport sends each request to a randomly chosen broker.
type randomBrokerTransport struct {
	urls    []string
	next    http.RoundTripper
	dead    atomic.Bool
	refused atomic.Int64 // the id of the broker at which the last call failed
}

func (s *randomBrokerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if s.dead.Load() {
		return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody, Request: r}, nil
	}
	pick := rand.N(len(s.urls))
	if s.refused.Load() == int64(pick)+1 { // avoid the broker at which the last call failed
		pick = (pick + 1) % len(s.urls)
	}
	r = r.Clone(r.Context())
	r.URL.Host = strings.TrimPrefix(s.urls[pick], "http://")
	response, err := s.next.RoundTrip(r)
	if s.refused.Store(0); err != nil {
		s.refused.Store(int64(pick) + 1)
	}
	return response, err
}

// groupTopic is a topic in a groupCluster. Its poll, ack and expect methods use
// the consumer group named "g".
type groupTopic struct {
	*groupCluster
	name string
}

func (c groupCluster) topic(t testing.TB, name string, partitions int) groupTopic {
	t.Helper()
	c.t = t
	_, err := c.api.CreateTopic(c.ctx, name, openapi.TopicSettings{Partitions: &partitions})
	must(t, err)
	return groupTopic{&c, name}
}

// put appends n records to a partition, as one batch.
func (g groupTopic) put(partition, n int) {
	g.t.Helper()
	options := client.ValuesOptions{ProduceOptions: client.ProduceOptions{Partition: &partition}}
	_, err := g.api.ProduceValues(g.ctx, g.name, []byte(strings.Repeat("0\n", n)), options)
	must(g.t, err)
}

func (g groupTopic) poll(request openapi.PollRequest) openapi.PollReply {
	g.t.Helper()
	reply, err := g.api.Poll(g.ctx, g.name, "g", request)
	must(g.t, err)
	return reply
}

func (g groupTopic) ack(reply openapi.PollReply, offsets openapi.Offsets) error {
	return g.api.Ack(g.ctx, g.name, "g", openapi.AckRequest{Ack: reply.Ack, Offsets: offsets})
}

// awaitGroup waits until a group's description satisfies ok.
func (g groupTopic) awaitGroup(group string, ok func(openapi.Group) bool) {
	g.t.Helper()
	must(g.t, testbed.PollUntilOK(g.ctx, func() error {
		d, err := g.api.Group(g.ctx, g.name, group)
		if err == nil && !ok(d) {
			return fmt.Errorf("the group is %+v", d)
		}
		return err
	}))
}

func caughtUp(g openapi.Group) bool { return g.Lag != nil && *g.Lag == 0 }

// sharedBy returns a condition for awaitGroup: the group has the given number of
// members, every member owns a partition, and every partition has an owner.
func sharedBy(members int) func(openapi.Group) bool {
	return func(g openapi.Group) bool {
		return len(g.Members) == members &&
			!slices.ContainsFunc(g.Members, func(m openapi.GroupMember) bool { return len(m.Partitions) == 0 }) &&
			!slices.ContainsFunc(g.Partitions, func(p openapi.GroupPartition) bool { return p.Member == nil })
	}
}

// expect fails the test unless the reply holds exactly the records of partition 0
// with offsets in [first, end).
func (g groupTopic) expect(reply openapi.PollReply, first, end int64) {
	g.t.Helper()
	var got, want []string
	for _, r := range reply.Records {
		got = append(got, fmt.Sprint(r.Partition, ":", r.Offset))
	}
	for offset := first; offset < end; offset++ {
		want = append(want, fmt.Sprint("0:", offset))
	}
	if !slices.Equal(got, want) {
		g.t.Fatalf("got the records %v, want %v", got, want)
	}
}

func (g groupTopic) expectCommitted(want int64) {
	g.t.Helper()
	d, err := g.api.Group(g.ctx, g.name, "g")
	must(g.t, err)
	if got := d.Partitions[0].CommittedOffset; got != want {
		g.t.Fatalf("the committed offset is %d, want %d", got, want)
	}
}

func (g groupTopic) expectCode(err error, code apierr.Code) {
	g.t.Helper()
	if !apierr.Is(err, code) {
		g.t.Fatalf("got %v, want %s", err, code)
	}
}
