package ingest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

var largeLimits = Target{
	Partitions: 12, Partition: AnyPartition, PickKeylessPartition: func() int { return 7 },
	MaxRecords: 1 << 20, MaxRecordBytes: 1 << 20, MaxTotalBytes: 1 << 26, MaxDepth: 512,
}

type decoder func(r *Request, body []byte) error

var envelope, recordLines decoder = (*Request).DecodeEnvelope, (*Request).DecodeRecordLines

func jsonValues(o ValueOptions) decoder {
	return func(r *Request, body []byte) error { return r.DecodeJSONValues(body, &o) }
}

func textLines(o ValueOptions) decoder {
	return func(r *Request, body []byte) error { return r.DecodeTextLines(body, &o) }
}

// stored is a record as it is read back from its batch.
type stored struct {
	Partition           int
	KeyKind             store.KeyKind
	Binary, Deleted     bool
	Key, Value, Headers string
	Timestamp           int64
	DelayMS, DeliverAt  int64 // the append time is 0, so a delay also appears as DeliverAt
}

// decode returns the records in request order.
func decode(t Target, d decoder, body string) ([]stored, []openapi.SkippedLine, error) {
	r := New(t)
	defer r.Free()
	if err := d(r, []byte(body)); err != nil {
		return nil, nil, err
	}
	batches := map[int][]stored{}
	for _, s := range r.Batches() {
		for rec := range s.Finish("").Records() {
			batches[s.Partition] = append(batches[s.Partition],
				stored{s.Partition, rec.KeyKind, rec.Binary, rec.Deleted, string(rec.Key), string(rec.Value), string(rec.Headers), rec.Timestamp, rec.DelayMS, rec.DeliverAt})
		}
	}
	var records []stored
	for _, p := range r.RecordPartitions() {
		records, batches[int(p)] = append(records, batches[int(p)][0]), batches[int(p)][1:]
	}
	return records, r.Skipped(), nil
}

func valuesOf(records []stored) []string {
	var values []string
	for _, r := range records {
		values = append(values, r.Value)
	}
	return values
}

func TestRecordFields(t *testing.T) {
	for record, want := range map[string]stored{
		`{"value": { "a b" : [ 1.0 , "\u00e9\/" ] ,"a b":"\ud83d"} }`: {Partition: 7, Value: `{"a b":[1.0,"\u00e9\/"],"a b":"\ud83d"}`},
		`{"value":null,"key":null,"headers":null,"partition":null}`:   {Partition: 7, Value: `null`},
		`{"value":null,"value_base64":"AP8="}`:                        {Partition: 7, Binary: true, Value: "\x00\xff"},
		`{"value":1,"value_base64":null,"offset":9,"partition":3}`:    {Partition: 3, Value: `1`},
		`{"k\u0065y":"\u0061bc","value":1}`:                           {Partition: 3, KeyKind: store.TextKey, Key: "abc", Value: `1`},
		`{"key":21,"value":1}`:                                        {Partition: 0, KeyKind: store.TextKey, Key: "21", Value: `1`},
		`{"key_base64":"YWJj","value":1}`:                             {Partition: 3, KeyKind: store.BinaryKey, Key: "abc", Value: `1`},
		`{"value":1,"headers":{ "a":null, "b" : "x, }" ,"c":""}}`:     {Partition: 7, Value: `1`, Headers: `{"b":"x, }","c":""}`},
		`{"value":1,"headers":{"a":null}}`:                            {Partition: 7, Value: `1`},
		`{"value":1,"timestamp":"2026-12-25T12:00:00Z"}`:              {Partition: 7, Value: `1`, Timestamp: 1798200000000},
	} {
		for body, d := range map[string]decoder{record: recordLines, `{"records":[` + record + `]}`: envelope} {
			got, _, err := decode(largeLimits, d, body)
			if diff := cmp.Diff([]stored{want}, got); err != nil || diff != "" {
				t.Errorf("%s: %v\n%s", body, err, diff)
			}
		}
	}
}

