package client

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
)

// Start is where a read begins. The zero value starts at the oldest retained record.
type Start struct{ param, value string }

// Latest starts after the newest record.
func Latest() Start { return Start{"offset", "latest"} }

// Last starts with the newest n records of each partition.
func Last(n int64) Start {
	if n == 0 {
		return Latest()
	}
	return At(-n)
}

// At starts at an offset. It applies only to a read of one partition.
func At(offset int64) Start { return Start{"offset", strconv.FormatInt(offset, 10)} }

// AtEach starts a read of a whole topic at an offset in each partition.
func AtEach(positions ...openapi.RecordPosition) Start {
	pairs := make([]string, len(positions))
	for i, p := range positions {
		pairs[i] = fmt.Sprintf("%d:%d", p.Partition, p.Offset)
	}
	return Start{"offsets", strings.Join(pairs, ",")}
}

// Cursor continues from the NextCursor of an earlier read of a whole topic.
func Cursor(cursor string) Start { return Start{"cursor", cursor} }

// Query selects records. A field left at zero takes the broker's default.
type Query struct {
	Start Start
	// Since and Until keep the records with Since <= timestamp < Until.
	Since, Until time.Time
	// Filter keeps the records for which this CEL expression is true. The broker limits the
	// work for each reply, so a reply may be empty even though later records match.
	Filter string
	// Limit and MaxBytes limit the records in a reply. The first record is returned even if it
	// is larger than MaxBytes.
	Limit    int
	MaxBytes int64
	// Wait is how long a fetch waits for a record when there is none.
	Wait time.Duration
}

func (q Query) fetchRequest(topic string, partition *int) request {
	query := queryParams{}
	setNonZero(query, q.Start.param, q.Start.value)
	setNonZero(query, "filter", q.Filter)
	setNonZero(query, "limit", q.Limit)
	setNonZero(query, "max_bytes", q.MaxBytes)
	setNonZero(query, "wait", q.Wait)
	for name, t := range map[string]time.Time{"since": q.Since, "until": q.Until} {
		if !t.IsZero() {
			setNonZero(query, name, timetext.FormatTime(t))
		}
	}
	r := newGetRequest(recordsPath(topic, partition), query)
	r.brokerWait = q.Wait
	return r
}

// FetchPartition reads committed records of one partition.
func (c *Client) FetchPartition(ctx context.Context, topic string, partition int, q Query) (openapi.PartitionRecords, error) {
	return call[openapi.PartitionRecords](ctx, c, q.fetchRequest(topic, &partition))
}

// FetchTopic reads committed records from all partitions in turn. Each partition's records are
// in order.
func (c *Client) FetchTopic(ctx context.Context, topic string, q Query) (openapi.TopicRecords, error) {
	return call[openapi.TopicRecords](ctx, c, q.fetchRequest(topic, nil))
}
