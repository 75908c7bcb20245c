package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi"
)

// endMarkerHeader asks a broker to end a complete NDJSON stream with the line
// {"end":true}. A broker that will do so repeats the header in its response.
const endMarkerHeader = "Millrace-End-Marker"

// streamLine is one line of an NDJSON stream: a record or the end marker.
type streamLine struct {
	openapi.Record
	End bool `json:"end"`
}

// Stream yields the records of one partition or, with nil, of the whole topic,
// up to the end as it stood at the start, in constant memory. The query's Limit
// and MaxBytes have no default.
//
// A stream that breaks ends with an error, even if a proxy hides the break,
// because Stream requires the broker's end marker. With an older broker that
// offers no marker, Stream relies on HTTP to report a break.
func (c *Client) Stream(ctx context.Context, topic string, partition *int, q Query) iter.Seq2[openapi.Record, error] {
	return func(yield func(openapi.Record, error) bool) {
		r := q.request(topic, partition)
		setNonZero(r.query, "format", "ndjson")
		r.endMarker = true
		var resp *http.Response
		err := c.retry(ctx, r, func(base string) (err error) {
			resp, err = c.open(ctx, base, r) //nolint:bodyclose // closed below
			return err
		})
		if err != nil {
			yield(openapi.Record{}, err)
			return
		}
		defer resp.Body.Close() //nolint:errcheck // only read from
		decoder := jsontext.NewDecoder(bufio.NewReaderSize(resp.Body, 64<<10), decoding)
		for {
			var line streamLine
			err := json.UnmarshalDecode(decoder, &line)
			if errors.Is(err, io.EOF) {
				if resp.Header.Get(endMarkerHeader) == "true" {
					yield(openapi.Record{}, fmt.Errorf("%w: the stream stopped before its end marker", errCutShort))
				}
				return
			}
			if err != nil {
				yield(openapi.Record{}, fmt.Errorf("%w: %w", errCutShort, err))
				return
			}
			if line.End {
				// Reading up to EOF lets the transport reuse the connection.
				_, _ = decoder.ReadToken()
				return
			}
			if !yield(line.Record, nil) {
				return
			}
		}
	}
}

// Follow yields the records of one partition or, with nil, of the whole topic
// as they are committed, a page at a time. It keeps its own place, so it goes
// on through broker restarts without a loss or a repeat. It ends with an error:
// that of ctx, a lasting refusal, or an outage longer than RetryFor.
//
// The query's Limit and MaxBytes bound each page, and a page may hold no
// records. Only a whole topic's pages have more than Records and FilterErrors.
func (c *Client) Follow(ctx context.Context, topic string, partition *int, q Query) iter.Seq2[openapi.TopicRecords, error] {
	return func(yield func(openapi.TopicRecords, error) bool) {
		// The first fetch does not wait: it fixes where "latest" is, which a
		// repeated long poll would work out anew, and later.
		next := q
		next.Wait = 0
		for {
			page, start, err := c.page(ctx, topic, partition, next)
			if !yield(page, err) || err != nil {
				return
			}
			if len(page.Records) == 0 && len(page.Errors) > 0 {
				pause(ctx, maxBackoff)
			}
			next.Start, next.Wait = start, cmp.Or(q.Wait, 10*time.Second)
		}
	}
}

// page fetches once, and returns where to go on.
func (c *Client) page(ctx context.Context, topic string, partition *int, q Query) (openapi.TopicRecords, Start, error) {
	if partition == nil {
		page, err := c.FetchTopic(ctx, topic, q)
		return page, Cursor(page.NextCursor), err
	}
	page, err := c.FetchPartition(ctx, topic, *partition, q)
	return openapi.TopicRecords{Records: page.Records, FilterErrors: page.FilterErrors}, At(page.NextOffset), err
}
