package webtest

import (
	"testing"

	"github.com/millrace-mq/millrace/openapi"
)

func TestKilledBrokerIsReported(t *testing.T) {
	s := newSite(t, "--lease-ttl", "6s")
	s.createTopic("orders", 3, 3)
	s.createTopic("pairs", 3, 2)
	s.createTopic("scratch", 3, 1)
	s.produce("orders", numbered(0, 20)...)
	p := s.visit("")
	p.sees("Healthy. Every partition has a leader")
	s.Broker(3).Kill()
	p.sees("Partly offline. Broker 3 is down. 1 partition is offline. 2 partitions are read-only.")
	p.sees("Brokers up 2 of 3")
	p.click("topics")
	p.sees("orders 3 under-replicated")
	p.sees("pairs 2 read-only")
	p.sees("scratch 1 offline")
	p.click("scratch")
	p.sees("These partitions have no leader just now, and are left out")
	p.open("topics/orders/partitions")
	p.shows("td .down", "×", "×", "×")
	p.sees("Records 20")
	p.click("records")
	p.lists(values(19, -1, 20)...)

	t.Log("a tail outlasts the broker that served the page")
	must(t, s.Broker(3).Start())
	p.sees("Healthy")
	p.click("Live")
	p.sees("20 received")
	p.expect("net::ERR_", "status of 503")
	s.Broker(1).Kill()
	p.sees("The broker that served this page does not answer")
	must(t, s.Broker(1).Start())
	s.produce("orders", numbered(20, 21)...)
	p.lists(values(20, -1, 21)...)
}

func TestBrokerIsDrainedRefilledAndForgotten(t *testing.T) {
	s := newSite(t)
	s.createTopic("orders", 3, 2)
	s.produce("orders", numbered(0, 20)...)
	p := s.visit("brokers")
	replicas := func(want ...string) { t.Helper(); p.shows("[aria-label=Brokers] td:nth-child(6)", want...) }
	p.sees("feature level 2")
	p.shows("[aria-label=Brokers] td:nth-child(7)", "none", "none", "none")
	p.shows("[aria-label=Brokers] td:nth-child(8)", "2", "2", "2")
	drain := func() {
		t.Helper()
		p.clickInRow("3", "Drain")
		p.sees("This is a dry run: 2 copies would move")
		p.click("Drain")
		p.sees("Up, drained")
		replicas("3", "3", "0")
	}
	drain()
	awaitEqual(p, "Drain the broker first", "user.disabledReason", "Forget")
	p.clickInRow("3", "Undrain")
	p.click("Undrain")
	p.click("Rebalance")
	p.sees("This is a dry run: 2 copies would move")
	replicas("3", "3", "0")
	p.click("Start")
	replicas("2", "2", "2")
	p.sees("Nothing is moving")

	drain()
	must(t, s.Broker(3).Stop(t.Context()))
	p.clickInRow("3", "Forget")
	p.click("Forget")
	replicas("3", "3")
	p.click("topics")
	p.click("orders")
	p.lists(values(19, -1, 20)...)
}

func TestMoveShowsItsProgressAndIsCancelled(t *testing.T) {
	s := newSite(t, "--move-bytes-per-second", "16KiB")
	s.createTopic("orders", 1, 2)
	for range 100 {
		s.produce("orders", openapi.NewRecord{ValueBase64: make([]byte, 80<<10)})
	}
	_, err := s.api.AlterTopic(t.Context(), "orders", openapi.TopicSettings{Replicas: new(3)})
	must(t, err)
	p := s.visit("brokers")
	p.sees("orders 0 add on")
	awaitEqual(p, true, `() => { const percent = document.querySelector("[role=progressbar]").ariaValueNow; return percent > 0 && percent < 100; }`)
	p.click("Cancel moves")
	p.click("Cancel them")
	p.sees("Nothing is moving")
	partition, err := s.api.Partition(t.Context(), "orders", 0)
	must(t, err)
	equal(t, len(partition.Replicas), 2)
}
