package ingest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestARecordsOwnDeliveryTimeReplacesTheRequests(t *testing.T) {
	type times struct{ delayMS, deliverAt int64 }
	for _, c := range []struct {
		query, fields string
		want          times
	}{
		{"", `"delay":"1m30s"`, times{90_000, 90_000}},
		{"", `"delay":"1us"`, times{1, 1}},
		{"", `"deliver_at":1700000000000,"delay":null`, times{0, 1700000000000}},
		{"", `"deliver_at":"2023-11-14T23:13:20+01:00"`, times{0, 1700000000000}},
		{"delay=5s", `"delay":null,"deliver_at":null`, times{5000, 5000}},
		{"delay=5s", `"deliver_at":1700000000000`, times{0, 1700000000000}},
		{"delay=5s", `"delay":"0s"`, times{}},
		{"delay=5s", `"deliver_at":0`, times{}},
		{"deliver_at=1700000000000", `"key":null`, times{0, 1700000000000}},
		{"deliver_at=1700000000000", `"delay":"2s"`, times{2000, 2000}},
	} {
		q, target := query.Parse(c.query), largeLimits
		target.Delivery = DeliveryFromQuery(&q)
		record := `{"value":1,` + c.fields + `}`
		for body, d := range map[string]decoder{record: recordLines, `{"records":[` + record + `]}`: envelope} {
			got, _, err := decode(target, d, body)
			if err != nil || (times{got[0].DelayMS, got[0].DeliverAt}) != c.want {
				t.Errorf("%s with ?%s: got %+v and %v, want %+v", body, c.query, got, err, c.want)
			}
		}
	}
}

func TestADeliveryTimeDoesNotCarryOverToTheNextRecord(t *testing.T) {
	got, _, err := decode(largeLimits, recordLines, `{"value":1,"delay":"1s"} {"value":2} {"value":3,"deliver_at":7} {"value":4}`)
	if err != nil || got[1].DeliverAt != 0 || got[3].DeliverAt != 0 {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestInvalidDeliveryTimesAreRefusedInRecordsAndInTheQuery(t *testing.T) {
	in := func(d time.Duration) string { return fmt.Sprint(time.Now().Add(d).UnixMilli()) }
	for _, c := range []struct {
		retention        time.Duration
		delay, deliverAt string
		want             string // a part of the error, or "" if the request is valid
	}{
		{time.Hour, "30m", "", ""},
		{time.Hour, "", in(29 * time.Minute), ""},
		{0, "87600h", "", ""},
		{time.Hour, "30m1ms", "", "delay is 30m0.001s, which is more than half of the topic's retention of 1h0m0s; raise the topic's retention to at least 1h0m0.002s"},
		{time.Hour, "", in(time.Hour), "raise the topic's retention"},
		{0, "87601h", "", "10 years"},
		{0, "2562047h47m16.854775807s", "", "10 years"},
		{0, "", "9999-12-31T00:00:00Z", "10 years"},
		{0, "1s", "1", "not both"},
		{0, "-1s", "", `delay must not be negative`},
		{0, "30", "", `with a unit`},
		{0, "9999999999h", "", `delay must be a duration`},
		{0, "", "-1", "must not be negative"},
		{0, "", "1798200000", "looks like epoch seconds"},
		{0, "", "1798200000000000", "looks like epoch microseconds"},
		{0, "", "tomorrow", "deliver_at must be whole epoch milliseconds"},
	} {
		record, rawQuery := `{"value":1`, ""
		for name, value := range map[string]string{"delay": c.delay, "deliver_at": c.deliverAt} {
			if value != "" {
				record += fmt.Sprintf(",%q:%q", name, value)
				rawQuery += "&" + name + "=" + value
			}
		}
		target, q := largeLimits, query.Parse(rawQuery)
		target.Retention = c.retention
		_, _, recordErr := decode(target, recordLines, record+"}")
		checkErr := DeliveryFromQuery(&q).Check(c.retention)
		for input, err := range map[string]error{record: recordErr, rawQuery: cmp.Or(q.Err(), checkErr)} {
			if c.want == "" && err != nil || c.want != "" && (!apierr.Is(err, apierr.InvalidRequest) || !strings.Contains(err.Error(), c.want)) {
				t.Errorf("%s: got %v, want %q", input, err, c.want)
			}
		}
	}
}
