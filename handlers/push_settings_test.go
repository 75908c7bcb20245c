package handlers

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Every secret in these settings contains the text "MARKED".
const (
	markedSecret   = "whsec_MARKEDMARKEDMARKEDMARKEDMARKED00"
	markedSettings = `{"max_attempts":1,"backoff_max":"0s","push":{"url":"http://me:MARKED%2Fpassword@HOST/hook",` +
		`"secret":"` + markedSecret + `","headers":{"x-api-key":"MARKED-header"}}}`
)

func (q *pushQueue) sendsTheMarkedSecrets() {
	q.Helper()
	p := q.deliver()
	user, password, _ := p.BasicAuth()
	equal(q.T, []any{user, password, p.Header.Get("X-Api-Key"), p.verifiesWith(markedSecret)}, []any{"me", "MARKED/password", "MARKED-header", true})
}

func TestPushSecretsAreInNoLogMetricListOrError(t *testing.T) {
	t.Parallel()
	logFile, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = logFile.Close() })
	logger := slog.New(slog.NewTextHandler(logFile, &slog.HandlerOptions{Level: slog.LevelDebug}))
	own, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir(), PushAllow: allowLoopback(), Logger: logger})
	q := testServerOn(t, own.server.env.Broker, Config{Logger: logger}).pushQueue(markedSettings, func(w http.ResponseWriter, p pushed) int {
		_, password, _ := p.BasicAuth()
		status := map[bool]int{true: http.StatusUnauthorized, false: http.StatusServiceUnavailable}[p.is("1")]
		http.Error(w, fmt.Sprint("echo ", password, " ", markedSecret, " ", p.Header), status)
		return 0
	})
	q.sendsTheMarkedSecrets()
	q.awaitCounts("dead=1")
	q.add("2")
	q.awaitRequests(4)
	readLog := func() string {
		text, _ := os.ReadFile(logFile.Name())
		return string(text)
	}
	texts := []string{readLog(), q.get(q.path).body, q.get(q.topicPath + "/queues").body, q.get(q.path + "/records").body}
	for _, text := range texts {
		if !strings.Contains(text, "echo REDACTED REDACTED") {
			t.Errorf("the endpoint's reply is not in %s", text)
		}
	}
	texts = append(texts, q.scrape(), q.get("/v1/queues").body, q.get(q.path+"/records?state=waiting").body, q.call(http.MethodPut, q.path, q.withURL(markedSettings)).body)
	for _, push := range []string{
		`"url":"http://me:MARKED@a.example"`, `"url":"http://me:MARKED%zz@HOST"`, `"url":"http://me:MARKED/x@HOST"`, `"url":"me:MARKED@HOST"`,
		`"secret":"MARKED"`, `"secret":["MARKED"]`, `"headers":{"A":"MARKED\n"}`, `"headers":{"A: MARKED":""}`, `"headers":["A: MARKED"]`,
	} {
		refused := q.call(http.MethodPatch, q.path, q.withURL(`{"push":{`+push+`}}`))
		equal(t, refused.status/100, 4)
		texts = append(texts, refused.body)
	}
	for _, text := range append(texts, readLog()) {
		const passwordInBasicAuth = "TUFSS0VE"
		if strings.Contains(text, "MARKED") || strings.Contains(text, passwordInBasicAuth) {
			t.Errorf("a secret is in %.2000s", text)
		}
	}
}

func TestEditingAQueueKeepsItsSecretsButNotForAnotherServer(t *testing.T) {
	g := newPushServer(t)
	q, other := g.pushQueue(markedSettings, answerOK), g.pushQueue(`{}`, answerOK)
	equal(t, q.secret, "")
	equal(t, q.describe().Push, &openapi.Push{
		URL: q.withURL("http://me:REDACTED@HOST/hook"), Headers: map[string]string{"X-Api-Key": "REDACTED"}, Body: "record", Timeout: "15s", Concurrency: 16,
	})
	edited := strings.NewReplacer("/hook", "/v2", `"concurrency":16`, `"concurrency":3`).Replace(q.get(q.path).body)
	equal(t, as[openapi.Queue](q.call(http.MethodPut, q.path, edited)).Push.Concurrency, 3)
	q.sendsTheMarkedSecrets()
	equal(t, q.alter(`{"push":{"timeout":"1m"}}`).Push.Concurrency, 3)
	q.alter(`{"max_attempts":5}`)
	q.sendsTheMarkedSecrets()

	q.call(http.MethodPut, q.path, strings.ReplaceAll(edited, q.withURL("HOST"), other.withURL("HOST"))).fails(apierr.InvalidRequest, "password", "not kept")
	q.call(http.MethodPatch, q.path, other.withURL(`{"push":{"url":"URL"}}`)).fails(apierr.InvalidRequest, "X-Api-Key", "not kept")
	q.call(http.MethodPatch, q.path, q.withURL(`{"push":{"url":"https://HOST"}}`)).fails(apierr.InvalidRequest, "X-Api-Key", "not kept")

	q.call(http.MethodPut, q.path, q.withURL(`{"push":{"url":"URL"}}`)).is(http.StatusOK)
	p := q.deliver()
	equal(t, []any{p.Header.Get("Authorization"), p.Header.Get("X-Api-Key"), p.verifiesWith(markedSecret)}, []any{"", "", true})
	equal(t, as[openapi.Queue](q.call(http.MethodPut, q.path, "")).Push, nil)
}

