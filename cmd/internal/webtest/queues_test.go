package webtest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/millrace-mq/millrace/openapi"
)

const hostileError = `<img src=x onerror="console.error('ran')"></pre><script>console.error("ran")</script> &amp; '${1}'`

func (s *site) createQueue(topic, name string, settings openapi.QueueSettings) openapi.Queue {
	s.t.Helper()
	queue, err := s.api.CreateQueue(s.t.Context(), topic, name, settings)
	must(s.t, err)
	return queue
}

// lease receives exactly count records from a queue for an hour, and returns their receipts.
func (s *site) lease(topic, queue string, count int) (receipts []string) {
	s.t.Helper()
	for len(receipts) < count {
		request := openapi.ReceiveRequest{Limit: new(count - len(receipts)), Wait: "30s", Lease: "1h"}
		reply, err := s.api.Receive(s.t.Context(), topic, queue, request)
		must(s.t, err)
		if len(reply.Records) == 0 {
			s.t.Fatalf("received %d of %d records", len(receipts), count)
		}
		for _, record := range reply.Records {
			receipts = append(receipts, record.Receipt)
		}
	}
	return receipts
}

// reject makes the next count records of a queue dead.
func (s *site) reject(topic, queue string, count int, message string) {
	s.t.Helper()
	must(s.t, s.api.RejectReceipts(s.t.Context(), topic, queue, openapi.RejectRequest{Receipts: s.lease(topic, queue, count), Error: message}))
}

// counts waits until a queue's page shows these counts.
func (p *page) counts(backlog, leased, waiting, dead string) {
	p.t.Helper()
	p.shows(".stats > :nth-child(-n + 4) strong", backlog, leased, waiting, dead)
}

func TestQueueIsCreatedUsedAndDeleted(t *testing.T) {
	s := newOpenSite(t)
	s.createTopic("jobs", 1, 1)
	p := s.visit("queues")
	p.sees("No queues")
	p.click("Create queue")
	p.set("Topic", "jobs")
	p.fill("Name", "mail")
	p.fill("Lease", "13h")
	p.expect("status of 400")
	p.click("Create")
	p.sees("Lease must be")
	p.fill("Lease", "1h")
	p.fill("Filter", `key != "<b>"`)
	p.click("Create")
	p.sees("Get started")

	// The commands for an empty queue work as they are shown.
	steps := await[[]string](p, nil, "user.texts", ".steps code")
	s.shell(steps[0])
	var received openapi.ReceiveReply
	must(t, json.Unmarshal([]byte(s.shell(steps[1])), &received))
	p.counts("0", "1", "0", "0")
	p.shows(".steps code", steps...)
	s.shell(strings.Replace(steps[2], "RECEIPT", received.Records[0].Receipt, 1))
	p.sees("Done 1")

	p.click("Pause")
	p.sees("This queue is paused")
	p.click("Resume")
	p.shows(".notice")
	p.click("settings")
	p.shows(".setting code", `key != "<b>"`)
	p.click("Change")
	p.fill("Filter", " ")
	p.fill("Most attempts", "3")
	p.click("Save")
	p.shows("dialog")
	queue, err := s.api.Queue(t.Context(), "jobs", "mail")
	must(t, err)
	equal(t, []any{queue.Lease, queue.MaxAttempts, queue.Filter, queue.Paused}, []any{"1h", 3, "", false})

	checkDeadRecords(s, p)

	p.open("topics/jobs/records")
	p.click("Produce")
	p.fill("Value", "7")
	p.fill("Delay", "2d")
	p.click("Produce")
	p.shows("td.value .tag", "delayed")
	p.click("Open record 56 of partition 0")
	p.sees("Deliver at")
	receipts := s.lease("jobs", "mail", 4)
	must(t, s.api.RetryReceipts(t.Context(), "jobs", "mail", openapi.RetryRequest{Receipts: receipts[:1], Delay: "1h", Error: "busy"}))
	p.until(func() bool { // The queue reads the delayed record only when a worker asks for more.
		_, err := s.api.Receive(t.Context(), "jobs", "mail", openapi.ReceiveRequest{})
		must(t, err)
		queue, err := s.api.Queue(t.Context(), "jobs", "mail")
		must(t, err)
		return *queue.Waiting == 2
	})
	p.click("queues")
	p.click("mail")
	p.click("waiting")
	p.shows("td.error", "busy", "none")
	p.click("leased")
	p.shows("td.attempt", "1", "1", "1")

	p.click("settings")
	p.click("Reset offsets")
	p.sees("Choose where the queue goes on")
	p.call("user.disabledReason", "Reset")
	p.click("Oldest")
	p.sees("The queue will replay 52 records and skip nothing.") // The other 5 records are still open.
	p.counts("0", "3", "2", "0")
	p.click("End")
	p.sees("The queue will replay nothing and skip 5 records.")
	p.click("Reset")
	p.counts("0", "0", "0", "0")

	p.click("Delete queue")
	p.fill("Type the queue's name to confirm", "mail")
	p.expect("status of 404") // A refresh may run just after the deletion.
	p.click("Delete")
	p.sees("No queues")
}

