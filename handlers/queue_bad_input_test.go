package handlers

import (
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestBadQueueSettingsNameTheirCauseAndChangeNothing(t *testing.T) {
	q := newTestQueue(t, "")
	before, missing := q.get(q.path).body, q.topicPath+"/queues/missing"
	refused := func(body string, code apierr.Code, cause string) {
		q.run(cause, func(g testServer) {
			words := strings.Split(cause, "|")
			g.call(http.MethodPut, missing, body).fails(code, words...)
			g.call(http.MethodPut, q.path, body).fails(code, words...)
			g.call(http.MethodPatch, q.path, body).fails(code, words...)
		})
	}
	// The error message must contain each of the phrases, which are separated by |.
	for body, cause := range map[string]string{
		`{"lease":"999ms"}`:                       "lease|1s to 12h",
		`{"lease":"12h1ms"}`:                      "lease|1s to 12h",
		`{"lease":""}`:                            `lease|"30s"`,
		`{"lease":30}`:                            `lease|"30s"`,
		`{"lease":"30"}`:                          `lease|"30s"`,
		`{"max_attempts":-1}`:                     "max_attempts|0 for no limit",
		`{"max_attempts":1000001}`:                "max_attempts|1000000",
		`{"max_attempts":"3"}`:                    "max_attempts|whole number",
		`{"backoff_min":1}`:                       `backoff_min|"30s"`,
		`{"backoff_min":"-1s"}`:                   "backoff_min",
		`{"backoff_max":"169h"}`:                  "backoff_max|168h",
		`{"backoff_min":"2m","backoff_max":"1m"}`: "backoff_min|backoff_max",
		`{"ordering":"fifo"}`:                     "ordering|key, none",
		`{"ordering":true}`:                       "ordering|string",
		`{"start":"now"}`:                         `start|"latest"`,
		`{"max_in_flight":0}`:                     "max_in_flight|1 to 1000000",
		`{"max_in_flight":1000001}`:               "max_in_flight|1 to 1000000",
		`{"paused":"true"}`:                       "paused|true or false",
		`{"paused":true,"paused":false}`:          "twice",
		`{"paused":true,"retries":3}`:             `unknown field "retries"|takes "lease", "max_attempts"`,
		`paused=true`:                             "not valid JSON",
		`[]`:                                      "JSON object",
	} {
		refused(body, apierr.InvalidRequest, cause)
	}
	refused(`{"paused":true,"filter":"value >"}`, apierr.InvalidFilter, "value >")
	equal(t, strings.Contains(q.call(http.MethodPut, q.path, `{"x":1}`).body, "backlog"), false)
	for _, name := range []string{"_mail", "a%20b", "a%2Fb", "%00", strings.Repeat("q", 201)} {
		q.run(name, func(g testServer) {
			if name == "%00" {
				g.skipThroughNginx("a zero byte in a path")
			}
			g.call(http.MethodPut, q.topicPath+"/queues/"+name, "").fails(apierr.InvalidRequest, "queue", "must")
			g.post(q.topicPath+"/queues/"+name+"/receive", "").fails(apierr.InvalidRequest, "queue", "must")
		})
	}
	q.get(missing).fails(apierr.QueueNotFound)
	equal(t, q.get(q.path).body, before)
}

func TestABadQueueCallNamesItsCauseAndChangesNothing(t *testing.T) {
	q := newTestQueue(t, "")
	held := q.hold(2)
	q.report("reject", held[1:])
	q.add("1")
	const invalid, allOutcomes, dead = apierr.InvalidRequest, "/ack /retry /release /extend /reject", "/redrive /discard"
	state := func() string { return q.get(q.path).body + q.get(q.path+"/records?state=leased").body }
	before := state()
	for _, c := range []struct {
		method, routes string
		body           string // $R stands for a valid receipt, in quotes.
		code           apierr.Code
		cause          string // The error message must contain each of these phrases, which are separated by |.
	}{
		{"POST", "/receive", `{"ack":[$R],"limit":0}`, invalid, "limit|at least 1"},
		{"POST", "/receive", `{"ack":[$R],"limit":10001}`, invalid, "limit|10000"},
		{"POST", "/receive", `{"limit":"5"}`, invalid, "limit|whole number"},
		{"POST", "/receive", `{"max_bytes":0}`, invalid, "max_bytes|at least 1"},
		{"POST", "/receive", `{"ack":[$R],"max_bytes":67108865}`, invalid, "max_bytes|67108864"},
		{"POST", "/receive", `{"wait":30}`, invalid, `wait|"30s"`},
		{"POST", "/receive", `{"ack":[$R],"wait":"61s"}`, invalid, "wait|60s"},
		{"POST", "/receive", `{"ack":[$R],"lease":"0s"}`, invalid, "lease|1s to 12h"},
		{"POST", "/receive", `{"lease":"12h1ms"}`, invalid, "lease|1s to 12h"},
		{"POST", "/receive", `{"ack":$R}`, invalid, "ack must be a list"},
		{"POST", "/receive", `{"receipts":[$R]}`, invalid, `unknown field "receipts"|"ack"`},
		{"POST", "/receive", `wait=30s`, invalid, "not valid JSON"},
		{"POST", "/receive?wait=30s", ``, invalid, `"wait"`},
		{"GET", "/receive", ``, apierr.MethodNotAllowed, "POST"},

		{"POST", allOutcomes, ``, invalid, "receipts is required"},
		{"POST", allOutcomes, `{"receipts":null}`, invalid, "receipts is required"},
		{"POST", allOutcomes, `[$R]`, invalid, `JSON object|"receipts"`},
		{"POST", allOutcomes, `$R`, invalid, `JSON object|"receipts"`},
		{"POST", allOutcomes, `{"receipt":$R}`, invalid, `unknown field "receipt"|"receipts"`},
		{"POST", allOutcomes, `{"receipts":$R}`, invalid, "receipts must be a list"},
		{"POST", allOutcomes, `{"receipts":[$R,null]}`, invalid, "receipts[1] is not a receipt"},
		{"POST", allOutcomes, `{"receipts":[$R,41]}`, invalid, "receipts[1] must be a string"},
		{"POST", allOutcomes, `{"receipts":[{"receipt":$R}]}`, invalid, "receipts[0] must be a string"},
		{"POST", allOutcomes, `{"receipts":[$R]`, invalid, "not valid JSON"},
		{"POST", allOutcomes, `{"receipts":[$R]}` + strings.Repeat(" ", 1<<20), apierr.RequestTooLarge, "1048576"},
		{"POST", "/ack /release /extend", `{"receipts":[$R],"error":"x"}`, invalid, `unknown field "error"`},
		{"POST", "/retry /reject", `{"receipts":[$R],"error":{"code":1}}`, invalid, "error must be a string"},
		{"POST", "/retry", `{"receipts":[$R],"delay":10}`, invalid, `delay|"30s"`},
		{"POST", "/retry", `{"receipts":[$R],"delay":"-1s"}`, invalid, "delay"},
		{"POST", "/retry", `{"receipts":[$R],"delay":"168h1ms"}`, invalid, "delay|0s to 168h"},
		{"POST", "/extend", `{"receipts":[$R],"lease":60}`, invalid, `lease|"30s"`},
		{"POST", "/extend", `{"receipts":[$R],"lease":"999ms"}`, invalid, "lease|1s to 12h"},
		{"POST", "/extend", `{"receipts":[$R],"lease":"12h1ms"}`, invalid, "lease|1s to 12h"},

		{"POST", dead, ``, invalid, `either records|{"all":true}`},
		{"POST", dead, `{"all":false}`, invalid, "either records"},
		{"POST", dead, `{"all":true,"records":[]}`, invalid, "either records"},
		{"POST", dead, `{"records":[{"offset":1}]}`, invalid, "partition is required"},
		{"POST", dead, `{"records":[{"partition":0}]}`, invalid, "offset is required"},
		{"POST", dead, `{"records":[{"partition":0,"offset":-1}]}`, invalid, "offset must be at least 0"},
		{"POST", dead, `{"records":[{"partition":0,"offset":1,"value":0}]}`, invalid, `unknown field "value"|"partition", "offset"`},
		{"POST", dead, `{"records":[1]}`, invalid, "records[0] must be an object"},
		{"POST", dead, `{"records":[{"partition":0,"offset":1},{"partition":2,"offset":0}]}`, apierr.PartitionNotFound, "0 to 1"},

		{"PUT", "/offsets", ``, invalid, "either to"},
		{"PUT", "/offsets", `{"to":"start"}`, invalid, `to must be|"earliest"`},
		{"PUT", "/offsets", `{"offsets":{"0":0,"2":0}}`, apierr.PartitionNotFound, "0 to 1"},
		{"PUT", "/offsets", `{"offsets":{"0":0,"1":1}}`, apierr.OffsetOutOfRange, "partition 1"},
		{"POST", "/elect", ``, invalid, "broker is required"},
		{"GET", "/records?state=ready", ``, invalid, "dead, leased, waiting"},
		{"GET", "/records?limit=0", ``, invalid, "limit"},
		{"GET", "/records?after=41 /records?after=-1/0", ``, invalid, `after|"0/41"`},
	} {
		for route := range strings.FieldsSeq(c.routes) {
			q.run(route[1:]+" "+c.cause, func(g testServer) {
				body := strings.ReplaceAll(c.body, "$R", `"`+held[0].Receipt+`"`)
				g.call(c.method, q.path+route, body, asCurl).fails(c.code, strings.Split(c.cause, "|")...)
			})
		}
	}
	q.post(q.path+"/receive", "", "Idempotency-Key: "+strings.Repeat("k", 257)).fails(invalid, "Idempotency-Key", "256")
	q.post(q.path+"/receive", "", "Content-Type: multipart/form-data; boundary=x").fails(apierr.UnsupportedMediaType, "application/json")
	equal(t, state(), before)

	// Null fields count as left out, and curl's default type counts as JSON.
	next := q.gives(`{"limit":null,"max_bytes":null,"wait":null,"lease":null,"ack":null}`, "1", asCurl)
	q.post(q.path+"/retry", `{"receipts":`+receiptList(next)+`,"delay":null,"error":null}`, asCurl).is(http.StatusNoContent)
}

const asCurl = "Content-Type: application/x-www-form-urlencoded"
