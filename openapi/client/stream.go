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

// Stream yields the records of one partition, or of the whole topic if partition is nil. It
// stops at the offsets that were the end when the call began, and uses constant memory. The
// query's Limit and MaxBytes have no default.
//
// A stream that breaks ends with an error, even if a proxy hides the break, because Stream
// requires the broker's end marker. With an older broker that offers no marker, Stream relies
// on HTTP to report a break.
func (c *Client) Stream(ctx context.Context, topic string, partition *int, q Query) iter.Seq2[openapi.Record, error] {
	return func(yield func(openapi.Record, error) bool) {
		r := q.fetchRequest(topic, partition)
		setNonZero(r.query, "format", "ndjson")
		r.endMarker = true
		var resp *http.Response
		err := c.retry(ctx, r, func(base string) (err error) {
			resp, err = c.sendOnce(ctx, base, r) //nolint:bodyclose // closed below
			return err
		})
		if err != nil {
			yield(openapi.Record{}, err)
			return
		}
		defer resp.Body.Close() //nolint:errcheck // a failed close cannot lose data that was only read
		decoder := jsontext.NewDecoder(bufio.NewReaderSize(resp.Body, 64<<10), decodeOptions)
		for {
			var line streamLine
			err := json.UnmarshalDecode(decoder, &line)
			if errors.Is(err, io.EOF) {
				if resp.Header.Get(endMarkerHeader) == "true" {
					yield(openapi.Record{}, fmt.Errorf("%w: the stream stopped before its end marker", errTruncatedReply))
				}
				return
			}
			if err != nil {
				yield(openapi.Record{}, fmt.Errorf("%w: %w", errTruncatedReply, err))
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

// Follow yields pages of records as they are committed, from one partition, or from the whole
// topic if partition is nil. It tracks its own position, so it continues through broker
// restarts without losing or repeating records. It ends only with an error: when ctx ends,
// when a broker returns an error that is not retryable, or when an outage lasts longer than
// RetryFor.
//
// The query's Limit and MaxBytes apply to each page, and a page may be empty. A page from a
// single partition sets only Records and FilterErrors.
func (c *Client) Follow(ctx context.Context, topic string, partition *int, q Query) iter.Seq2[openapi.TopicRecords, error] {
	return func(yield func(openapi.TopicRecords, error) bool) {
		// The first fetch does not wait, so that "latest" becomes a fixed position at once. If
		// a waiting fetch were retried, the broker would resolve "latest" again and skip the
		// records that had arrived in between.
		next := q
		next.Wait = 0
		for {
			page, start, err := c.fetchPage(ctx, topic, partition, next)
			if !yield(page, err) || err != nil {
				return
			}
			if len(page.Records) == 0 && len(page.Errors) > 0 {
				sleep(ctx, maxBackoff)
			}
			next.Start, next.Wait = start, cmp.Or(q.Wait, 10*time.Second)
		}
	}
}

// fetchPage fetches one page and returns the position at which the next page starts.
func (c *Client) fetchPage(ctx context.Context, topic string, partition *int, q Query) (openapi.TopicRecords, Start, error) {
	if partition == nil {
		page, err := c.FetchTopic(ctx, topic, q)
		return page, Cursor(page.NextCursor), err
	}
	page, err := c.FetchPartition(ctx, topic, *partition, q)
	return openapi.TopicRecords{Records: page.Records, FilterErrors: page.FilterErrors}, At(page.NextOffset), err
}
