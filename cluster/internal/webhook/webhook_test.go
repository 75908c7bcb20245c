package webhook

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

func TestIDIsFixedAndTellsRecordsApart(t *testing.T) {
	record := store.Record{Offset: 41, AppendTime: 1798200000000, Key: []byte("k"), Value: []byte("1")}
	with := func(change func(*store.Record)) string {
		other := record
		change(&other)
		return ID("queue", 2, &other)
	}
	id := ID("queue", 2, &record)
	if want := "msg_b581754999ed5ee83ddbfe701ae76605"; id != want {
		t.Errorf("the id is %s, but endpoints have stored %s", id, want)
	}
	for difference, other := range map[string]string{
		"queue": ID("other", 2, &record), "partition": ID("queue", 3, &record),
		"offset":      with(func(r *store.Record) { r.Offset++ }),
		"append time": with(func(r *store.Record) { r.AppendTime++ }),
		"key":         with(func(r *store.Record) { r.Key = nil }),
		"value":       with(func(r *store.Record) { r.Value = []byte("2") }),
		"headers":     with(func(r *store.Record) { r.Headers = []byte(`{"a":"b"}`) }),
	} {
		if other == id {
			t.Errorf("a record with another %s has the same id", difference)
		}
	}
}

func TestAReplacedSecretSignsForADay(t *testing.T) {
	start := time.UnixMilli(1798200000000)
	var p *meta.Push
	set := func(s Settings, after time.Duration) {
		t.Helper()
		var err error
		if p, err = s.Apply(p, start.Add(after)); err != nil {
			t.Fatal(err)
		}
	}
	signaturesAfter := func(after time.Duration, want int) {
		t.Helper()
		if got := strings.Count(NewSigner(p).Sign("id", "1", nil, start.Add(after)), "v1,"); got != want {
			t.Errorf("after %s there are %d signatures, want %d", after, got, want)
		}
	}
	set(Settings{URL: "https://a.example", FirstSecret: NewSecret()}, 0)
	set(Settings{Secret: p.Secret}, 0)
	signaturesAfter(0, 1)
	set(Settings{Secret: NewSecret()}, 0)
	set(Settings{Secret: NewSecret()}, time.Hour)
	set(Settings{Body: "value", FirstSecret: NewSecret()}, 2*time.Hour)
	signaturesAfter(24*time.Hour-time.Millisecond, 3)
	signaturesAfter(24*time.Hour, 2)
	signaturesAfter(25*time.Hour, 1)
	if p.PreviousSecretExpires(start.Add(25*time.Hour).UnixMilli()) != nil {
		t.Error("a previous secret is shown after it has expired")
	}
	for range 10 {
		set(Settings{Secret: NewSecret()}, 30*time.Hour)
	}
	signaturesAfter(30*time.Hour, 1+maxPreviousSecrets)
}

func TestErrorTextHidesSecretsHoweverTheyAreEchoed(t *testing.T) {
	r := NewRedactor(&meta.Push{
		URL: "https://me:p%26w%22d@a.example", Secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
		PreviousSecrets: []meta.PreviousSecret{{Secret: "whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQg"}},
		Headers:         map[string]string{"X-Key": "Bearer 0123456789abcdef", "X-Short": "Token q7z", "X-Empty": ""},
	})
	padding := strings.Repeat("x", errorTextBytes-3)
	for text, want := range map[string]string{
		"plain\r\n\x1b[1m  \u202etext\xff":           "plain [1m text?",
		`bad password p&w"d.`:                        "bad password REDACTED.",
		`{"password":"p\u0026w\"d"}`:                 `{"password":"REDACTED"}`,
		"/login?password=p%26w%22d":                  "/login?password=REDACTED",
		"Basic bWU6cCZ3ImQ=!":                        "Basic REDACTED!",
		"key MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw!":      "key REDACTED!",
		"old whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQg": "old REDACTED",
		"token=0123456789ab... and q7z":              "token=REDACTED... and REDACTED",
		padding + "0123456789abcdef":                 padding + "RED",
	} {
		if got := r.ErrorText(text[:min(len(text), ErrorInputBytes)]); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}
