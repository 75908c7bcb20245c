package webtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

func (p *page) filter(kind, text string) {
	p.t.Helper()
	p.set("Kind of filter", kind)
	p.fill("Filter", text)
	p.click("Search")
}

func TestRecordsAreBrowsedFilteredAndTailed(t *testing.T) {
	s := newSite(t)
	s.createTopic("orders", 4, 3) // the fourth partition stays empty
	s.produce("orders", numbered(0, 3000)...)
	p := s.visit("topics/orders")
	p.lists(values(2999, -1, 50)...)
	s.produce("orders", numbered(3000, 3010)...) // new records must not shift the pages
	p.click("Next page")
	p.lists(values(2949, -1, 50)...)
	p.click("Previous page")
	p.lists(values(2999, -1, 50)...)
	p.click("Refresh")
	p.lists(values(3009, -1, 50)...)
	p.click("Oldest")
	p.lists(values(0, 1, 50)...)
	p.click("Next page")
	p.lists(values(50, 1, 50)...)
	p.open(fmt.Sprintf("topics/orders?from=time&at=%d", timeOf(2990)))
	p.lists(values(2990, 1, 20)...)
	p.open("topics/orders?from=offset&partition=1&at=858")
	p.lists(valueOf(3004), valueOf(3007))

	p.open("topics/orders")
	p.filter("cel", "value.n % 1000 == 7")
	p.lists(values(3007, -1000, 4)...)
	p.sees("searched 3,010 of 3,010 records")
	p.filter("cel", "value.n < 400 // a dense run, far from the end")
	p.lists(values(399, -1, 50)...)
	p.click("Next page")
	p.lists(values(349, -1, 50)...)
	p.filter("cel", "value.absent > 1")
	p.sees("the filter could not be evaluated on 3,010")
	p.filter("", `"N":123`)
	p.lists(append(values(1239, -1, 10), valueOf(123))...)
	p.do(chromedp.Reload())
	p.lists(append(values(1239, -1, 10), valueOf(123))...)
	p.expect("status of 400")
	p.filter("cel", "value.n >> 1")
	awaitEqual(p, true, `() => /^ *value.n >> 1\n *\^/.test(user.texts("[role=alert] pre"))`)

	p.open("topics/orders?from=live&match=cel&q=value.n>=3009")
	p.lists(valueOf(3009))
	s.produce("orders", numbered(3010, 3013)...)
	p.lists(values(3012, -1, 4)...)
	p.click("Pause")
	s.produce("orders", numbered(3013, 3500)...)
	p.sees("Records 3,500")
	p.lists(values(3012, -1, 4)...)
	p.click("Resume")
	p.lists(values(3499, -1, 100)...)
	p.sees("491 received")

	// A tail that has fallen far behind skips to the end.
	p.open("topics/orders?from=live")
	p.sees("39 received")
	p.click("Pause")
	s.produce("orders", numbered(3500, 30_000)...)
	p.click("Resume")
	p.sees("skipped ahead")
	p.shows("tbody tr:first-child td.value", valueOf(29_999))
}

func TestPagesHoldEachRecordOnceWhateverItsTime(t *testing.T) {
	s := newOpenSite(t)
	s.createTopic("orders", 3, 1)
	records := numbered(0, 130)
	for n := range records {
		records[n].Timestamp = new(timeOf(n * 37 % 11))
	}
	s.produce("orders", records...)
	p := s.visit("")
	for _, from := range []string{"newest", "oldest"} {
		p.open("topics/orders?from=" + from)
		var listed []string
		for page := 1; page <= 3; page++ {
			p.sees(fmt.Sprintf("Refresh %d records", min(50, 130-len(listed))))
			listed = append(listed, await[[]string](p, nil, "user.texts", "td.value")...)
			if page < 3 {
				p.click("Next page")
			}
		}
		p.call("user.disabledReason", "Next page")
		equal(t, slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(values(0, 1, 130))))
	}
}

