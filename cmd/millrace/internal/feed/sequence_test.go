package feed

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/openapi/client"
)

func sequenced(r io.Reader, o Options) (got []string) {
	o.Source, o.Split, o.MaxValueBytes = "s", true, 100
	err := splitIntoRecords(r, o, newSequencer(o, 3).emitTo(func(record []byte, _ inputPosition) error {
		got = append(got, string(record))
		return nil
	}))
	if err != nil {
		cause, _, _ := strings.Cut(fmt.Sprint("! ", err), ";")
		got = append(got, cause)
	}
	return got
}

// Topics store these sequences. If they change, no import can be resumed across that release.
func TestTheSameRecordsGetTheSameSequences(t *testing.T) {
	for name, c := range map[string]struct {
		Options
		inputs, want []string
	}{
		"json": {
			Options{Format: JSON, Values: client.ValuesOptions{KeyField: "u.id", TimestampField: "t"}},
			[]string{`{"u":{"id":7},"t":1}` + "\n\"a b\"\n", "\uFEFF[\r\n{ \"u\": {\"id\": 7},\r\n\"t\": 1},\r\n\r\n\"a b\"]"},
			[]string{`{"value":{"u":{"id":7},"t":1},"timestamp":1,"key":7,"source":"s","sequence":1382666}`, `{"value":"a b","source":"s","sequence":2952561}`},
		},
		"lines": {
			Options{Format: Lines, Values: client.ValuesOptions{Key: new("k")}},
			[]string{"é\"\n \n", "\uFEFF\r\né\"\r\n\r\n ", "\xff\xfe\xe9\x00\"\x00\n\x00 \x00"},
			[]string{`{"value":"é\"","key":"k","source":"s","sequence":1885530}`, `{"value":" ","key":"k","source":"s","sequence":2517045}`},
		},
		"whole lines": {
			Options{Format: JSON, WholeLines: true},
			[]string{"1\n", "1\r\n2", "1\n{\"a\":"},
			[]string{`{"value":1,"source":"s","sequence":1546930}`},
		},
		"binary, in one partition": {
			Options{Format: Binary, Values: client.ValuesOptions{ProduceOptions: client.ProduceOptions{Partition: new(1)}}},
			[]string{"\xff\n"},
			[]string{`{"value_base64":"/wo=","source":"s","sequence":1264723}`},
		},
		"records": {
			Options{Format: Records},
			[]string{`{"value":1} {} 2`, `{ "value" : 1 }{ }[]`},
			[]string{`{"value":1,"source":"s","sequence":1546930}`, `{"source":"s","sequence":2474228}`, "! line 1: not a JSON object"},
		},
		"not UTF-8": {Options{Format: Lines}, []string{"\ncaf\xe9\n"}, []string{"! line 2: not valid UTF-8 text"}},
		"only CR":   {Options{Format: Lines}, []string{"a\rb\r"}, []string{"! line 1: the text has CR but no LF, so it could be one line or several"}},
		"an endless line": {
			Options{Format: Lines, WholeLines: true}, []string{strings.Repeat("x", 101)},
			[]string{"! under --whole-lines, a line may not be longer than --max-value-bytes, 100"},
		},
	} {
		for _, input := range c.inputs {
			for _, r := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
				if diff := cmp.Diff(c.want, sequenced(r, c.Options)); diff != "" {
					t.Errorf("%s, %q through %T (-want +got):\n%s", name, input, r, diff)
				}
			}
		}
	}
}
