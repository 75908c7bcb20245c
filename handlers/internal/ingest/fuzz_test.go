package ingest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// The fuzz targets compare this package with encoding/json, which shares no code with it.

func requireClientError(t *testing.T, err error) {
	t.Helper()
	if apierr.From(err).Code.Status() >= 500 {
		t.Fatalf("not a client's error: %v", err)
	}
}

func compacted(t *testing.T, value []byte) string {
	t.Helper()
	var buf bytes.Buffer
	if err := json.Compact(&buf, value); err != nil || !utf8.Valid(value) {
		t.Fatalf("accepted %q: %v", value, err)
	}
	return buf.String()
}

var stringOrByteOrderMark = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|\x{FEFF}`)

// joinedFiles splits JSON text at each byte order mark that is outside a string.
func joinedFiles(body string) (files []string) {
	start := 0
	for _, match := range stringOrByteOrderMark.FindAllStringIndex(body, -1) {
		if body[match[0]] != '"' {
			files, start = append(files, body[start:match[0]]), match[1]
		}
	}
	return append(files, body[start:])
}

func decodeWithEncodingJSON(body string) ([]json.RawMessage, error) {
	var values []json.RawMessage
	for d := json.NewDecoder(strings.NewReader(body)); ; {
		var v json.RawMessage
		if err := d.Decode(&v); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, err
		}
		values = append(values, v)
	}
}

func mustUnmarshal(t *testing.T, data []byte, v any) {
	t.Helper()
	if err := json.Unmarshal(data, v); err != nil {
		t.Fatalf("accepted %q: %v", data, err)
	}
}

// compareRecords checks the stored records against what encoding/json reads from the sent
// ones.
func compareRecords(t *testing.T, sent []json.RawMessage, got []stored) {
	t.Helper()
	if len(sent) != len(got) {
		t.Fatalf("%d records were stored as %d", len(sent), len(got))
	}
	for i, text := range sent {
		var plain struct {
			Key, Value  json.RawMessage
			KeyBase64   []byte `json:"key_base64"`
			ValueBase64 []byte `json:"value_base64"`
			Headers     map[string]*string
			Partition   *int
			Source      *string
			Delay       string
			Deleted     bool
			DeliverAt   any `json:"deliver_at"`
		}
		mustUnmarshal(t, text, &plain)
		want := stored{Partition: 7, Binary: plain.ValueBase64 != nil, Value: string(plain.ValueBase64), Headers: got[i].Headers, Timestamp: got[i].Timestamp}
		if delay, err := time.ParseDuration(plain.Delay); err == nil {
			want.DelayMS = int64((delay + time.Millisecond - 1) / time.Millisecond)
			want.DeliverAt = want.DelayMS
		} else if ms, ok := plain.DeliverAt.(float64); ok {
			want.DeliverAt = int64(ms)
		} else if plain.DeliverAt != nil { // package timetext has its own fuzz target for times as strings
			want.DeliverAt = got[i].DeliverAt
		}
		if want.Deleted = plain.Deleted; want.Deleted {
			want.Value = "null"
		} else if !want.Binary {
			want.Value = compacted(t, plain.Value)
		}
		if plain.KeyBase64 != nil {
			want.KeyKind, want.Key = store.BinaryKey, string(plain.KeyBase64)
		} else if isPresentAndNotNull(plain.Key) {
			want.KeyKind, want.Key = store.TextKey, string(plain.Key)
			_ = json.Unmarshal(plain.Key, &want.Key) // a number stays as its digits
		}
		switch {
		case plain.Partition != nil:
			want.Partition = *plain.Partition
		case want.KeyKind != store.NoKey:
			want.Partition = PartitionFor([]byte(want.Key), largeLimits.Partitions)
		case plain.Source != nil:
			want.Partition = PartitionFor([]byte(*plain.Source), largeLimits.Partitions)
		}
		if diff := cmp.Diff(want, got[i]); diff != "" {
			t.Fatal(diff)
		}
		compareHeaders(t, plain.Headers, got[i].Headers)
	}
}

var sourceName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,199}$`)

