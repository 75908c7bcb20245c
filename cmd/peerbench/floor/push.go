package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"
)

// handlePush posts each record that has not been pushed yet to the URL in the parameter "url",
// with "concurrency" requests at once. It replies when all have been answered. Calls must not overlap
// with each other or with produce requests.
func (j *journal) handlePush(w http.ResponseWriter, r *http.Request) {
	concurrency, err := strconv.Atoi(r.FormValue("concurrency"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	all, err := j.readPushBodies()
	if err == nil {
		err = postAll(r.FormValue("url"), all[j.pushed:], concurrency)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	j.pushed = len(all)
}

// readPushBodies returns, for each record in the file, the body that Millrace would push.
func (j *journal) readPushBodies() (all [][]byte, err error) {
	const format = `{"partition":0,"offset":%d,"timestamp":%d,"key":%s,"value":%s,"topic":"bench","attempt":1}`
	requests, now := jsontext.NewDecoder(io.NewSectionReader(j.file, 0, math.MaxInt64)), time.Now().UnixMilli()
	for requests.PeekKind() == '{' {
		var request struct {
			Records []struct {
				Key   jsontext.Value `json:"key"`
				Value jsontext.Value `json:"value"`
			} `json:"records"`
		}
		if err := json.UnmarshalDecode(requests, &request); err != nil {
			return nil, err
		}
		for _, r := range request.Records {
			all = append(all, fmt.Appendf(nil, format, len(all), now, r.Key, r.Value))
		}
	}
	return all, nil
}

// postAll posts each body once, with the standard library's client. It signs and stores nothing.
func postAll(url string, all [][]byte, concurrency int) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: concurrency, DisableCompression: true}}
	defer client.CloseIdleConnections()
	var taken atomic.Int64
	var senders errgroup.Group
	for range concurrency {
		senders.Go(func() error {
			for n := taken.Add(1); n <= int64(len(all)); n = taken.Add(1) {
				reply, err := client.Post(url, "application/json", bytes.NewReader(all[n-1])) //nolint:noctx // the benchmark kills this process
				if err != nil {
					return err
				}
				if err := reply.Body.Close(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return senders.Wait()
}
