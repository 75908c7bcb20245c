package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace-mq/millrace/openapi"
)

func queuePath(topic, queue string) string {
	return topicPath(topic) + "/queues/" + url.PathEscape(queue)
}

// CreateQueue creates a work queue. If the topic already has a queue with this name, the error
// has the code apierr.QueueExists and the queue is not changed.
func (c *Client) CreateQueue(ctx context.Context, topic, queue string, s openapi.QueueSettings) (openapi.Queue, error) {
	r := request{method: http.MethodPut, path: queuePath(topic, queue), query: queryParams{"create_only": {"true"}}}
	return callJSON[openapi.Queue](ctx, c, r, s)
}

// PutQueue creates a work queue, or replaces all the settings of an existing one. Settings that
// are nil take their defaults.
func (c *Client) PutQueue(ctx context.Context, topic, queue string, s openapi.QueueSettings) (openapi.Queue, error) {
	return sendJSON[openapi.Queue](ctx, c, http.MethodPut, queuePath(topic, queue), s)
}

// AlterQueue changes the settings that are not nil.
func (c *Client) AlterQueue(ctx context.Context, topic, queue string, s openapi.QueueSettings) (openapi.Queue, error) {
	return sendJSON[openapi.Queue](ctx, c, http.MethodPatch, queuePath(topic, queue), s)
}

// Queue returns a queue's settings and counts.
func (c *Client) Queue(ctx context.Context, topic, queue string) (openapi.Queue, error) {
	return call[openapi.Queue](ctx, c, newGetRequest(queuePath(topic, queue), nil))
}

// Queues lists a topic's queues or, if topic is "", those of all topics.
func (c *Client) Queues(ctx context.Context, topic string) ([]openapi.Queue, error) {
	path := "/v1/queues"
	if topic != "" {
		path = topicPath(topic) + "/queues"
	}
	return listAllPages(ctx, c, path, func(page openapi.QueueList) ([]openapi.Queue, string) { return page.Queues, page.Next })
}

// DeleteQueue deletes a queue. The records stay in the topic.
func (c *Client) DeleteQueue(ctx context.Context, topic, queue string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: queuePath(topic, queue)})
	return err
}

// RotatePushSecret gives a queue that pushes a new secret, and returns it. Requests carry the
// signature of the previous secret too for 24 hours.
func (c *Client) RotatePushSecret(ctx context.Context, topic, queue string) (openapi.PushSecret, error) {
	return call[openapi.PushSecret](ctx, c, request{method: http.MethodPost, path: queuePath(topic, queue) + "/push/secret"})
}

// QueueRecordsQuery selects a page of a queue's records. The zero value selects the first page
// of dead records.
type QueueRecordsQuery struct {
	// State selects the records to list: "dead" (the default), "leased" or "waiting".
	State string
	// Limit is the largest number of records in the page. The default is 1,000.
	Limit int
	// After continues a listing. Set it to the Next field of the previous page.
	After string
}

// QueueRecords returns one page of a queue's dead, leased or waiting records.
func (c *Client) QueueRecords(ctx context.Context, topic, queue string, q QueueRecordsQuery) (openapi.QueueRecordList, error) {
	query := queryParams{}
	setNonZero(query, "state", q.State)
	setNonZero(query, "limit", q.Limit)
	setNonZero(query, "after", q.After)
	return call[openapi.QueueRecordList](ctx, c, newGetRequest(queuePath(topic, queue)+"/records", query))
}

// Redrive makes dead records ready again with no attempts used, and returns how many there were.
func (c *Client) Redrive(ctx context.Context, topic, queue string, s openapi.DeadSelection) (int, error) {
	reply, err := sendJSON[openapi.CountReply](ctx, c, http.MethodPost, queuePath(topic, queue)+"/redrive", s)
	return reply.Count, err
}

// Discard makes a queue forget dead records, and returns how many there were.
func (c *Client) Discard(ctx context.Context, topic, queue string, s openapi.DeadSelection) (int, error) {
	reply, err := sendJSON[openapi.CountReply](ctx, c, http.MethodPost, queuePath(topic, queue)+"/discard", s)
	return reply.Count, err
}

// ResetQueue changes the offsets from which a queue reads. In each partition that is reset, the
// queue forgets its unfinished and dead records, and their receipts become stale.
func (c *Client) ResetQueue(ctx context.Context, topic, queue string, r openapi.ResetRequest) (openapi.ResetReply, error) {
	return sendJSON[openapi.ResetReply](ctx, c, http.MethodPut, queuePath(topic, queue)+"/offsets", r)
}

// ElectQueueOwner makes a replica of the queue's log the queue's owner.
func (c *Client) ElectQueueOwner(ctx context.Context, topic, queue string, e openapi.ElectRequest) (openapi.Queue, error) {
	return sendJSON[openapi.Queue](ctx, c, http.MethodPost, queuePath(topic, queue)+"/elect", e)
}
