package push

import (
	"bytes"
	"strconv"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/recordjson"
)

// message is a leased record, ready to be sent. It shares no memory with the record, which would
// keep everything that was read with it from being freed for as long as the request lasts.
type message struct {
	endpoint *endpoint
	receipt  scheduler.Receipt
	// startBy is the latest time at which a request can start and be sure to end within the lease.
	startBy time.Time
	id      string
	body    []byte
	binary  bool
}

// newMessages makes the messages for leased records. Leases and records correspond by index.
func (e *endpoint) newMessages(leases []scheduler.Lease, records []*store.Record) []message {
	messages := make([]message, len(leases))
	var renderer recordjson.Renderer
	var rendered []byte
	for i, lease := range leases {
		r := records[i]
		m := message{
			endpoint: e, receipt: lease.Receipt, startBy: time.UnixMilli(lease.End).Add(-e.timeout - reportTime),
			id: webhook.ID(e.queue.ID, lease.Partition, r),
		}
		if e.queue.Push.Body == openapi.PushBodyValue {
			m.body, m.binary = bytes.Clone(r.Value), r.Binary
		} else {
			rendered = renderer.Append(rendered[:0], lease.Partition, r)
			// The two fields go before the closing brace. A topic's name needs no escapes.
			rendered = append(append(rendered[:len(rendered)-1], `,"topic":"`...), e.topic...)
			rendered = append(strconv.AppendInt(append(rendered, `","attempt":`...), int64(lease.Attempt), 10), '}')
			m.body = bytes.Clone(rendered)
		}
		messages[i] = m
	}
	return messages
}
