package body

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const maxBytes = 1 << 20

var encodings = []string{"", "gzip", "zstd"}

// encode compresses data as a stream, so the compressed header does not state the original
// size.
func encode(t testing.TB, encoding string, data []byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&buf)
	var err error
	switch encoding {
	case "":
		return data
	case "zstd":
		w, err = zstd.NewWriter(&buf, zstd.WithEncoderConcurrency(1))
	}
	if err == nil {
		_, err = w.Write(data)
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func read(budget *memory.Budget, encoding string, sent []byte, withContentLength bool) ([]byte, error) {
	r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(sent))
	r.Header.Set("Content-Encoding", encoding)
	if !withContentLength {
		r.ContentLength = -1
	}
	reservation := budget.NewReservation()
	defer reservation.Release()
	buf, err := Read(httptest.NewRecorder(), r, Limits{MaxBytes: maxBytes, StallTimeout: time.Minute}, &reservation)
	if err != nil {
		return nil, err
	}
	defer buf.Free()
	return bytes.Clone(buf.B), nil
}

func largeBudget() *memory.Budget { return memory.NewBudget(64*maxBytes, maxBytes) }

func text(size int) []byte {
	var data []byte
	for i := 0; len(data) < size; i++ {
		data = fmt.Appendf(data, "{\"line\":%d,\"pad\":\"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\"}\n", i)
	}
	return data[:size]
}

func TestSizeLimitAppliesAfterDecompression(t *testing.T) {
	for _, size := range []int{0, 1, firstBufferBytes, firstBufferBytes + 1, 300_000, maxBytes, maxBytes + 1, 3 * maxBytes} {
		data := text(size)
		for _, encoding := range encodings {
			for _, withContentLength := range []bool{true, false} {
				got, err := read(largeBudget(), encoding, encode(t, encoding, data), withContentLength)
				if size > maxBytes && !apierr.Is(err, apierr.RequestTooLarge) || size <= maxBytes && (err != nil || !bytes.Equal(got, data)) {
					t.Errorf("%d bytes as %q, announced %v: got %d bytes and %v", size, encoding, withContentLength, len(got), err)
				}
			}
		}
	}
}

func TestConcatenatedCompressedStreamsAreOneBody(t *testing.T) {
	for _, encoding := range encodings {
		part := encode(t, encoding, text(100_000))
		if got, err := read(largeBudget(), encoding, bytes.Repeat(part, 3), true); err != nil || len(got) != 300_000 {
			t.Errorf("%q: got %d bytes and %v", encoding, len(got), err)
		}
	}
}

func TestBrokenCompressionIsRefused(t *testing.T) {
	for _, encoding := range encodings[1:] {
		whole := encode(t, encoding, text(5000))
		for _, sent := range [][]byte{[]byte("plain text"), whole[:len(whole)/2], whole[:len(whole)-1]} {
			if _, err := read(largeBudget(), encoding, sent, true); !apierr.Is(err, apierr.InvalidRequest) || !strings.Contains(err.Error(), encoding) {
				t.Errorf("%d bytes as %s: %v", len(sent), encoding, err)
			}
		}
	}
}

func TestDecompressedBytesCountAgainstTheMemoryBudget(t *testing.T) {
	budget := memory.NewBudget(maxBytes, maxBytes)
	other := budget.NewReservation()
	if err := other.GrowTo(t.Context(), maxBytes); err != nil { // takes the budget's reserve, which leaves half of the budget
		t.Fatal(err)
	}
	for _, encoding := range encodings[1:] {
		if _, err := read(budget, encoding, encode(t, encoding, make([]byte, maxBytes)), true); !apierr.Is(err, apierr.Overloaded) {
			t.Errorf("%s: %v", encoding, err)
		}
	}
}

func TestSenderThatPausesOrIsTooSlowTimesOut(t *testing.T) {
	const stall = 100 * time.Millisecond
	for name, pause := range map[string]time.Duration{"stalls": time.Hour, "trickles": stall / 10} {
		t.Run(name, func(t *testing.T) {
			outcome := make(chan error, 1)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				reservation := largeBudget().NewReservation()
				_, err := Read(w, r, Limits{MaxBytes: maxBytes, StallTimeout: stall}, &reservation)
				outcome <- err
			}))
			defer server.Close()
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			for next := "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n"; ; next = "x" {
				_, _ = io.WriteString(conn, next)
				select {
				case err := <-outcome:
					if !apierr.Is(err, apierr.Timeout) {
						t.Fatal(err)
					}
					return
				case <-time.After(pause):
				}
			}
		})
	}
}

func TestTextDecodesByItsByteOrderMark(t *testing.T) {
	for sent, want := range map[string]string{
		"é":                      "é",
		"\xef\xbb\xbfé":          "é",
		"\xef\xbb\xbf\xff":       "\xff", // invalid UTF-8 is passed on, and the caller rejects it
		"\xff\xfe\xe9\x00":       "é",
		"\xfe\xff\x00\xe9":       "é",
		"\U0001F600 has no mark": "\U0001F600 has no mark",
	} {
		if got, err := DecodeByteOrderMark([]byte(sent)); err != nil || string(got) != want {
			t.Errorf("%q: got %q and %v", sent, got, err)
		}
	}
}

func FuzzDecompress(f *testing.F) {
	for _, encoding := range encodings {
		f.Add(encode(f, encoding, text(300)))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		for _, encoding := range encodings[1:] {
			got, err := read(largeBudget(), encoding, sent, true)
			if len(got) > maxBytes || err != nil && !apierr.Is(err, apierr.InvalidRequest) && !apierr.Is(err, apierr.RequestTooLarge) {
				t.Fatalf("as %s: got %d bytes and %v", encoding, len(got), err)
			}
		}
	})
}
