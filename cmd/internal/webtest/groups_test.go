package webtest

import (
	"testing"

	"github.com/millrace-mq/millrace/openapi"
)

func TestGroupIsResetAfterAPreview(t *testing.T) {
	s := newSite(t)
	s.createTopic("orders", 3, 3)
	s.produce("orders", numbered(0, 70)...)
	_, err := s.api.Poll(t.Context(), "orders", "billing", openapi.PollRequest{Member: "worker-1", AutoAck: true, Start: openapi.Latest, SessionTimeout: "1h"})
	must(t, err)
	s.produce("orders", numbered(70, 77)...)
	committed := func() (offsets []int64) {
		group, err := s.api.Group(t.Context(), "orders", "billing")
		must(t, err)
		for _, p := range group.Partitions {
			offsets = append(offsets, p.CommittedOffset)
		}
		return offsets
	}

	// The lag charts have bars from the first reply on.
	const bars = `() => [...document.querySelectorAll(".bars > div")].map((bar) => bar.title + " " + bar.firstChild.style.height)`
	p := s.visit("overview")
	awaitEqual(p, []string{"topic orders: 7 87.5%"}, bars)
	p.click("groups")
	p.sees("billing orders 1 member 7")
	p.click("billing")
	p.sees("worker-1 0–2 7")
	awaitEqual(p, []string{"partition 0: 3 75%", "partition 1: 2 50%", "partition 2: 2 50%"}, bars)
	p.sees("0 worker-1 30 33 3 steady")
	p.sees("Oldest unread Last commit")
	p.click("Over time")
	p.shows(".chart:has(.line) .series strong", "7")

	p.click("Reset offsets")
	p.sees("Choose where the group goes on")
	p.shows("dialog [aria-pressed=true]")
	p.call("user.disabledReason", "Reset")
	p.click("Oldest")
	p.sees("The group will replay 70 records and skip nothing. Partition Before After Effect 0 30 0 replays 30 1 20 0 replays 20 2 20 0 replays 20")
	p.click("End")
	p.sees("The group will replay nothing and skip 7 records.")
	p.click("Time")
	p.set("First record at or after", await[string](p, nil, `async (ms) => (await import("./assets/lib/format.js")).inputTime(ms)`, timeOf(63)))
	p.sees("The group will replay 7 records and skip nothing.")
	equal(t, committed(), []int64{30, 20, 20})
	p.click("Reset")
	p.sees("worker-1 0–2 14")
	equal(t, committed(), []int64{27, 18, 18})

	p.click("Reset offsets")
	p.click("Offset")
	p.set("Partition", "1")
	p.fill("Next offset to read", "x")
	p.sees(`"x" is not a whole number`)
	p.call("user.disabledReason", "Reset")
	p.fill("Next offset to read", "21")
	p.sees("1 18 21 skips 3")
	p.click("Reset")
	p.click("21")
	p.lists(valueOf(74))

	p.open("groups/orders/billing")
	p.click("Delete group")
	p.expect("status of 404") // a refresh may run just after the deletion
	p.click("Delete")
	p.sees("No consumer groups")
}