func TestPagingPassesOverWhatRetentionHasRemoved(t *testing.T) {
	s := newOpenSite(t)
	_, err := s.api.CreateTopic(t.Context(), "orders", openapi.TopicSettings{SegmentBytes: new(int64(4096))})
	must(t, err)
	for batch := range slices.Chunk(values(0, 1, 2000), 100) {
		_, err := s.api.ProduceValues(t.Context(), "orders", []byte(strings.Join(batch, "\n")), client.ValuesOptions{})
		must(t, err)
	}
	_, err = s.api.ResetGroup(t.Context(), "orders", "slow", openapi.ResetRequest{To: openapi.Earliest})
	must(t, err)
	p := s.visit("topics/orders?from=oldest")
	p.lists(values(0, 1, 50)...)
	_, err = s.api.AlterTopic(t.Context(), "orders", openapi.TopicSettings{RetentionBytes: new(int64(8192))})
	must(t, err)
	p.until(func() bool {
		partition, err := s.api.Partition(t.Context(), "orders", 0)
		must(t, err)
		return *partition.StartOffset > 50
	})
	p.expect("status of 416")
	p.click("Next page")
	p.sees("Retention has removed records of partition 0")
	p.sees("Refresh 50 records")
	first := await[int](p, nil, `() => Number(user.texts("td.offset")[0])`)
	equal(t, first > 50, true)
	equal(t, await[[]string](p, nil, "user.texts", "td.value")[0], valueOf(first))

	// Records that retention has removed do not count as skipped.
	p.open("groups/orders/slow")
	p.click("Reset offsets")
	p.click("Oldest")
	p.sees("The group will replay nothing and skip nothing.")
}

func TestSearchStopsAndGoesOn(t *testing.T) {
	s := newOpenSite(t)
	s.createTopic("orders", 3, 1)
	s.produce("orders", numbered(0, 2000)...)
	s.produce("orders", openapi.NewRecord{Value: json.RawMessage(`0`), Headers: map[string]string{"Trace": "Needle"}})
	var fetches atomic.Int64
	address := s.behindProxy(func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/records") && fetches.Add(1) == 5 {
			<-r.Context().Done()
		}
	})
	p := newPage(t)
	p.load(address + "#/topics/orders?q=needle")
	p.lists("0")
	awaitEqual(p, true, `() => document.querySelector("[role=progressbar]").ariaValueNow < 100`)
	p.until(func() bool { return fetches.Load() >= 5 })
	p.click("Stop")
	p.click("Continue")
	p.sees("Refresh 1 match searched 2,001 of 2,001 records")
}

func TestPollingKeepsNoConnectionStopsWithItsScreenAndPausesInAHiddenTab(t *testing.T) {
	s := newOpenSite(t)
	s.createTopic("orders", 3, 1)
	var waiting, ended atomic.Int64
	address := s.behindProxy(func(r *http.Request) {
		if r.URL.Query().Has("wait") {
			t.Errorf("%s would keep one of the browser's six connections", r.URL)
		}
		if r.URL.Query().Has("cursor") && strings.Contains(r.URL.Path, "/orders/") {
			waiting.Add(1)
			<-r.Context().Done()
			ended.Add(1)
		}
	})
	p := newPage(t)
	p.load(address + "#/topics/orders?from=live")
	p.until(func() bool { return waiting.Load() >= 1 })
	p.open("brokers")
	p.until(func() bool { return ended.Load() >= 1 })

	// Tabs share their connections, so these tails stand for more tabs than there are connections.
	s.createTopic("quiet", 1, 1)
	s.produce("quiet", numbered(0, 1)...)
	p.call(`async () => {
		const { Tail } = await import("./assets/records/tail.js");
		window.tails = Array.from({ length: 8 }, () => new Tail({ topic: "quiet", partition: null }, 1, new AbortController().signal));
	}`)
	const received = "() => tails.map((tail) => tail.received)"
	awaitEqual(p, slices.Repeat([]int{1}, 8), received)
	p.open("topics")
	p.sees("quiet In sync")
	s.produce("quiet", numbered(7, 8)...)
	awaitEqual(p, slices.Repeat([]int{2}, 8), received)

	// A headless tab is never hidden, so the test overrides document.hidden.
	awaitEqual(p, []int{1, 2}, `async () => {
		const { watch, refresh } = await import("./assets/lib/watch.js");
		const hide = (value) => Object.defineProperty(document, "hidden", { value, configurable: true }).dispatchEvent(new Event("visibilitychange"));
		let loads = 0;
		watch(new AbortController().signal, 3_600_000, async () => loads++);
		hide(true);
		refresh();
		await user.drawn();
		const whileHidden = loads;
		hide(false);
		await user.drawn();
		return [whileHidden, loads];
	}`)
}
