package handlers

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// discarder is a client that takes a reply at no cost, and notes its size.
type discarder struct {
	header http.Header
	bytes  int
}

func (d *discarder) Header() http.Header              { return d.header }
func (d *discarder) WriteHeader(int)                  { clear(d.header) }
func (d *discarder) Write(p []byte) (int, error)      { d.bytes += len(p); return len(p), nil }
func (d *discarder) SetWriteDeadline(time.Time) error { return nil }

// BenchmarkFetch is a fetch's whole way but for the network.
func BenchmarkFetch(b *testing.B) {
	const records = 1000
	server, topic := New(sharedBroker, Config{}), fmt.Sprint("bench", topicCount.Add(1))
	var lines strings.Builder
	for i := range records {
		fmt.Fprintf(&lines, `{"key":"user-%05[1]d","value":{"id":1%06[1]d,"path":"/products/%06[1]d","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}},`, i)
	}
	for _, post := range [][2]string{
		{"/v1/topics", `{"name":"` + topic + `"}`},
		{"/v1/topics/" + topic + "/records", `{"records":[` + strings.TrimSuffix(lines.String(), ",") + `]}`},
	} {
		server.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, post[0], strings.NewReader(post[1])))
	}
	request := httptest.NewRequest(http.MethodGet, "/v1/topics/"+topic+"/partitions/0/records?limit=1000", nil)
	client := &discarder{header: http.Header{}}
	b.ReportAllocs()
	for b.Loop() {
		client.bytes = 0
		if server.ServeHTTP(client, request); client.bytes < lines.Len() {
			b.Fatalf("a reply of %d bytes", client.bytes)
		}
	}
	b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
}