// checkDeadRecords makes 55 records dead. It then redrives 4 of them and discards the others.
func checkDeadRecords(s *site, p *page) {
	const exact = `{"id":90071992547409931,"amount":1.10}`
	s.produce("jobs", openapi.NewRecord{Value: []byte(exact)})
	s.reject("jobs", "mail", 1, hostileError)
	records := make([]openapi.NewRecord, 54)
	for i := range records {
		records[i].Value = []byte(valueOf(i))
	}
	s.produce("jobs", records...)
	s.reject("jobs", "mail", 54, "no such user")

	p.click("dead")
	p.counts("0", "0", "0", "55")
	p.shows("tr:first-child td:is(.error, .value)", hostileError, exact)
	p.click("Open record 1 of partition 0")
	p.shows("pre.error", hostileError)
	p.shows("main img, main script")
	p.sees("Attempt 1 of 3")
	if copied := p.copied("Copy record"); !strings.Contains(copied, exact) || strings.Contains(copied, "attempt") {
		s.t.Errorf("the copy is not the record as it is stored: %s", copied)
	}
	p.press(kb.Escape)

	p.click("Next page")
	p.lists(values(49, 1, 5)...)
	p.click("Redrive")
	p.lists(values(50, 1, 4)...)
	p.click("Select record 52 of partition 0")
	p.click("Select record 54 of partition 0")
	p.click("Redrive selected")
	p.lists(valueOf(51), valueOf(53))
	p.click("Select this page")
	p.click("Discard selected")
	p.sees("Discard 2 dead records?")
	p.counts("3", "0", "0", "52")
	p.click("Discard")

	// The emptied page gives way to the one before it.
	p.click("Open record 1 of partition 0")
	p.click("Redrive record")
	p.counts("4", "0", "0", "49")
	p.click("Discard all")
	p.sees("Discard 49 dead records?")
	p.click("Discard")
	p.sees("No dead records")
	p.counts("4", "0", "0", "0")
}

// splitQueues creates queues on a topic with one replica until two have different owners, and returns those two.
func (s *site) splitQueues(topic string) (first, other openapi.Queue) {
	s.t.Helper()
	settings := openapi.QueueSettings{Ordering: openapi.OrderingNone}
	first = s.createQueue(topic, "mail", settings)
	for i := range 20 {
		if other = s.createQueue(topic, fmt.Sprint("audit-", i), settings); other.Replicas[0] != first.Replicas[0] {
			return first, other
		}
	}
	s.t.Fatal("all queues are on one broker")
	return first, other
}

func TestQueuesInTroubleExplainThemselves(t *testing.T) {
	s := newSite(t, "--max-open-per-queue", "5")
	s.createTopic("orders", 3, 1)
	mail, audit := s.splitQueues("orders")
	s.produce("orders", numbered(0, 20)...)
	s.reject("orders", "mail", 5, "no such user")

	p := newPage(t)
	p.load(s.Broker(mail.Replicas[0]).URL)
	p.signIn(s.secrets["admin:*"])
	p.open("brokers")
	p.clickInRow(fmt.Sprint(mail.Replicas[0]), "Drain")
	p.sees("orders queue mail")
	p.click("Cancel")
	p.open("queues/orders/mail/dead")
	p.sees("This queue has stopped reading its topic")
	p.click("Redrive all")
	p.sees("Redrive 5 dead records?")
	p.click("Redrive")
	p.counts("20", "0", "0", "0")
	s.reject("orders", "mail", 1, "no such user")

	p.click("Sign out")
	p.open("overview")
	p.signIn(s.secrets["read:ord*"])
	p.open("queues/orders/mail/dead")
	p.shows("td.error", "no such user")
	p.sees("This token may look at the queue but not change it")
	for _, name := range []string{"Pause", "Redrive all", "Discard all"} {
		awaitEqual(p, "Needs the grant admin:orders", "user.disabledReason", name)
	}

	p.click("activity")
	must(t, s.Broker(audit.Replicas[0]).Stop(t.Context()))
	p.sees("1 partition of the topic cannot be read")
	p.open("topics/orders/queues")
	p.sees(audit.Queue + " Offline –")
	p.shows(".trend", "–", "–") // An incomplete backlog has no trend.
	p.click(audit.Queue)
	p.sees("This queue is offline")
	p.counts("–", "–", "–", "–")
	p.click("dead")
	p.sees("Not known while the queue is offline")
}
