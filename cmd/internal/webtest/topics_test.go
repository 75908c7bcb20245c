package webtest

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/millrace-mq/millrace/openapi"
)

func TestTopicIsCreatedChangedAndDeleted(t *testing.T) {
	s := newSite(t)
	p := s.visit("")
	p.sees("Create your first topic")
	p.click("Create topic")
	p.fill("Name", "orders")
	p.fill("Partitions", "2")
	p.fill("Replicas", "2")
	p.fill("Retention", "3d")
	p.fill("Segment size", "lots")
	p.click("Create")
	p.sees(`Segment size: "lots" is not a size`)
	p.fill("Segment size", "1.5 MiB")
	p.click("Create")
	p.sees("No records yet")

	p.click("settings")
	p.click("Change")
	awaitEqual(p, "1536 KiB", "user.value", "Segment size")
	p.fill("Partitions", "3")
	p.sees("More partitions send keys to other partitions")
	p.fill("Replicas", "3")
	// A refresh leaves the open form as it is.
	s.produce("orders", numbered(0, 2)...)
	p.sees("Records 2")
	awaitEqual(p, "Replicas", "user.focused")
	p.click("Save")
	p.sees("3 replicas each")
	topic, err := s.api.Topic(t.Context(), "orders")
	must(t, err)
	equal(t, topic, openapi.Topic{Name: "orders", ID: topic.ID, Partitions: 3, Replicas: 3, MinInSync: 2, Retention: "72h", SegmentBytes: 3 << 19, MaxRecordBytes: 1 << 20, IdempotencyWindow: "10m", Compression: "none"})

	p.click("partitions")
	p.shows("td .leader", "L", "L", "L")
	p.shows("td .follower", "✓", "✓", "✓", "✓", "✓", "✓")
	p.clickInRow("0", "Segments")
	p.sees("00000000000000000000.log")

	s.createTopic("payments", 1, 1)
	p.click("topics")
	p.shows("td .name", "orders", "payments")
	p.fill("Search topics", "PAY")
	p.shows("td .name", "payments")
	p.do(chromedp.Reload())
	p.shows("td .name", "payments")

	p.click("payments")
	p.click("settings")
	p.click("Delete topic")
	p.call("user.disabledReason", "Delete")
	p.fill("Type the topic's name to confirm", "payments")
	p.expect("status of 404") // a refresh may run just after the deletion
	p.click("Delete")
	p.shows("td .name", "orders")
}

// behindProxy starts a proxy that serves broker 1 only under a path prefix, and
// returns the URL of that prefix. The proxy calls watch before each request.
func (s *site) behindProxy(watch func(*http.Request)) string {
	target, err := url.Parse(s.Broker(1).URL)
	must(s.t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.StripPrefix("/tools/queue", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		watch(r)
		forward.ServeHTTP(w, r)
	})))
	s.t.Cleanup(proxy.Close)
	return proxy.URL + "/tools/queue/"
}

func TestKeyboardAloneWorksBehindAProxyThatAddsAPath(t *testing.T) {
	address, p := newOpenSite(t).behindProxy(func(*http.Request) {}), newPage(t)
	p.load(address)
	p.sees("Create your first topic")
	p.sees("curl -sS '" + address + "v1/topics'")
	p.tabTo("Skip to the content")
	p.press(kb.Enter)
	p.tabTo("Create topic")
	p.press(kb.Enter, "notes", kb.Enter)
	p.sees("No records yet")

	for _, value := range []string{"1", "2"} {
		p.tabTo("Produce")
		p.press(kb.Enter)
		p.tabTo("Value")
		p.press(value)
		p.tabTo("Produce")
		p.press(kb.Enter)
		p.shows("dialog")
		awaitEqual(p, "Produce", "user.focused")
	}
	p.lists("2", "1")
	p.tabTo("Open record 1 of partition 0")
	p.press(kb.Enter)
	p.shows("pre.value", "2")
	p.press(kb.ArrowDown)
	p.shows("pre.value", "1")
	p.press(kb.Tab)
	awaitEqual(p, "Close", "user.focused")
	p.press(kb.Escape)
	p.shows("pre.value")
	awaitEqual(p, "Open record 0 of partition 0", "user.focused")
}

func TestAMissingTopicLeadsBackToTheList(t *testing.T) {
	p := newOpenSite(t).visit("")
	p.expect("status of 404")
	p.open("topics/absent")
	p.shows(".empty p", `No topic "absent".`)
	p.click("All topics")
	p.sees("Create your first topic")
}