func TestBareValuesAreSplit(t *testing.T) {
	split := jsonValues(ValueOptions{Split: true})
	for _, c := range []struct {
		d    decoder
		body string
		want []string
	}{
		{split, " \n", nil},
		{split, "[]", nil},
		{split, "[1, [2, 3]]\n", []string{`1`, `[2,3]`}},
		{split, "[1]\n[2]", []string{`[1]`, `[2]`}},
		{split, "{\n \"a\": 1\n}{\"b\":2} 3\r\n\r\nnull", []string{`{"a":1}`, `{"b":2}`, `3`, `null`}},
		{jsonValues(ValueOptions{}), "[1, 2]", []string{`[1,2]`}},
		{textLines(ValueOptions{}), "a\r\n\r\n \n\"b\"\t\n\n{}", []string{`"a"`, `" "`, `"\"b\"\t"`, `"{}"`}},
	} {
		got, _, err := decode(largeLimits, c.d, c.body)
		if diff := cmp.Diff(c.want, valuesOf(got)); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", c.body, err, diff)
		}
	}
}

func TestKeyFieldFollowsADottedPath(t *testing.T) {
	for value, want := range map[string]string{
		`{"user": {"name":"}", "id": "u\u0037"}}`:   "u7",
		`{"x":[{"user":{"id":1}}],"user":{"id":2}}`: "2",
		`{"user.id":3}`:                     "3",
		`{"user":{"id":1,"id":4}}`:          "4",
		`{"user":{"id":null}}`:              "default",
		`{"user":"id","username":{"id":1}}`: "default",
		`{}`:                                "default",
		`"user"`:                            "default",
	} {
		got, _, err := decode(largeLimits, jsonValues(ValueOptions{KeyField: "user.id", Key: []byte("default")}), value)
		if err != nil || got[0].Key != want {
			t.Errorf("%s: got %+v and %v, want the key %q", value, got, err, want)
		}
	}
}

func TestABareValueInheritsNoKeyOrTimestampFromThePreviousOne(t *testing.T) {
	got, _, err := decode(largeLimits, jsonValues(ValueOptions{KeyField: "k", TimestampField: "t"}), `{"k":"a","t":5} {}`)
	if err != nil || got[0].Timestamp != 5 || got[1] != (stored{Partition: 7, Value: `{}`}) {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestSkipInvalidStoresTheValidLines(t *testing.T) {
	target := largeLimits
	target.MaxRecordBytes = 20
	skip, long := ValueOptions{Split: true, SkipInvalid: true}, `"`+strings.Repeat("x", 30)+`"`
	for _, c := range []struct {
		d             decoder
		body, skipped string
		want          []string
	}{
		{jsonValues(skip), "{\"cut\":\n{\"a\":1}\n\n2024-01-02\n" + long + "\n\"\xff\"\n[2]", "[{1 invalid_request} {4 invalid_request} {5 record_too_large} {6 invalid_request}]", []string{`{"a":1}`, `[2]`}},
		{jsonValues(skip), "[\n1,\n" + long + ",\n2\n]", "[{3 record_too_large}]", []string{`1`, `2`}},
		{textLines(skip), "a\n\xe9\n" + long + "\nb", "[{2 invalid_request} {3 record_too_large}]", []string{`"a"`, `"b"`}},
	} {
		got, skipped, err := decode(target, c.d, c.body)
		var listed []string
		for _, s := range skipped {
			listed = append(listed, fmt.Sprintf("{%d %s}", s.Line, s.Code))
		}
		if diff := cmp.Diff(c.want, valuesOf(got)); err != nil || diff != "" || fmt.Sprint(listed) != c.skipped {
			t.Errorf("%q: skipped %v: %v\n%s", c.body, skipped, err, diff)
		}
	}
}

func TestNestingLimitIsExactAndStated(t *testing.T) {
	for _, depth := range []int{512, 513, 20_000} {
		value := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		for body, d := range map[string]decoder{value: jsonValues(ValueOptions{}), `{"records":[{"value":` + value + `}]}`: envelope} {
			_, _, err := decode(largeLimits, d, body)
			if depth == 512 && err != nil || depth > 512 && !strings.Contains(fmt.Sprint(err), "limit of 512 levels") {
				t.Errorf("%d levels: %v", depth, err)
			}
		}
	}
}

func TestKeyCopiedIntoEveryRecordCountsTowardsTheTotal(t *testing.T) {
	target := largeLimits
	target.MaxTotalBytes = 1000
	_, _, err := decode(target, textLines(ValueOptions{Key: make([]byte, 100), SkipInvalid: true}), strings.Repeat("a\n", 10))
	if !apierr.Is(err, apierr.RequestTooLarge) {
		t.Fatal(err)
	}
}
