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

	p := s.visit("groups")
	p.sees("billing orders 1 member 7")
	p.click("billing")
	p.sees("worker-1 0–2 7")
	p.sees("0 worker-1 30 33 3 steady")

	p.click("Reset offsets")
	p.sees("0 30 0 replays 30 1 20 0 replays 20 2 20 0 replays 20 The group will read 70 records again.")
	p.click("End")
	p.sees("The group will skip 7 records.")
	p.click("Time")
	p.set("First record at or after", await[string](p, nil, `async (ms) => (await import("./assets/lib/format.js")).inputTime(ms)`, timeOf(63)))
	p.sees("The group will read 7 records again.")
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
