package webtest

import (
	"fmt"
	"testing"
)

func TestSourcesArePagedAndForgotten(t *testing.T) {
	s := newOpenSite(t)
	s.createTopic("totals", 1, 1)
	p := s.visit("topics/totals/sources")
	p.sees("No sources")
	records := numbered(0, 51)
	for i := range records {
		records[i].Partition = nil
		records[i].Source, records[i].Sequence = fmt.Sprintf("job-%02d", i), new(int64(1<<63-1-i))
	}
	s.produce("totals", records...)
	p.click("partitions")
	p.sees("Generation")
	p.click("sources")
	p.sees("9223372036854775807")
	p.click("Next page")
	p.shows("td.mono", "job-50")
	p.click("Forget")
	p.click("Forget source")
	p.sees("No more sources")
	p.click("Previous page")
	p.sees("job-00")

	p.click("settings")
	p.click("Change")
	p.fill("Idempotency window", "2d")
	p.fill("Require", `value.n > 0 && key != "<b>"`)
	p.click("Save")
	p.shows(".setting code", `value.n > 0 && key != "<b>"`)
	topic, err := s.api.Topic(t.Context(), "totals")
	must(t, err)
	equal(t, topic.IdempotencyWindow, "48h")
}
