package handlers

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// discardWriter is an http.ResponseWriter that counts the bytes of a reply and discards them.
type discardWriter struct {
	header http.Header
	bytes  int
}

func (d *discardWriter) Header() http.Header              { return d.header }
func (d *discardWriter) WriteHeader(int)                  { clear(d.header) }
func (d *discardWriter) Write(p []byte) (int, error)      { d.bytes += len(p); return len(p), nil }
func (d *discardWriter) SetWriteDeadline(time.Time) error { return nil }

// BenchmarkFetch measures a whole fetch request, without the network.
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
	client := &discardWriter{header: http.Header{}}
	b.ReportAllocs()
	for b.Loop() {
		client.bytes = 0
		if server.ServeHTTP(client, request); client.bytes < lines.Len() {
			b.Fatalf("a reply of %d bytes", client.bytes)
		}
	}
	b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
}

// BenchmarkProduce measures a whole produce request with one record, without the network.
func BenchmarkProduce(b *testing.B) {
	server, topic := New(sharedBroker, Config{}), freshName()
	server.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/topics", strings.NewReader(`{"name":"`+topic+`"}`)))
	b.ReportAllocs()
	for b.Loop() {
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/v1/topics/"+topic+"/records", strings.NewReader(`{"records":[{"value":1}]}`)))
		if reply.Code != http.StatusOK {
			b.Fatal(reply.Body)
		}
	}
}
