package webtest

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var (
	screenshotDir = flag.String("screenshots", "", "save a picture of every screen in this folder")
	chartTime     = flag.Duration("chart-time", 20*time.Second, "how long the charts fill before their picture is taken")
)

// screenshot saves pictures of the screen in both themes, and at a phone's and a tablet's width.
// It fails the test if the page is wider than the window.
func (p *page) screenshot(name string) {
	p.t.Helper()
	p.shows(".loading, .toast")
	for _, look := range []struct {
		name, theme   string
		width, height int64
	}{{"phone", "light", 390, 844}, {"tablet", "dark", 820, 860}, {"dark", "dark", 1360, 860}, {"light", "light", 1360, 860}} {
		command(p, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.theme}}})
		p.do(chromedp.EmulateViewport(look.width, look.height))
		p.call("user.drawn")
		picture, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		must(p.t, err)
		must(p.t, os.WriteFile(filepath.Join(*screenshotDir, name+"-"+look.name+".png"), picture, 0o644))
		if await[bool](p, nil, "() => document.documentElement.scrollWidth > innerWidth") {
			p.t.Errorf("%s is wider than the %s window", name, look.name)
		}
	}
}

// every repeats a step until the test ends.
func (s *site) every(interval time.Duration, step func(ctx context.Context, i int)) {
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	running.Go(func() {
		ticks := time.NewTicker(interval)
		defer ticks.Stop()
		for i := 0; s.t.Context().Err() == nil; i++ {
			step(s.t.Context(), i)
			<-ticks.C
		}
	})
}

func orders(count int) []openapi.NewRecord {
	records := make([]openapi.NewRecord, count)
	for i := range records {
		user := fmt.Sprintf("u%d", 1000+rand.N(9000))
		value := fmt.Sprintf(`{"amount":%d.%d0,"currency":"EUR","id":%d,"user":%q,"items":[{"sku":"A-%d","quantity":%d}],"gift":%t,"coupon":null}`,
			rand.N(900), rand.N(10), 90071992547409931+rand.Int64N(1<<20), user, 100+rand.N(900), 1+rand.N(4), rand.N(5) == 0)
		records[i] = openapi.NewRecord{Key: &user, Value: json.RawMessage(value), Headers: map[string]string{"trace": fmt.Sprintf("%012x", rand.Int64N(1<<48))}}
	}
	return records
}

// startTraffic creates topics with producers of varying rate, and consumer groups
// that lag behind them. Failed calls are ignored, so a killed broker only causes a
// dip in the charts.
func (s *site) startTraffic() {
	for rank, topic := range []string{"page-views", "orders", "payments", "audit-log"} {
		s.createTopic(topic, []int{6, 6, 3, 1}[rank], 2)
		mean := 160 >> (2 * rank)
		s.every(250*time.Millisecond, func(ctx context.Context, i int) {
			wave := 1 + 0.35*math.Sin(float64(i)/float64(22+9*rank)) + 0.2*rand.Float64()
			_, _ = s.api.Produce(ctx, topic, orders(int(wave*float64(mean))), client.ProduceOptions{})
		})
	}
	s.createTopic("thumbnails", 2, 2)
	s.createTopic("alerts", 1, 2)
	s.produce("thumbnails", openapi.NewRecord{Partition: new(0), KeyBase64: []byte{0, 7}, ValueBase64: []byte("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x40\x00\x00\x00\x40\x08\x06\x00\x00\x00\xaaiq\xde")})
	for _, w := range []struct {
		topic, group, member string
		limit                int
	}{{"page-views", "analytics", "etl-1", 350}, {"orders", "billing", "worker-1", 35}, {"orders", "billing", "worker-2", 40}, {"orders", "search-index", "indexer", 100}, {"payments", "fraud-check", "scorer", 30}} {
		request := openapi.PollRequest{Member: w.member, Limit: &w.limit}
		s.every(500*time.Millisecond, func(ctx context.Context, _ int) {
			if reply, err := s.api.Poll(ctx, w.topic, w.group, request); err == nil {
				request.Ack = reply.Ack
			}
		})
	}
}

// needScreenshotDir creates the folder for screenshots, or skips the test if none was given.
func needScreenshotDir(t *testing.T) {
	if *screenshotDir == "" {
		t.Skip("give -screenshots FOLDER")
	}
	must(t, os.MkdirAll(*screenshotDir, 0o755))
}

// shot names a picture, and says which screen to open, which button to click and which text to wait for.
type shot struct{ name, screen, button, text string }

