package cluster

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// pushFixture is a queueFixture with an endpoint of its own.
type pushFixture struct {
	*queueFixture
	url string
	// While hang is set, the endpoint answers no request that arrives.
	hang atomic.Bool

	mu sync.Mutex
	// ids has the webhook-id of each request, by the record's value.
	ids map[string][]string
}

// newPushFixture starts brokers, of which the first allowed may push. Broker 1 owns the queue, which does not push yet.
func newPushFixture(t *testing.T, brokers, allowed int) *pushFixture {
	f := &pushFixture{ids: map[string][]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var record struct{ Value string }
		_ = json.NewDecoder(r.Body).Decode(&record)
		hang := f.hang.Load()
		f.mu.Lock()
		f.ids[record.Value] = append(f.ids[record.Value], r.Header.Get("webhook-id"))
		if f.mu.Unlock(); hang {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	tc := newTestCluster(t, 0)
	for id := 1; id <= brokers; id++ {
		if tc.add(id); id <= allowed {
			tc.nodes[id].config.PushAllow = make([]PushRule, 1)
			must(t, tc.nodes[id].config.PushAllow[0].UnmarshalText([]byte("127.0.0.1")))
		}
		tc.start(id)
	}
	tc.awaitSeen(brokers)
	f.queueFixture, f.url = tc.newQueueFixture(1, brokers), server.URL
	f.makeOwner(1)
	return f
}

func (f *pushFixture) alter(via int, s QueueSettings) error {
	return f.via(via).AlterQueue(f.ctx(), f.jobs, "work", s)
}

// awaitRequests waits until the endpoint has had a request for the value, and returns the ids of all of them.
func (f *pushFixture) awaitRequests(value string) (ids []string) {
	f.Helper()
	f.eventually("the endpoint gets "+value, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		ids = slices.Clone(f.ids[value])
		return len(ids) > 0
	})
	return ids
}

func TestANewOwnerRepeatsPushesWithTheSameIDAndCountsNoAttempt(t *testing.T) {
	skipIfShort(t)
	f := newPushFixture(t, 3, 3)
	f.hang.Store(true)
	must(t, f.alter(1, QueueSettings{MaxAttempts: new(1), Push: &PushSettings{URL: f.url, Timeout: new(3 * time.Second)}}))
	f.add(1, 0, "k=1", "k=2")
	f.awaitRequests("k=1")
	f.kill(1)
	f.hang.Store(false)

	next := f.awaitRequests("k=2")
	if ids := f.awaitRequests("k=1"); len(ids) != 2 || ids[0] != ids[1] || ids[0] == next[0] {
		t.Errorf("the first record had the ids %q, and the second %q", ids, next)
	}
	f.eventually("both are done", func() bool { return f.counts(2).Done == 2 })
}

func TestTheOwnersAllowListDecides(t *testing.T) {
	f := newPushFixture(t, 2, 1)
	settings := QueueSettings{MaxAttempts: new(1), Push: &PushSettings{URL: f.url}}
	wantCode(t, f.alter(2, settings), apierr.Forbidden)
	must(t, f.alter(1, settings))
	must(t, f.alter(2, settings)) // The URL is not new.

	f.makeOwner(2)
	f.add(2, 0, "a")
	f.eventually("the queue backs off", func() bool { return f.describeQueue(1).State() == openapi.QueueBackingOff })
	if cause := f.counts(1).Push.LastError; !strings.Contains(cause, "broker 2 may not connect: --push-allow does not list") {
		t.Errorf("the queue's error is %q", cause)
	}
	f.makeOwner(1)
	f.awaitRequests("a")
}

func TestNoQueuePushesToTheClustersOwnPorts(t *testing.T) {
	f := newPushFixture(t, 2, 2)
	// The queue is paused and empty, so nothing would be sent even if a URL were accepted.
	for _, own := range []string{f.nodes[1].config.Advertise, f.nodes[2].config.Advertise, f.nodes[1].config.Etcd.Endpoints[0]} {
		err := f.alter(1, QueueSettings{Paused: new(true), Push: &PushSettings{URL: own}})
		if wantCode(t, err, apierr.Forbidden); !strings.Contains(err.Error(), "of the cluster itself") {
			t.Errorf("%s gives %v", own, err)
		}
	}
}

func TestAnExportHasNoPushSecretsAndIsRestoredPaused(t *testing.T) {
	f := newPushFixture(t, 1, 1)
	given := PushSettings{
		URL: strings.Replace(f.url, "//", "//me:MARKED@", 1), Headers: map[string]string{"X-Key": "MARKED"},
		Secret: "whsec_" + strings.Repeat("MARKED00", 4), Concurrency: new(3),
	}
	must(t, f.alter(1, QueueSettings{Push: &given}))
	_, err := f.via(1).RotatePushSecret(f.ctx(), f.jobs, "work")
	must(t, err)
	exported := f.export()
	text, err := exported.Encode()
	if must(t, err); strings.Contains(string(text), "MARKED") || strings.Contains(string(text), "whsec_") {
		t.Fatalf("the export has a secret: %s", text)
	}
	if _, err := ReadMetadata(strings.NewReader(strings.Replace(string(text), `"paused": true`, `"paused": false`, 1))); err == nil {
		t.Error("an export in which the queue runs without its secrets is accepted")
	}

	f.restore(exported)
	f.add(1, 0, "a")
	if d := f.describeQueue(1); d.State() != openapi.QueuePaused || !strings.Contains(d.Settings.PausedReason, "restored") || d.Settings.Push.Concurrency != 3 {
		t.Fatalf("the restored queue has the settings %+v", d.Settings)
	}
	err = f.alter(1, QueueSettings{Paused: new(false)})
	if wantCode(t, err, apierr.Conflict); !strings.Contains(err.Error(), "push.secret and the password in push.url and the header X-Key") {
		t.Errorf("resuming gives %v", err)
	}
	must(t, f.alter(1, QueueSettings{Paused: new(false), Push: &given}))
	f.awaitRequests("a")
}
