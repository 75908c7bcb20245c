package main_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

const pushGuide = "../../docs/guides/push.md"

func TestThePushGuideRunsAsPasted(t *testing.T) {
	manual.SkipIfShort(t, "runs a Python program and waits for a retry")
	manual.SkipUnlessInstalled(t, "curl", "jq", "python3")
	t.Parallel()
	ctx := within(t, testTimeout)

	// The queue needs the endpoint's address before the receiver has a port, so a proxy stands between them.
	var receiverURL atomic.Pointer[url.URL]
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if target := receiverURL.Load(); target != nil {
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		} else {
			http.Error(w, "not started", http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(proxy.Close)
	first := manual.CodeBlocksUnder(t, pushGuide, "A first endpoint", 3)
	for i := range first {
		first[i] = strings.ReplaceAll(first[i], "127.0.0.1:9000", proxy.Listener.Addr().String())
	}
	broker := startCluster(t, testbed.Options{Brokers: 1, Flags: strings.Fields(first[0])[2:]}).Broker(1)
	shell, down := manual.CurlShell(t, broker.URL), manual.CodeBlocksUnder(t, pushGuide, "When the endpoint is down", 2)
	awaitStatus := func(want string) {
		t.Helper()
		must(t, testbed.PollUntilOK(ctx, func() error {
			if status := runBlock(t, shell, down[0]); !strings.Contains(status, want) {
				return fmt.Errorf("no %s in %s", want, status)
			}
			return nil
		}))
	}
	runBlock(t, shell, first[1])
	awaitStatus(`"state": "backing_off"`)

	examples, err := filepath.Abs("../../examples")
	must(t, err)
	must(t, os.Symlink(examples, filepath.Join(shell.Dir, "examples")))
	receiver := startBlock(t, shell, strings.TrimSpace(first[2])+" 0")
	receiverURL.Store(&url.URL{Scheme: "http", Host: "127.0.0.1:" + awaitOutput(ctx, t, receiver, `listening on port (\d+)\n`)})
	awaitOutput(ctx, t, receiver, "order of 120\n")
	secret := runBlock(t, shell, "cat secret.txt")
	checkReceiverGuards(t, proxy.URL, secret)

	// The receiver still has the previous secret.
	if now := runBlock(t, shell, manual.CodeBlocksUnder(t, pushGuide, "Changing the secret", 1)[0]+"cat secret.txt"); now == secret || !strings.HasPrefix(now, "whsec_") {
		t.Errorf("the secret %q became %q", secret, now)
	}
	if reply := runBlock(t, shell, down[1]); !strings.Contains(reply, `"concurrency":4,"rate":50`) {
		t.Errorf("got %s", reply)
	}
	runBlock(t, shell, `curl localhost:8470/v1/topics/orders/values -d '[{"amount":7},{}]'`)
	awaitOutput(ctx, t, receiver, "order of 7\n")
	awaitStatus("KeyError")
	if log := receiver.Log(); strings.Count(log, "order of 1\n") != 1 || strings.Contains(log, "order of 2\n") {
		t.Errorf("want one order of 1 and none of 2 in\n%s", log)
	}
}

// checkReceiverGuards sends the example receiver requests of its own. It should handle one
// order of 1, and no order of 2.
func checkReceiverGuards(t *testing.T, endpoint, secret string) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(strings.TrimPrefix(secret, "whsec_")))
	must(t, err)
	const one, two = `{"value":{"amount":1}}`, `{"value":{"amount":2}}`
	for _, c := range []struct {
		name, id, signed, sent string
		age                    time.Duration
		want                   int
	}{
		{"a record that fails", "a", `{}`, `{}`, 0, 500},
		{"its next attempt", "a", one, one, 0, 200},
		{"a repeat", "a", one, one, time.Minute, 200},
		{"an altered body", "b", one, two, 0, 401},
		{"an old request", "b", two, two, 6 * time.Minute, 401},
		{"a request from the future", "b", two, two, -6 * time.Minute, 401},
	} {
		timestamp, mac := fmt.Sprint(time.Now().Add(-c.age).Unix()), hmac.New(sha256.New, key)
		mac.Write([]byte(c.id + "." + timestamp + "." + c.signed))
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, endpoint, strings.NewReader(c.sent))
		must(t, err)
		request.Header.Set("Webhook-Id", c.id)
		request.Header.Set("Webhook-Timestamp", timestamp)
		request.Header.Set("Webhook-Signature", "v1,é v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil))+" v2,x")
		reply, err := http.DefaultClient.Do(request)
		must(t, err)
		text, err := io.ReadAll(reply.Body)
		must(t, err)
		must(t, reply.Body.Close())
		if reply.StatusCode != c.want {
			t.Errorf("%s: got %s: %s, want %d", c.name, reply.Status, text, c.want)
		}
	}
}
