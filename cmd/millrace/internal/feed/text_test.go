package feed

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
)

func compressed(t testing.TB, compression, text string) string {
	t.Helper()
	var out bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&out)
	if compression == "zstd" {
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstd.MinWindowSize))
	}
	if _, err := io.WriteString(w, text); err != nil || w.Close() != nil {
		t.Fatal("compression failed: ", err)
	}
	return out.String()
}

func TestCompressionAndEncodingChangeNoRecordOrSequence(t *testing.T) {
	const first, second = "\"é\"\n", "12345\n"
	utf16 := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	inUTF16, _ := utf16.NewEncoder().String(first + second)
	for _, format := range []Format{JSON, Lines} {
		want := sequenced(strings.NewReader(first+second), Options{Format: format})
		for _, compression := range []string{"gzip", "zstd"} {
			for input, o := range map[string]Options{
				compressed(t, compression, first+second):                                                 {Format: format},
				compressed(t, compression, "\uFEFF"+first) + compressed(t, compression, "\uFEFF"+second): {Format: format},
				compressed(t, compression, inUTF16):                                                      {Format: format, Charset: utf16},
			} {
				if diff := cmp.Diff(want, sequenced(iotest.OneByteReader(strings.NewReader(input)), o)); diff != "" || len(want) != 2 {
					t.Errorf("%s of %q (-want +got):\n%s", format, input, diff)
				}
			}
		}
	}
}

func TestACutCompressedFileFailsAndGivesNoPartOfARecord(t *testing.T) {
	const text = "12345\n67890\n"
	for _, format := range []Format{JSON, Lines} {
		options := Options{Format: format, Split: true, MaxValueBytes: 64}
		whole := splitText(strings.NewReader(text), options)
		for _, compression := range []string{"gzip", "zstd"} {
			file := compressed(t, compression, text)
			for end := 4; end < len(file); end++ {
				got := splitText(strings.NewReader(file[:end]), options)
				if last := len(got) - 1; last < 0 || got[last] != "! the "+compression+" data is cut off" || !slices.Equal(got[:last], whole[:last]) {
					t.Errorf("%s in %d bytes of %s: got %q", format, end, compression, got)
				}
			}
		}
	}
}

func FuzzJoinedFilesGiveTheRecordsOfEach(f *testing.F) {
	f.Add("[1,\n2]", "{\"a\\\"\":\"\uFEFF，\"}")
	f.Add("1", "[2]\n")
	f.Fuzz(func(t *testing.T, first, second string) {
		values := func(r io.Reader) (got []string, err error) {
			err = splitIntoRecords(r, Options{Format: JSON, Split: true, MaxValueBytes: 1 << 20}, func(record []byte, _ inputPosition) error {
				if !json.Valid(record) {
					t.Fatalf("%q is not JSON", record)
				}
				got = append(got, string(record))
				return nil
			})
			return got, err
		}
		first, second = "\uFEFF"+first, "\uFEFF"+second
		a, errA := values(strings.NewReader(first))
		b, errB := values(strings.NewReader(second))
		if errA != nil || errB != nil {
			return
		}
		for _, r := range []io.Reader{strings.NewReader(first + second), iotest.OneByteReader(strings.NewReader(first + second))} {
			if got, err := values(r); err != nil || !slices.Equal(got, slices.Concat(a, b)) {
				t.Fatalf("got %q and %v, want %q and %q", got, err, a, b)
			}
		}
	})
}
