// Floor is the benchmark's minimal server. It does the least that a durable JSON-over-HTTP log can:
// it validates the body, appends it to one file, and shares one fdatasync among all waiting
// requests. For the push workload it is also a bare client, which posts the file's records to a URL.
//
// Usage: floor HOST:PORT FILE
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"
)

const maxBodyBytes = 16 << 20

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: floor HOST:PORT FILE")
	}
	file, err := os.Create(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	j := &journal{file: file, due: make(chan struct{}, 1), synced: make(chan struct{})}
	go j.flushLoop()
	routes := chi.NewRouter()
	routes.Post("/v1/topics/{topic}/records", j.handleProduce)
	routes.Get("/count", j.handleCount)
	routes.Post("/push", j.handlePush)
	server := &http.Server{Addr: os.Args[1], Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

// journal is an append-only file with one request body on each line.
type journal struct {
	file *os.File
	due  chan struct{} // signals the flush loop that pending is not empty

	pushed int // how many of the file's records have been pushed

	mu      sync.Mutex
	pending []byte
	synced  chan struct{} // closed once pending is on disk
}

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (j *journal) handleProduce(w http.ResponseWriter, r *http.Request) {
	body := bodies.Get().(*bytes.Buffer)
	defer bodies.Put(body)
	body.Reset()
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil || !jsontext.Value(body.Bytes()).IsValid(jsontext.AllowDuplicateNames(true)) {
		http.Error(w, "the body is not JSON", http.StatusBadRequest)
		return
	}
	j.mu.Lock()
	if len(j.pending) == 0 {
		j.due <- struct{}{}
	}
	j.pending = append(append(j.pending, body.Bytes()...), '\n')
	synced := j.synced
	j.mu.Unlock()
	<-synced
}

func (j *journal) flushLoop() {
	var writing []byte
	for range j.due {
		j.mu.Lock()
		synced := j.synced
		writing, j.pending, j.synced = j.pending, writing[:0], make(chan struct{})
		j.mu.Unlock()
		if _, err := j.file.Write(writing); err != nil {
			log.Fatal(err)
		}
		if err := unix.Fdatasync(int(j.file.Fd())); err != nil {
			log.Fatal(err)
		}
		close(synced)
	}
}

// handleCount replies with the number of records in the file.
func (j *journal) handleCount(w http.ResponseWriter, _ *http.Request) {
	lines, records := bufio.NewScanner(io.NewSectionReader(j.file, 0, math.MaxInt64)), 0
	lines.Buffer(nil, 2*maxBodyBytes)
	for lines.Scan() {
		records += bytes.Count(lines.Bytes(), []byte(`{"key":`))
	}
	if err := lines.Err(); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = fmt.Fprint(w, records) // if the write fails, the client reports it
}
