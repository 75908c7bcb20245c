package webtest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

// pushEndpoint answers 204, or 503 with hostileError while it is down. It keeps the latest request that it accepted.
type pushEndpoint struct {
	down     atomic.Bool
	accepted atomic.Pointer[pushedRequest]
}

type pushedRequest struct {
	http.Header
	body string
}

func (e *pushEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if body, err := io.ReadAll(r.Body); err != nil || e.down.Load() {
		http.Error(w, hostileError, http.StatusServiceUnavailable)
	} else {
		e.accepted.Store(&pushedRequest{r.Header, string(body)})
		w.WriteHeader(http.StatusNoContent)
	}
}

func (r pushedRequest) isSignedWith(secret string) bool {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(r.Get("Webhook-Id") + "." + r.Get("Webhook-Timestamp") + "." + r.body))
	return strings.Contains(r.Get("Webhook-Signature"), base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}

// newPushSite starts an endpoint, and a broker that may push to it and has the topic "orders".
func newPushSite(t *testing.T) (s *site, endpoint *pushEndpoint, addr string) {
	endpoint = &pushEndpoint{}
	server := httptest.NewServer(endpoint)
	t.Cleanup(server.Close)
	addr = server.Listener.Addr().String()
	s = (&site{t: t}).start(testbed.Options{Brokers: 1, Flags: []string{"--push-allow", addr}})
	s.createTopic("orders", 1, 1)
	return s, endpoint, addr
}

// takeSecret copies the secret from its dialog, and closes that.
func (p *page) takeSecret() string {
	p.t.Helper()
	secret := p.copied("Copy secret")
	p.shows("dialog code", secret)
	p.click("Done")
	p.shows("dialog")
	return secret
}

func TestPushIsSetUpWatchedAndChangedWithoutShowingItsSecrets(t *testing.T) {
	s, endpoint, addr := newPushSite(t)
	p := s.visit("topics/orders/queues")
	p.click("Create queue")
	p.fill("Name", "hook")
	p.fill("First backoff", "50ms")
	p.set("Deliver to", "url")
	p.fill("URL", "http://"+addr+"/?to=a@b")
	if command := p.copied("Copy as curl"); !strings.Contains(command, `"url":"http://`+addr+`/?to=a@b"`) {
		t.Errorf("the command has another URL: %s", command)
	}
	p.fill("URL", "http://ada:marked@pass@"+addr+"/in")
	p.fill("Secret", "whsec_marked")
	p.fill("Headers", "X-Key: marked-key\nmarked")
	p.click("Create")
	p.sees(`Headers: line 2 is not of the form "Name: value"`)
	p.fill("Headers", "X-Key: marked-key")
	if command := p.copied("Copy as curl"); strings.Contains(command, "marked") || strings.Contains(command, "pass") || strings.Count(command, openapi.Redacted) != 3 {
		t.Errorf("the command is %s", command)
	}
	p.fill("Secret", " ")
	p.click("Create")
	first := p.takeSecret()
	p.sees("No request has ended yet")

	endpoint.down.Store(true)
	s.shell(await[[]string](p, nil, "user.texts", ".steps code")[0])
	p.sees("The endpoint is unavailable")
	p.sees(hostileError)
	p.shows("main img, main script")
	p.open("queues")
	p.sees("Backing off")
	p.click("hook")

	p.click("Rotate secret")
	p.click("Rotate")
	second := p.takeSecret()
	p.sees("Previous secret ends")
	p.click("settings")
	p.click("Change")
	awaitEqual(p, "X-Key: REDACTED", "user.value", "Headers")
	p.fill("URL", "http://ada:REDACTED@"+addr+"/moved")
	p.fill("Headers", "X-Key: REDACTED\nX-Team: billing")
	p.set("Body", "value")
	p.click("Save")
	p.sees("/moved")
	if text := await[string](p, nil, "() => document.body.outerHTML"); strings.Contains(text, "marked") || strings.Contains(text, "whsec_") {
		t.Errorf("the page holds a secret: %s", text)
	}

	p.click("activity")
	endpoint.down.Store(false)
	p.sees("The last request succeeded")
	awaitEqual(p, true, `() => /Latency [\d.,]+ ms/.test(user.text())`)
	got := endpoint.accepted.Load()
	equal(t, []any{got.body, got.Get("X-Key"), got.Get("X-Team"), got.Get("Authorization"), got.isSignedWith(first), got.isSignedWith(second), first == second},
		[]any{`{"to":"u7"}`, "marked-key", "billing", "Basic " + base64.StdEncoding.EncodeToString([]byte("ada:marked@pass")), true, true, false})

	// A change to another setting leaves push on.
	p.click("settings")
	p.click("Change")
	p.fill("Most attempts", "3")
	p.click("Save")
	p.sees("Most attempts 3")
	p.sees("/moved")
	p.click("Change")
	p.set("Deliver to", "workers")
	p.click("Save")
	p.shows("dialog, [aria-label=Push]")
}

func TestScreenshotsOfPush(t *testing.T) {
	needScreenshotDir(t)
	s, endpoint, addr := newPushSite(t)
	s.createQueue("orders", "mail", openapi.QueueSettings{})
	s.createQueue("orders", "partner", openapi.QueueSettings{Push: &openapi.PushSettings{
		URL: "http://ada:password@" + addr + "/hooks/orders", Headers: map[string]string{"X-Api-Key": "key", "X-Team": "billing"},
	}})
	s.produce("orders", orders(200)...)
	p := s.visit("queues/orders/partner")
	p.sees("Done 200")
	p.screenshots([]shot{{"push", "queues/orders/partner", "", "succeeded"}, {"push-settings", "queues/orders/partner/settings", "", "Concurrency"}})
	p.click("Change")
	p.call("user.enter", "Headers")
	p.screenshot("push-change")
	p.click("Cancel")
	p.click("Rotate secret")
	p.screenshot("push-rotate")
	p.click("Rotate")
	p.sees("Copy it now")
	p.screenshot("push-secret")
	p.click("Done")
	endpoint.down.Store(true)
	s.produce("orders", orders(200)...)
	p.screenshots([]shot{{"push-down", "queues/orders/partner", "", "is unavailable"}, {"push-list", "queues", "", "Backing off"}})
}
