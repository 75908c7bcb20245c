package webtest

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/heapprofiler"
	"github.com/chromedp/cdproto/runtime"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var measure = flag.Bool("measure", false, "report how the page bears many topics, large records and a fast tail")

// measure runs steps, and logs the page's long tasks, element count and heap size.
// The browser reports only tasks that take 50 ms or more.
func (p *page) measure(name string, steps func()) {
	p.t.Helper()
	p.call(`() => {
		window.tasks = [];
		window.observer = new PerformanceObserver((list) => tasks.push(...list.getEntries()));
		observer.observe({ type: "longtask" });
	}`)
	steps()
	p.call("user.drawn")
	cost := await[struct{ Longest, Long, Elements float64 }](p, nil, `() => {
		tasks.push(...observer.takeRecords());
		observer.disconnect();
		return { Longest: Math.max(0, ...tasks.map((task) => task.duration)), Long: tasks.length, Elements: document.querySelectorAll("*").length };
	}`)
	command(p, heapprofiler.CollectGarbage, cdp.Empty{})
	heap := command(p, runtime.GetHeapUsage, cdp.Empty{})
	p.t.Logf("%-44s %2.0f tasks of 50 ms or more, longest %3.0f ms; %4.0f elements; heap %4.1f MB",
		name, cost.Long, cost.Longest, cost.Elements, (heap.UsedSize+heap.BackingStorageSize)/1e6)
}

func siteToMeasure(t *testing.T) *site {
	if !*measure {
		t.Skip("give -measure")
	}
	return newSite(t)
}

// createManyTopics creates topic-0000 to topic-0999.
func (s *site) createManyTopics() {
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range 1000 {
		creating.Go(func() error {
			_, err := s.api.CreateTopic(s.t.Context(), fmt.Sprintf("topic-%04d", i), openapi.TopicSettings{})
			return err
		})
	}
	must(s.t, creating.Wait())
}

func TestCostOfManyTopics(t *testing.T) {
	s := siteToMeasure(t)
	s.createManyTopics()
	p := s.visit("brokers")
	p.measure("overview of 1,000 topics", func() {
		p.click("overview")
		p.sees("Topics 1,000")
		p.sees("No consumer groups")
	})
	p.measure("list, sort, page and search them", func() {
		p.click("topics")
		p.sees("topic-0049 In sync")
		p.click("Topic")
		p.click("Topic")
		p.click("Next page")
		p.sees("topic-0900 In sync")
		p.call("user.enter", "Search topics")
		p.press(strings.Split("topic-077", "")...)
		p.sees("topic-0770 In sync")
	})
}

func TestCostOfLargeRecords(t *testing.T) {
	s := siteToMeasure(t)
	s.createTopic("orders", 1, 3)
	const item = `{"id":90071992547409931,"amount":250118340.10},`
	s.produce("orders",
		openapi.NewRecord{Value: json.RawMessage("[" + strings.Repeat(item, 1<<20/len(item)-1) + "0]")},
		openapi.NewRecord{ValueBase64: make([]byte, 1<<20)})
	p := s.visit("brokers")
	for offset, kind := range []string{"JSON", "bytes"} {
		p.measure("open 1 MiB of "+kind, func() {
			p.open("topics/orders")
			p.click(fmt.Sprintf("Open record %d of partition 0", offset))
		})
		p.measure("show all of it, and scroll to its end", func() {
			p.click("Show all")
			p.call(`() => document.querySelector("pre.value").scrollTo(0, 1e9)`)
		})
		p.measure("put it in the produce form", func() {
			p.click("Produce again")
			p.click("Cancel")
		})
	}
}

func TestCostOfAFastTail(t *testing.T) {
	s := siteToMeasure(t)
	s.createTopic("orders", 6, 3)
	p := s.visit("topics/orders?from=live")
	p.sees("Waiting for records")
	const seconds, batches, batchSize = 20, 10, 1000
	began := time.Now()
	p.measure("tail of 10,000 records/s", func() {
		producing, ctx := errgroup.WithContext(t.Context())
		ticks := time.Tick(time.Second / batches)
		for range seconds * batches {
			<-ticks
			producing.Go(func() error {
				_, err := s.api.Produce(ctx, "orders", orders(batchSize), client.ProduceOptions{})
				return err
			})
		}
		must(t, producing.Wait())
		p.sees("200,000 received")
	})
	t.Logf("the page had received all 200,000 after %.1f s", time.Since(began).Seconds())
}
