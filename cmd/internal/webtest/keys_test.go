package webtest

import (
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
)

func TestATableIsCreatedCompactedBrowsedAndLookedUp(t *testing.T) {
	s := newOpenSite(t)
	p := s.visit("topics")
	look := func(name string) {
		if *screenshotDir != "" {
			p.screenshot(name)
		}
	}
	p.click("Create topic")
	p.fill("Name", "users")
	p.set("Compaction", "on")
	p.fill("Tombstone retention", "2d")
	p.set("Compression", "zstd")
	look("table-create")
	p.click("Create")
	p.sees("No records yet")
	topic, err := s.api.Topic(t.Context(), "users")
	must(t, err)
	equal(t, []any{topic.Compact, topic.TombstoneRetention, topic.Compression}, []any{true, "48h", "zstd"})

	s.produce("users", openapi.NewRecord{Key: new(".."), Value: []byte(`"<b>dots</b>"`)}, openapi.NewRecord{KeyBase64: []byte{0xff}, Value: []byte("null")})
	s.produce("users", slices.Repeat([]openapi.NewRecord{{Key: new("u7"), Value: []byte(`{"plan":"pro","seats":12}`)}}, 20_000)...)
	p.click("keys")
	p.fill("Key", "..")
	p.click("Look up")
	p.shows("pre.value", `"<b>dots</b>"`)
	p.fill("Key", "u7")
	p.click("Look up")
	p.sees("Offset 20001 in partition 0")
	look("table-key")
	p.set("Key as", "base64")
	p.fill("Key", "/w==")
	p.click("Look up")
	p.shows("pre.value", "null")
	p.expect("status of 404")
	p.click("Delete key")
	p.click("Delete")
	p.sees("This key has no value")

	p.click("Compact now")
	p.sees("KiB saved")
	p.sees("Records ≤ 20,003")
	p.click("records")
	p.lists("tombstone", `{"plan":"pro","seats":12}`, `"<b>dots</b>"`)
	p.click("Open record 20002 of partition 0")
	p.sees("It marks the key as deleted")
	look("table-records")
	p.open("topics/users/records?from=offset&at=1")
	p.lists(`{"plan":"pro","seats":12}`, "tombstone")
	p.click("partitions")
	p.sees("Compacted to")
	look("table-partitions")
	p.click("settings")
	p.click("Change")
	p.fill("Compact within", "1h")
	p.click("Save")
	p.sees("Compact within 1h")
	look("table-settings")
}
