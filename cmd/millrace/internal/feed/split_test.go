package feed

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// splitText splits the input and returns one string for each record. If splitting fails, the
// last string is the error, after "! ".
func splitText(r io.Reader, o Options) (got []string) {
	err := splitIntoRecords(r, o, func(record []byte, at inputPosition) error {
		got = append(got, fmt.Sprintf("%v: %s", at, record))
		return nil
	})
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), ";")
		got = append(got, "! "+cause)
	}
	return got
}

func TestSplitFindsEachRecordAndItsLine(t *testing.T) {
	long := `"` + strings.Repeat("x", 40) + `"`
	for name, c := range map[string]struct {
		format Format
		input  string
		want   []string
	}{
		"nothing":            {JSON, " \n", nil},
		"values keep digits": {JSON, "1e400\r\n\r\n250118340.10 null", []string{"line 1: 1e400", "line 3: 250118340.10", "line 3: null"}},
		"pretty values": {JSON, "{\n \"a\": \"\\u0041\",\n \"a\": 2\n}\n{\n}\n",
			[]string{`line 1: {"a":"\u0041","a":2}`, "line 5: {}"}},
		"a lone array":     {JSON, "\n[1,\n[2]]\n", []string{"line 2, element 1: 1", "line 3, element 2: [2]"}},
		"an empty array":   {JSON, "[]", nil},
		"several arrays":   {JSON, "[1,2]\n[3]", []string{"line 1: [1,2]", "line 2: [3]"}},
		"UTF-8 with mark":  {JSON, "\uFEFF[1]", []string{"line 1, element 1: 1"}},
		"UTF-16 with mark": {Lines, "\xff\xfea\x00\n\x00\xe9\x00", []string{"line 1: a\n", "line 2: é"}},
		"joined files": {JSON, "\uFEFF[1]\n\uFEFF2\uFEFF\"\\\"\uFEFF\"\n\uFEFF\uFEFF[3] [4]\n\uFEFF[5]\n\uFEFF{",
			[]string{"line 1, element 1: 1", "line 2: 2", "line 2: \"\\\"\uFEFF\"", "line 3: [3]", "line 3: [4]", "line 4, element 1: 5", "! line 5: not JSON: unexpected EOF"}},
		"joined UTF-16 files": {JSON, "\xff\xfe1\x00\n\x00\xff\xfe2\x00", []string{"line 1: 1", "line 2: 2"}},
		"UTF-16 without mark": {Lines, "\x00a\x00b", []string{"! every second byte at the start is zero, as in UTF-16"}},
		"UTF-32":              {Lines, "\xff\xfe\x00\x00a\x00\x00\x00", []string{"! the input starts with a byte order mark of UTF-32"}},
		"xz":                  {Lines, "\xfd7zXZ\x00", []string{"! the input is compressed with xz, and only gzip and zstd can be read"}},
		"compressed binary":   {Binary, "\x1f\x8b\x08", []string{"line 1: \x1f\x8b\x08"}},
		"lines":               {Lines, "a\r\n\nb", []string{"line 1: a\r\n", "line 2: \n", "line 3: b"}},
		"binary":              {Binary, "\xff\xfe\n", []string{"line 1: \xff\xfe\n"}},
		"a date":              {JSON, "2026-01-31", []string{"! line 1: not JSON: " + errMissingSeparator.Error()}},
		"a cut value":         {JSON, "1\n{\"a\":", []string{"line 1: 1", "! line 2: not JSON: unexpected EOF"}},
		"a cut array":         {JSON, "[1,\n2", []string{"line 1, element 1: 1", "line 2, element 2: 2", "! line 2, element 3: not JSON: unexpected EOF"}},
		"an array longer than a value": {JSON, "[" + long + "," + long + "]",
			[]string{"line 1, element 1: " + long, "line 1, element 2: " + long}},
		"more after a long array": {JSON, "[" + long + "," + long + "]\n1", []string{
			"line 1, element 1: " + long, "line 1, element 2: " + long,
			"! line 2: more follows an array that is longer than --max-value-bytes, 64",
		}},
		"a long value": {JSON, "1\n{\"a\":\n[" + long + "," + long + "]}", []string{"line 1: 1", "! line 2: the value is longer than --max-value-bytes, 64"}},
		"a long line":  {Lines, "a\n" + long + long, []string{"line 1: a\n", "! line 2: the value is longer than --max-value-bytes, 64"}},
		"a long file":  {Binary, long + long, []string{"! line 1: the value is longer than --max-value-bytes, 64"}},
	} {
		t.Run(name, func(t *testing.T) {
			options := Options{Format: c.format, Split: true, MaxValueBytes: 64}
			for _, r := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
				if diff := cmp.Diff(c.want, splitText(r, options)); diff != "" {
					t.Errorf("through %T (-want +got):\n%s", r, diff)
				}
			}
		})
	}
}

func TestAReadErrorIsNotTreatedAsEOF(t *testing.T) {
	for _, format := range []Format{JSON, Lines, Binary} {
		for _, before := range []string{"", "1\n", "[1]\n", "[1,"} {
			r := io.MultiReader(strings.NewReader(before), iotest.ErrReader(io.ErrClosedPipe))
			got := splitText(r, Options{Format: format, Split: true, MaxValueBytes: 64})
			if len(got) == 0 || got[len(got)-1] != "! "+io.ErrClosedPipe.Error() {
				t.Errorf("%s after %q: got %q", format, before, got)
			}
		}
	}
}
