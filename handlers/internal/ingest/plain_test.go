package ingest

import (
	"fmt"
	"strings"
	"testing"
)

var plainSeeds = []string{
	`{"key":"k","value":{"a":[1, "é"]}}`,
	`{"value":-1.5,"key":""}`,
	`{"key":"a longer key","value":null,"source":"s","sequence":10}` + "\n" + `{"sequence":11,"source":"s","value":[[]]}`,
	`{"source":"t","sequence":922337203685477580,"value":"x"}`,
}

// checkPlainReading checks that the records of body, or the error, are the same whether or not they
// are first tried in the plain form.
func checkPlainReading(t *testing.T, body string) {
	t.Helper()
	outcome := func(tryPlain bool) string {
		target := largeLimits
		target.MaxDepth = 2
		r := New(target)
		defer r.Free()
		r.allPlain = tryPlain
		if err := r.DecodeRecordLines([]byte(body)); err != nil {
			return err.Error()
		}
		var batches []byte
		for _, b := range r.Batches() {
			batches = append(fmt.Append(batches, b.Partition), b.Finish("")...)
		}
		return string(batches)
	}
	if got, want := outcome(true), outcome(false); got != want {
		t.Fatalf("%q gave %q, want %q", body, got, want)
	}
}

func TestPlainRecordsAreReadLikeOthers(t *testing.T) {
	insertions := append(strings.Split("\x00 \"\\,:{}[]089-.eé\x7f\xff", ""), `,"key":"j"`, `,"value":2`, `,"source":"u"`, `,"sequence":12`)
	for _, seed := range plainSeeds {
		if s := (jsonScanner{input: []byte(seed)}); !s.readPlainRecord(new(plainRecord)) {
			t.Errorf("%s is not read as a plain record", seed)
		}
		for i := range len(seed) {
			checkPlainReading(t, seed[:i])
			checkPlainReading(t, seed[:i]+seed[i+1:])
			for _, text := range insertions {
				checkPlainReading(t, seed[:i]+text+seed[i:])
				checkPlainReading(t, seed[:i]+text+seed[i+1:])
			}
		}
	}
}

func FuzzPlainRecords(f *testing.F) {
	for _, seed := range plainSeeds {
		f.Add(seed)
	}
	f.Fuzz(checkPlainReading)
}