func (p *page) screenshots(shots []shot) {
	p.t.Helper()
	for _, shot := range shots {
		p.open(shot.screen)
		if shot.button != "" {
			p.click(shot.button)
		}
		p.sees(shot.text)
		p.screenshot(shot.name)
		if shot.button != "" {
			p.click("Cancel")
		}
	}
}

func TestScreenshots(t *testing.T) {
	needScreenshotDir(t)
	s, p := newSite(t, "--move-bytes-per-second", "200KiB", "--lease-ttl", "4s"), newPage(t)
	p.expect("status of")
	p.load(s.Broker(1).URL)
	p.sees("Sign in")
	p.screenshot("sign-in")
	p.signIn(s.secrets["admin:*"])
	p.sees("Create your first topic")
	p.screenshot("first-topic")
	p.screenshots([]shot{{"empty-topics", "topics", "", "Create your first"}, {"empty-groups", "groups", "", "No consumer groups"}, {"empty-queues", "queues", "", "No queues"}})
	p.open("overview")
	s.startTraffic()
	time.Sleep(*chartTime)

	p.screenshots([]shot{
		{"overview", "overview", "", "Busiest topics"},
		{"overview-lag", "overview?lag=time", "", "Busiest topics"},
		{"groups", "groups", "", "fraud-check"},
		{"topics", "topics", "", "In sync"},
		{"create", "topics", "Create topic", "Create a topic"},
		{"offset", "topics/orders/records?partition=2&from=offset&at=10", "", "50 records"},
		{"filter", "topics/orders/records?match=cel&q=value.amount%20%3E%20850", "", "matches"},
		{"bad-filter", "topics/orders/records?match=cel&q=value.amount%20%3E%3E%201", "", "Try again"},
		{"tail", "topics/orders/records?from=live", "", "received"},
		{"produce", "topics/orders/records", "Produce", "Produce to"},
		{"partitions", "topics/orders/partitions?segments=1", "", ".log"},
		{"traffic", "topics/orders/traffic", "", "now"},
		{"settings", "topics/orders/settings", "", "Segment size"},
		{"change", "topics/orders/settings", "Change", "Change orders"},
		{"delete", "topics/orders/settings", "Delete topic", "permanently"},
		{"bytes", "topics/thumbnails/records?open=0:0", "", "Base64"},
		{"produce-again", "topics/orders/records?open=0:0", "Produce again", "Choose a topic"},
		{"sources", "topics/orders/sources", "", "No sources"},
		{"no-records", "topics/alerts", "", "No records yet"},
		{"not-found", "topics/absent", "", "Not found"},
		{"reset", "groups/orders/billing", "Reset offsets", "Choose where"},
		{"group", "groups/orders/billing", "", "worker-2"},
		{"brokers", "brokers", "", "Nothing is moving"},
	})

	p.open("topics/orders/records?match=cel&q=value.amount%20%3E%20890")
	p.sees("Refresh")
	p.call(`() => document.querySelector(".records tr:nth-child(4)").click()`)
	p.screenshot("record") // docs/dashboard.png is the light one, reduced to 128 colours.
	p.open("groups/orders/billing")
	p.click("Reset offsets")
	p.click("Oldest")
	p.screenshot("reset-preview")
	long := strings.Repeat("a-very-long-name.", 12)[:200]
	s.createTopic(long, 1, 2)
	p.open("topics/" + long)
	p.screenshot("long-name")
	p.open("brokers")
	p.clickInRow("2", "Drain")
	p.screenshot("drain")
	p.click("Drain")
	p.sees("to go")
	p.screenshot("moves")
	p.click("Cancel moves")
	p.screenshot("cancel")
	p.click("Cancel them")
	p.click("Rebalance")
	p.screenshot("rebalance")
	p.click("Cancel")
	s.Broker(3).Kill()
	p.open("overview")
	p.sees("Broker 3 is down")
	p.screenshot("broker-down")
	p.open("topics/orders/partitions")
	p.screenshot("partitions-degraded")
}

