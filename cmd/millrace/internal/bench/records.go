package bench

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi/client"
)

// MinValueBytes is the smallest allowed Config.ValueBytes. A value of this size
// can hold the JSON object with any scheduled send time.
const MinValueBytes = 40

// value is the part of a record's JSON value that the end-to-end reader decodes:
// the time at which the record was scheduled to be sent.
type value struct {
	Due time.Duration `json:"due"`
}

// writer returns a request function that produces one batch per call, and
// c.Records records in total. The keys are 10 bytes long.
func (b *Bench) writer(c Config) request {
	const firstKey, keys = 10_000, 90_000
	return func(ctx context.Context, t slot) (int, error) {
		start := fmt.Sprintf(`{"due":%d,"pad":"`, t.due)
		rest := `","value":` + start + strings.Repeat("x", c.ValueBytes-len(start)-len(`"}`)) + "\"}}\n"
		first := t.number * int64(c.BatchRecords)
		records := min(int64(c.BatchRecords), c.Records-first)
		body := make([]byte, 0, int(records)*(len(`{"key":"user-10000`)+len(rest)))
		for n := range records {
			body = strconv.AppendInt(append(body, `{"key":"user-`...), firstKey+(first+n)%keys, 10)
			body = append(body, rest...)
		}
		reply, err := b.api.ProduceNDJSON(ctx, b.topic, body, client.ProduceOptions{})
		b.written.Add(int64(reply.Count))
		return reply.Count, err
	}
}
