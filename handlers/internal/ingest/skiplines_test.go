package ingest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestSkippingRefusesABodyWithoutOneValuePerLine(t *testing.T) {
	for body, want := range map[string]string{
		`[{"v":1},{"v":nan},{"v":3}]`:                        "(byte 16 of the line)",
		"[{\"v\":1},\n{\"v\":nan},\n{\"v\":3}\n]":            "line 2: ",
		"[\n{\"v\":1}\n{\"v\":2}\n":                          "one value on several lines",
		"{\n\"list\": [\n1,\n2\n]\n":                         "one value on several lines",
		"{\"list\": [\n\"b\"\n], oops}":                      "line 2 is a part",
		"{\"list\": [\n{\"a\":1}\n{\"a\":2}\n]}":             "line 4 is a part",
		"{\"list\": [\n{\"a\":nan},\n{\"a\":2}":              "line 2 is a part",
		"{\"list\": [{\"a\":nan}\n,\n{\"a\":2}":              "line 2 is a part",
		"{\"user\":\n  {\"id\":1}\n":                         "line 2 is a part",
		"{\"a\":1}\n{\n  \"b\": 2\n}\n{broken\n":             "line 3 is a part",
		"// note\n[\n  \"a\",\n  \"b\"\n]":                   "line 3 is a part",
		"var list = [\n1,\n2\n];":                            "line 4 is a part",
		"\"b\"\n]\n":                                         "line 2 is a part",
		"{\"a\":1},\n{\"a\":2},\n{\"a\":3}":                  "line 1 is a part",
		"{\"text\":\"one\n2\nthree\"}\n":                     "line 3 is a part",
		"{\"a\":1}{\"a\":nan}{\"a\":3}\n{\"a\":4}":           "line 1 holds several values",
		"{\"a\":1}\r{\"a\":nan}\r{\"a\":3}\r":                "line 1 holds several values",
		"name=Ada&tags%5B%5D=x":                              "looks like a form",
		"--x\r\nContent-Disposition: form-data\r\n\r\na\r\n": "looks like a form",
		"id,name\n1,Ada\n":                                   "no line is valid JSON",
	} {
		for _, split := range []bool{true, false} {
			got, _, err := decode(largeLimits, jsonValues(ValueOptions{Split: split, SkipInvalid: true}), body)
			if !apierr.Is(err, apierr.InvalidRequest) || !strings.Contains(err.Error(), want) {
				t.Errorf("%q, split %v: got %q and %v, want an error with %q", body, split, valuesOf(got), err, want)
			}
		}
	}
	for _, body := range []string{"[1,2]\n\x1a", "// note\n[1,2]", "```json\n[1,2]\n```"} {
		if got, _, err := decode(largeLimits, jsonValues(ValueOptions{Split: true, SkipInvalid: true}), body); err == nil {
			t.Errorf("%q was stored as %q", body, valuesOf(got))
		}
	}
}

func TestSkippingRefusesTextThatCannotBeSplitIntoLines(t *testing.T) {
	target := largeLimits
	target.MaxRecordBytes = 20
	if got, _, err := decode(target, textLines(ValueOptions{SkipInvalid: true}), strings.Repeat("line\r", 10)); !apierr.Is(err, apierr.InvalidRequest) {
		t.Errorf("got %q and %v", valuesOf(got), err)
	}
}

const nestedValue = `{"id":1,"tags":["a","b"],"user":{"name":"x \"}\" y","roles":[{"r":1},[2]]},"ok":true}`

func TestSkippingLeavesOutOnlyTheInvalidLines(t *testing.T) {
	invalidLines := []string{`{"v":nan}`, `{"v":1}}`, "panic: oops [recovered]", "[INFO] started,", "{\"text\":\"raw\nbreak\"}"}
	for end := 1; end < len(nestedValue); end++ {
		invalidLines = append(invalidLines, nestedValue[:end])
	}
	for _, line := range invalidLines {
		got, skipped, err := decode(largeLimits, jsonValues(ValueOptions{Split: true, SkipInvalid: true}), "{\"n\":1}\n"+line+"\n{\"n\":2}\n")
		if err != nil || fmt.Sprint(valuesOf(got)) != `[{"n":1} {"n":2}]` || len(skipped) != 1+strings.Count(line, "\n") {
			t.Errorf("%q: stored %q, skipped %v: %v", line, valuesOf(got), skipped, err)
		}
	}
}

func TestSkippingStoresNoPartOfADamagedMultilineValue(t *testing.T) {
	const before = `{"n":1}`
	for _, indent := range []string{"", "  "} {
		indented, err := json.MarshalIndent(json.RawMessage(nestedValue), "", indent)
		if err != nil {
			t.Fatal(err)
		}
		text := string(indented)
		for i := range text {
			for _, damaged := range []string{text[:i], text[:i] + text[i+1:], text[:i] + "?" + text[i:]} {
				if json.Valid([]byte(damaged)) {
					continue
				}
				got, _, _ := decode(largeLimits, jsonValues(ValueOptions{SkipInvalid: true}), before+"\n"+damaged)
				if slices.ContainsFunc(got, func(r stored) bool { return r.Value != before }) {
					t.Errorf("%q: stored %q", damaged, valuesOf(got))
				}
			}
		}
	}
}
