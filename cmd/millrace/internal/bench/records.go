package bench

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi/client"
)

// MinValueBytes leaves room for any due time.
const MinValueBytes = 40

// value is what a reader needs of a record's value.
type value struct {
	Due time.Duration `json:"due"`
}

// writer produces c.Records records in all, with 10-byte keys.
func (b *Bench) writer(c Config) request {
	const firstKey, keys = 10_000, 90_000
	return func(ctx context.Context, t turn) (int, error) {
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
