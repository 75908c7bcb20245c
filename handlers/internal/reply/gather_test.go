package reply

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"
)

// The sizes lie around those at which net/http's buffer fills once and twice. Each part must reach the
// client whole before the handler goes on, so a byte that stayed held back would block the test.
func TestGatheredWritesArriveWholeAndAtOnce(t *testing.T) {
	data, received := make([]byte, chunkBytes+2*connBufferBytes), make(chan struct{})
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		out := New(w, r, Options{Status: http.StatusOK, ContentType: "text/plain", StallTimeout: time.Minute})
		if r.Context().Value(gatheringConnKey{}) == nil {
			t.Error("the connection does not gather writes")
		}
		if r.URL.Path == "/stream" {
			_ = out.Send(data[:size]) // The client checks what arrives.
			select {
			case <-received:
			case <-r.Context().Done():
			}
		}
		_ = out.Finish(data[:size])
	}))
	server.Listener = GatherWrites(server.Config, server.Listener)
	server.Start()
	defer server.Close()
	client := http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: time.Minute}
	defer client.CloseIdleConnections()
	sizes := []int{1, chunkBytes, len(data)}
	for size := connBufferBytes - 200; size < 2*connBufferBytes+200; size += 61 {
		sizes = append(sizes, size)
	}
	for _, size := range sizes {
		for _, path := range []string{"/whole", "/stream"} {
			response, err := client.Get(server.URL + path + "?" + strconv.Itoa(size))
			if err != nil {
				t.Fatal(err)
			}
			if path == "/stream" {
				wantBytes(t, io.LimitReader(response.Body, int64(size)), data[:size])
				received <- struct{}{}
			}
			wantBytes(t, response.Body, data[:size])
			_ = response.Body.Close()
		}
	}
}

func wantBytes(t *testing.T, r io.Reader, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes, %v, want %d", len(got), err, len(want))
	}
}
