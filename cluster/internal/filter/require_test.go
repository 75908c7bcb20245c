package filter

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

func mustRequire(t testing.TB, expression string) *Requirement {
	t.Helper()
	q, err := NewRequirement(expression)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(q.Free)
	return q
}

func TestARequirementSaysWhyItRefuses(t *testing.T) {
	for expression, reason := range map[string]string{
		"value.amount > 500": "it is false",
		"value.absent > 5":   "no such key: absent",
		"value.amount":       "neither true nor false",
	} {
		q := mustRequire(t, expression)
		err := q.Check(0, orderRecord())
		if !apierr.Is(err, apierr.RecordInvalid) || !strings.Contains(err.Error(), reason) || q.Refused() != 1 {
			t.Errorf("%s: got %v and %d refused, want %q", expression, err, q.Refused(), reason)
		}
	}
}

func TestARequirementSeesTheTimesThatTheRecordWillGet(t *testing.T) {
	now := time.Now().UnixMilli()
	r := store.Record{Value: []byte("1"), DelayMS: 5000}
	if err := mustRequire(t, fmt.Sprintf("timestamp >= %d && deliver_at == timestamp + 5000 && partition == 2", now)).Check(2, &r); err != nil {
		t.Error(err)
	}
	if r.Timestamp != 0 || r.DeliverAt != 0 {
		t.Errorf("the check changed the record to %+v", r)
	}
}

func TestTheChecksOfOneRequestHaveACostLimit(t *testing.T) {
	const expression = `!text.contains("y")`
	q, large := mustRequire(t, expression), &store.Record{Value: []byte(`"` + strings.Repeat("x", 1<<20) + `"`)}
	checked := 0
	for checked < 1000 && q.Check(0, large) == nil {
		checked++
	}
	if err := q.Check(0, large); checked < 100 || !apierr.Is(err, apierr.RequestTooLarge) || q.Refused() != 0 {
		t.Errorf("got %v after %d records", err, checked)
	}
	if err := mustRequire(t, expression).Check(0, large); err != nil {
		t.Errorf("the next request got %v", err)
	}
}

func BenchmarkRequirement(b *testing.B) {
	r := &store.Record{Value: []byte(`{"id":1000042,"path":"/products/000042","status":200,"amount":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`)}
	for b.Loop() {
		q, _ := NewRequirement("has(value.id) && value.amount >= 0")
		if err := q.Check(0, r); err != nil {
			b.Fatal(err)
		}
		q.Free()
	}
}