func TestOnlyAnObjectWithoutFieldsTurnsPushOff(t *testing.T) {
	q := newPushServer(t).pushQueue(markedSettings, answerOK)
	for _, push := range []string{`{"secret":""}`, `{"url":""}`, `{"body":"","rate":null}`, `{"headers":null}`} {
		q.call(http.MethodPatch, q.path, `{"push":`+push+`}`).fails(apierr.InvalidRequest, "every field of push is empty")
	}
	q.call(http.MethodPatch, q.path, `{"push":""}`).fails(apierr.InvalidRequest, "push must be an object")
	q.alter(`{"push":null}`)
	q.sendsTheMarkedSecrets()
	equal(t, q.alter(`{"push": { }}`).Push, nil)
}

func TestBadPushSettingsAreRefusedWithTheirCause(t *testing.T) {
	q := newPushServer(t).pushQueue(`{}`, answerOK)
	var many []string
	for i := range 33 {
		many = append(many, fmt.Sprintf(`"h%d":""`, i))
	}
	for push, cause := range map[string]string{
		`"concurrency":4`:   "push.url is required",
		`"url":"HOST"`:      "push.url",
		`"url":"ws://HOST"`: "http://",
		`"url":"URL/#top"`:  "no #",
		`"url":"URL/` + strings.Repeat("a", 2048) + `"`:                 "at most 2048",
		`"url":"http://me:REDACTED@HOST"`:                               "no such value to keep",
		`"url":"http://me@HOST","headers":{"authorization":"Bearer a"}`: "only one",
		`"url":"URL","secret":"whsec_c2hvcnQ="`:                         "24 to 64 bytes",
		`"url":"URL","body":"text"`:                                     "body",
		`"url":"URL","timeout":"16m"`:                                   "push.timeout",
		`"url":"URL","timeout":15`:                                      "timeout must be a duration",
		`"url":"URL","concurrency":0`:                                   "from 1 to 1024",
		`"url":"URL","concurrency":1025`:                                "from 1 to 1024",
		`"url":"URL","rate":-1`:                                         "push.rate",
		`"url":"URL","rate":"1"`:                                        "rate must be a number",
		`"url":"URL","retries":1`:                                       `unknown field "retries"`,
		`"url":"URL","headers":{"a":"b\r\nHost: c"}`:                    "line break",
		`"url":"URL","headers":{"a\r\nb":"c"}`:                          "a header's name cannot have",
		`"url":"URL","headers":{"host":"a"}`:                            "only the broker sets",
		`"url":"URL","headers":{"WEBHOOK-ID":"a"}`:                      "only the broker sets",
		`"url":"URL","headers":{"Transfer-Encoding":"chunked"}`:         "only the broker sets",
		`"url":"URL","headers":{"a":"1","A":"2"}`:                       "twice",
		`"url":"URL","headers":{"a":"REDACTED"}`:                        "no such value to keep",
		`"url":"URL","headers":{"a":` + quoted(9000) + `}`:              "8192 bytes",
		`"url":"URL","headers":{` + strings.Join(many, ",") + `}`:       "32 headers",
	} {
		q.call(http.MethodPatch, q.path, q.withURL(`{"push":{`+push+`}}`)).fails(apierr.InvalidRequest, cause)
	}
	equal(t, q.describe().Push, nil)

	byDefault := testServerOn(t, sharedBroker, Config{})
	path := byDefault.topic() + "/queues/hook"
	byDefault.call(http.MethodPut, path, q.withURL(`{"push":{"url":"URL"}}`)).fails(apierr.Forbidden, "--push-allow")
	byDefault.get(path).fails(apierr.QueueNotFound)
}
