package webtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const markup = `<img src=x onerror=console.error(1)>`

// trickyValue is a JSON value that JSON.parse, a shell and innerHTML would each
// alter.
const trickyValue = `[90071992547409931,250118340.10,1e400,{"b":1,"a":2,"b":-0},"\u00e9\/\n","it's $(exit) ` + "`id`" + ` \\","` + markup + `"]`

// shell runs a copied command, and returns its output.
func (s *site) shell(command string) string {
	s.t.Helper()
	program(s.t, "curl")
	equal(s.t, s.tokens != "" && strings.Contains(command, s.secrets["admin:*"]), false)
	sh := exec.CommandContext(s.t.Context(), program(s.t, "sh"))
	sh.Stdin, sh.Env = strings.NewReader(command), []string{"PATH=" + os.Getenv("PATH"), "MILLRACE_TOKEN=" + s.secrets["admin:*"]}
	output, err := sh.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%.300s: %v\n%s", command, err, output)
	}
	return string(output)
}

// stored returns the record at an offset of partition 0, with its offset and
// timestamp set to zero so that records can be compared.
func (s *site) stored(offset int64) openapi.Record {
	s.t.Helper()
	reply, err := s.api.FetchPartition(s.t.Context(), "orders", 0, client.Query{Start: client.At(offset), Limit: 1})
	must(s.t, err)
	equal(s.t, len(reply.Records), 1)
	reply.Records[0].Offset, reply.Records[0].Timestamp = 0, 0
	return reply.Records[0]
}

func (p *page) downloaded(name string) string {
	p.t.Helper()
	dir := p.t.TempDir()
	_, err := chromedp.CallBrowser(p.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir})
	must(p.t, err)
	p.click("Download")
	var content []byte
	p.until(func() bool {
		content, _ = os.ReadFile(filepath.Join(dir, name)) // Chromium gives the file this name only when it is complete
		return len(content) > 0
	})
	return string(content)
}

func TestRecordsKeepTheirCharacters(t *testing.T) {
	s := newSite(t)
	s.createTopic("orders", 1, 3)
	p := s.visit("topics/orders")
	p.click("Produce")
	p.fill("Key", markup)
	p.fill("Value", `1},{"value":2`)
	p.click("Produce")
	p.sees("The value must be JSON")
	p.fill("Value", "\n"+strings.Replace(trickyValue, ",", " ,\n", 2))
	p.fill("Headers", `{"`+markup+`": "`+markup+`"}`)
	s.shell(p.copied("Copy as curl"))
	p.click("Produce")
	p.lists(trickyValue, trickyValue)
	p.shows("td.key", markup, markup)

	p.click("Open record 1 of partition 0")
	p.shows(".detail .facts .mono", markup, markup, markup)
	p.shows(".json-number", "90071992547409931", "250118340.10", "1e400", "1", "2", "-0")
	p.shows("main img")
	equal(t, strings.Join(strings.Fields(p.copied("Copy value")), ""), strings.ReplaceAll(trickyValue, " ", ""))
	p.click("Raw")
	equal(t, p.copied("Copy value"), trickyValue)
	line := p.copied("Copy record")
	equal(t, strings.Contains(line, `"value":`+trickyValue+`,`), true)

	p.click("Produce again")
	p.click("Produce")
	p.lists(trickyValue, trickyValue, trickyValue)
	for offset := range int64(3) {
		equal(t, s.stored(offset), openapi.Record{Key: new(markup), Value: json.RawMessage(trickyValue), Headers: map[string]string{markup: markup}})
	}

	t.Log("to another topic, which has other partitions")
	s.createTopic("failed", 2, 1)
	p.click("Produce again")
	p.set("Partition", "0")
	p.shows("dialog [name=topic] option", "Choose a topic", "failed", "orders")
	awaitEqual(p, "orders", "user.value", "Topic")
	p.set("Topic", "failed")
	awaitEqual(p, "", "user.value", "Partition")
	p.set("Partition", "1")
	p.click("Produce")
	p.sees("Stored at offset 0 of partition 1 in failed")
	copied, err := s.api.FetchPartition(t.Context(), "failed", 1, client.Query{Start: client.At(0)})
	must(t, err)
	equal(t, string(copied.Records[0].Value), trickyValue)

	p.click("Oldest")
	p.filter("", `it's $(exit)`)
	p.sees("3 matches")
	export := s.shell(p.copied("Copy as curl"))
	equal(t, strings.Split(export, "\n")[1], line)
	equal(t, p.downloaded("orders.ndjson"), export)

	t.Log("bytes, and a value too long for a command's argument")
	long := json.RawMessage(strconv.Quote(strings.Repeat("'é", 100_000)))
	s.produce("orders", openapi.NewRecord{KeyBase64: []byte{0xff, 0}, ValueBase64: []byte("\x00\xffhi")}, openapi.NewRecord{Key: new(""), Value: long})
	p.open("topics/orders?open=0:3")
	p.shows("pre.value", "000000  00 ff 68 69"+strings.Repeat(" ", 38)+"..hi\n")
	p.click("Produce again")
	p.click("Produce")
	p.sees("Stored at offset 5")
	p.open("topics/orders?open=0:4")
	p.click("Show all")
	p.shows("pre.value", string(long))
	p.click("Produce again")
	s.shell(p.copied("Copy as curl"))
	equal(t, s.stored(5), s.stored(3))
	equal(t, s.stored(6), s.stored(4))

	t.Log("by plain HTTP from another machine, where a page has no navigator.clipboard")
	p.load(strings.Replace(s.Broker(1).URL, "127.0.0.1", otherHost, 1) + "/#/topics/orders?open=0:1")
	p.signIn(s.secrets["admin:*"])
	awaitEqual(p, false, "() => isSecureContext")
	p.tabTo("Copy record")
	p.press("\r")
	p.sees("Copied the record")
	p.expect("status of 401") // This reply names no icon, so Chromium asks for /favicon.ico, which needs a token.
	p.load(s.Broker(1).URL + "/healthz")
	equal(t, p.clipboard(), line)
}
