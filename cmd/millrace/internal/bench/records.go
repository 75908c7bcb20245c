package bench

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi/client"
)

// MinValueBytes is the smallest allowed Config.ValueBytes. Each value is a JSON object
// that holds the record's scheduled send time, and this size fits the longest such time.
const MinValueBytes = 40

// timestampedValue is the part of a record's JSON value that the end-to-end reader decodes:
// the time at which the record was scheduled to be sent.
type timestampedValue struct {
	Due time.Duration `json:"due"`
}

// Keys are "user-" and a number of five digits.
const firstKey, keyCount = 10_000, 90_000

// recordValue returns a timestampedValue as JSON, padded to the given size.
func recordValue(due time.Duration, bytes int) string {
	start := fmt.Sprintf(`{"due":%d,"pad":"`, due)
	return start + strings.Repeat("x", bytes-len(start)-len(`"}`)) + `"}`
}

// newProduceFunc returns a request function that produces one batch per call, and c.Records
// records in total. Each record has a key of 10 bytes.
func (b *Bench) newProduceFunc(c Config) requestFunc {
	return func(ctx context.Context, t scheduledRequest) (int, error) {
		rest := `","value":` + recordValue(t.due, c.ValueBytes) + "}\n"
		first := t.number * int64(c.BatchRecords)
		records := min(int64(c.BatchRecords), c.Records-first)
		body := make([]byte, 0, int(records)*(len(`{"key":"user-10000`)+len(rest)))
		for n := range records {
			body = strconv.AppendInt(append(body, `{"key":"user-`...), firstKey+(first+n)%keyCount, 10)
			body = append(body, rest...)
		}
		reply, err := b.api.ProduceNDJSON(ctx, b.topic, body, client.ProduceOptions{})
		b.written.Add(int64(reply.Count))
		return reply.Count, err
	}
}