func TestScreenshotsOfManyTopics(t *testing.T) {
	needScreenshotDir(t)
	s := newOpenSite(t)
	s.createManyTopics()
	s.createTopic("clicks", 100, 1)
	for i := range 60 {
		topic := fmt.Sprintf("topic-%04d", i)
		if i == 0 {
			topic = "clicks"
		}
		s.produce(topic, orders(3000/(i+1))...)
		s.createQueue(topic, "worker", openapi.QueueSettings{})
		_, err := s.api.ResetGroup(t.Context(), topic, "reader", openapi.ResetRequest{To: openapi.Earliest})
		must(t, err)
	}
	p := s.visit("overview")
	p.screenshots([]shot{
		{"many-overview", "overview", "", "others"},
		{"many-topics", "topics", "", "topic-0048 In sync"},
		{"many-groups", "groups", "", "topic-0048"},
		{"many-queues", "queues", "", "topic-0048"},
		{"many-partitions", "topics/clicks/partitions", "", "of 100"},
		{"many-brokers", "brokers", "", "Nothing is moving"},
		{"many-produce", "topics/clicks/records?open=0:0", "Produce again", "topic-0999"},
		{"many-group", "groups/clicks/reader", "", "of 100"},
	})
	p.click("Reset offsets")
	p.click("End")
	p.screenshot("many-reset")
	p.load(s.Broker(1).URL + "/docs")
	p.sees("/v1/topics")
	p.screenshot("api")
}

func TestScreenshotsOfQueues(t *testing.T) {
	needScreenshotDir(t)
	s := newSite(t, "--max-open-per-queue", "2000")
	s.createTopic("orders", 3, 1)
	p := s.visit("overview")
	p.screenshots([]shot{{"no-queues", "topics/orders/queues", "", "No queues"}, {"queue-create", "queues", "Create queue", "Ordering"}})
	mail, audit := s.splitQueues("orders")
	p.load(s.Broker(mail.Replicas[0]).URL)
	if mail.Replicas[0] != 1 {
		p.signIn(s.secrets["admin:*"])
	}
	p.screenshots([]shot{{"queue-empty", "queues/orders/mail", "", "Get started"}})

	s.createQueue("orders", "gift-wrap", openapi.QueueSettings{Filter: new("value.gift && value.amount > 100"), Paused: new(true)})
	s.produce("orders", orders(2500)...)
	s.reject("orders", audit.Queue, 2000, "")
	s.produce("orders", openapi.NewRecord{Value: []byte(`{"remind":"u7"}`), Delay: "1h"})
	s.reject("orders", "mail", 2, hostileError)
	s.reject("orders", "mail", 60, "Traceback (most recent call last):\n  File \"send.py\", line 12, in deliver\nSMTPRecipientsRefused: 550 no such user")
	s.lease("orders", "mail", 32)
	must(t, s.api.RetryReceipts(t.Context(), "orders", "mail", openapi.RetryRequest{Receipts: s.lease("orders", "mail", 140), Delay: "1h", Error: "421 try again later"}))
	var receipts []string
	s.every(250*time.Millisecond, func(ctx context.Context, _ int) {
		_, _ = s.api.Produce(ctx, "orders", orders(10+rand.N(10)), client.ProduceOptions{})
		reply, _ := s.api.Receive(ctx, "orders", "mail", openapi.ReceiveRequest{Limit: new(10 + rand.N(30)), Ack: receipts})
		receipts = nil
		for _, record := range reply.Records {
			receipts = append(receipts, record.Receipt)
		}
	})
	time.Sleep(*chartTime)
	p.screenshots([]shot{
		{"queue", "queues/orders/mail", "", "All counts"},
		{"queues", "queues", "", "gift-wrap"},
		{"queue-waiting", "queues/orders/mail/waiting", "", "Attempt"},
		{"queue-settings", "queues/orders/gift-wrap/settings", "", "Ordering"},
		{"queue-reset", "queues/orders/mail/settings", "Reset offsets", "Choose where"},
		{"queue-stalled", "queues/orders/" + audit.Queue, "", "stopped reading"},
		{"queue-move", "brokers", "Drain", "dry run"},
		{"delay", "topics/orders/records?q=remind", "Produce", "Delay"},
		{"queue-discard", "queues/orders/mail/dead", "Discard all", "Discard 62"},
	})
	p.call(`() => document.querySelector("td.pick input").click()`)
	p.screenshot("queue-dead")
	p.call(`() => document.querySelector(".records tr:nth-child(4)").click()`)
	p.screenshot("queue-dead-record")

	p.click("Sign out")
	p.open("overview")
	p.signIn(s.secrets["read:ord*"])
	must(t, s.Broker(audit.Replicas[0]).Stop(t.Context()))
	p.screenshots([]shot{
		{"queue-degraded", "queues/orders/mail/dead", "", "cannot be read"},
		{"queue-offline", "queues/orders/" + audit.Queue, "", "is offline"},
		{"queues-degraded", "topics/orders/queues", "", "Offline"},
	})
}