// compareMarks checks that the sent records' sources and sequences were valid, and that the batches
// of body set each source's last sequence in each partition as its mark.
func compareMarks(t *testing.T, sent []json.RawMessage, d decoder, body string) {
	t.Helper()
	r := New(largeLimits)
	defer r.Free()
	if err := d(r, []byte(body)); err != nil {
		t.Fatal(err)
	}
	type sourceInPartition struct {
		Source    string
		Partition int
	}
	latest, want, got := map[string]int64{}, map[sourceInPartition]int64{}, map[sourceInPartition]int64{}
	for i, text := range sent {
		var plain struct {
			Source   *string
			Sequence *int64
		}
		if mustUnmarshal(t, text, &plain); plain.Source == nil && plain.Sequence == nil {
			continue
		}
		if plain.Source == nil || plain.Sequence == nil || !sourceName.MatchString(*plain.Source) || *plain.Sequence < latest[*plain.Source] {
			t.Fatalf("accepted %s", text)
		}
		latest[*plain.Source] = *plain.Sequence
		want[sourceInPartition{*plain.Source, int(r.RecordPartitions()[i])}] = *plain.Sequence
	}
	for _, batch := range r.Batches() {
		marks, _ := batch.Finish("").MarkChanges()
		for _, mark := range marks {
			got[sourceInPartition{mark.Source, batch.Partition}] = mark.Sequence
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func compareHeaders(t *testing.T, sent map[string]*string, stored string) {
	t.Helper()
	want, got := map[string]string{}, map[string]string{}
	for name, value := range sent {
		if value != nil {
			want[name] = *value
		}
	}
	if stored != "" {
		mustUnmarshal(t, []byte(stored), &got)
	}
	if !cmp.Equal(want, got) || stored != "" && compacted(t, []byte(stored)) != stored {
		t.Fatalf("headers %v were stored as %s", want, stored)
	}
}

const seedRecords = `{"key":"a\n","value":{"b": [1e400, "\u00e9"]},"headers":{"h":"v","n":null},"timestamp":5,"delay":"1.5s"}` + "\n" +
	`{"key_base64":"AP8=","value_base64":"dGVzdA==","partition":2,"offset":1,"deliver_at":1700000000000}` + "\n" + `{"key":42,"value":null}` + "\n" +
	`{"key":"k","deleted":true}` + "\n" + `{"key":"k","deleted":true,"value":null}` + "\n" + `{"deleted":false,"value":1}` + "\n" +
	`{"value":1,"source":"a.0","sequence":0}` + "\n" + `{"value":2,"source":null}` + "\n" + `{"sequence":41,"source":"\u0061.0","key":"k","value":3}`

func FuzzEnvelope(f *testing.F) {
	f.Add(`{"records":[` + strings.ReplaceAll(seedRecords, "\n", ",") + `]}`)
	f.Fuzz(func(t *testing.T, body string) {
		got, _, err := decode(largeLimits, envelope, body)
		if err != nil {
			requireClientError(t, err)
			return
		}
		var plain struct{ Records []json.RawMessage }
		if !isBlank([]byte(body)) {
			mustUnmarshal(t, []byte(strings.Join(joinedFiles(body), " ")), &plain)
		}
		compareRecords(t, plain.Records, got)
		compareMarks(t, plain.Records, envelope, body)
	})
}

func FuzzBase64Envelope(f *testing.F) {
	f.Add(`{"records":[{"key":"AP8=","value":"dGVzdA==","partition":1},{"key":null,"value":""},{"value":null}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		got, _, err := decode(largeLimits, (*Request).DecodeBase64Envelope, body)
		if err != nil {
			requireClientError(t, err)
			return
		}
		var plain struct{ Records []struct{ Key, Value []byte } }
		if !isBlank([]byte(body)) {
			mustUnmarshal(t, []byte(strings.Join(joinedFiles(body), " ")), &plain)
		}
		for i, sent := range plain.Records {
			if r := got[i]; sent.Value != nil && (!r.Binary || r.Value != string(sent.Value)) || sent.Key != nil && r.Key != string(sent.Key) {
				t.Fatalf("%q was stored as %+v", sent, r)
			}
		}
	})
}

func FuzzRecordLines(f *testing.F) {
	f.Add(seedRecords)
	f.Add(`{"value":1}` + "\uFEFF" + seedRecords)
	f.Fuzz(func(t *testing.T, body string) {
		got, _, err := decode(largeLimits, recordLines, body)
		if err != nil {
			requireClientError(t, err)
			return
		}
		sent, err := decodeWithEncodingJSON(strings.Join(joinedFiles(body), " "))
		if err != nil {
			t.Fatalf("accepted despite %v", err)
		}
		compareRecords(t, sent, got)
		compareMarks(t, sent, recordLines, body)
	})
}

// valuesByEncodingJSON returns the values that should be stored from a body that was accepted.
func valuesByEncodingJSON(t *testing.T, body string, split bool) (values []string) {
	t.Helper()
	for _, file := range joinedFiles(body) {
		sent, err := decodeWithEncodingJSON(file)
		if err != nil {
			t.Fatalf("accepted despite %v", err)
		}
		if split && len(sent) == 1 && sent[0][0] == '[' {
			mustUnmarshal(t, bytes.Clone(sent[0]), &sent)
		}
		for _, v := range sent {
			values = append(values, compacted(t, v))
		}
	}
	return values
}

func FuzzJSONValues(f *testing.F) {
	f.Add(seedRecords, true)
	f.Add("[1,2]\n\uFEFF3\uFEFF\uFEFF[\"\uFEFF\"]\uFEFF[4] [5]", true)
	f.Add("{\"t\":1798192800.5}\n\uFEFF{\"t\":\"25/Dec/2026:10:00:00 +0000\"}\n{\"t\":", false)
	f.Add(`[{"a":{"b":"k"}}, {"a.b": 1, "a":[{"b":"\""}]}]`, true)
	f.Fuzz(func(t *testing.T, body string, split bool) {
		kept, _, err := decode(largeLimits, jsonValues(ValueOptions{Split: split, KeyField: "a.b", TimestampField: "t", SkipInvalid: true}), body)
		if err != nil {
			requireClientError(t, err)
		}
		for _, r := range kept {
			if compacted(t, []byte(r.Value)) != r.Value || !utf8.ValidString(r.Key) {
				t.Fatalf("salvaged %+v", r)
			}
		}

		got, _, err := decode(largeLimits, jsonValues(ValueOptions{Split: split}), body)
		if err != nil {
			requireClientError(t, err)
			if json.Valid([]byte(body)) && utf8.ValidString(body) && len(body) <= 2*largeLimits.MaxDepth {
				t.Fatalf("refused valid JSON: %v", err)
			}
			return
		}
		if diff := cmp.Diff(valuesByEncodingJSON(t, body, split), valuesOf(got)); diff != "" {
			t.Fatal(diff)
		}
	})
}

func FuzzTextLines(f *testing.F) {
	f.Add("one\r\n\n\"two\"\x00é\rthree\n\uFEFFfour\uFEFF")
	f.Fuzz(func(t *testing.T, body string) {
		records, _, err := decode(largeLimits, textLines(ValueOptions{}), body)
		if (err == nil) != (utf8.ValidString(body) && !hasOnlyCRLineBreaks([]byte(body))) {
			t.Fatalf("got %v", err)
		}
		var want, got []string
		for line := range strings.SplitSeq(body, "\n") {
			if line = strings.TrimSuffix(strings.TrimLeft(line, "\uFEFF"), "\r"); line != "" && err == nil {
				want = append(want, line)
			}
		}
		for _, r := range records {
			var line string
			mustUnmarshal(t, []byte(r.Value), &line)
			got = append(got, line)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func FuzzText(f *testing.F) {
	f.Add("\ufeffone\r\n\"two\"\x00é\u2028\\u0041")
	f.Fuzz(func(t *testing.T, body string) {
		records, _, err := decode(largeLimits, func(r *Request, body []byte) error { return r.DecodeText(body, &ValueOptions{}) }, body)
		if (err == nil) != utf8.ValidString(body) {
			t.Fatalf("got %v", err)
		}
		if err == nil {
			var got string
			if mustUnmarshal(t, []byte(records[0].Value), &got); got != body || len(records) != 1 {
				t.Fatalf("stored as %+v", records)
			}
		}
	})
}
