package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

func groupPath(topic, group string) string {
	return topicPath(topic) + "/groups/" + url.PathEscape(group)
}

// Poll commits p.Ack and returns the member's next records. It is retried like
// a read, so under AutoAck the records of a lost reply are never seen.
func (c *Client) Poll(ctx context.Context, topic, group string, p openapi.PollRequest) (openapi.PollReply, error) {
	wait, _ := time.ParseDuration(p.Wait) // the broker judges the field
	return resubmit[openapi.PollReply](ctx, c, groupPath(topic, group)+"/poll", p, wait)
}

// Ack commits a poll's records without asking for more.
func (c *Client) Ack(ctx context.Context, topic, group string, a openapi.AckRequest) error {
	_, err := resubmit[struct{}](ctx, c, groupPath(topic, group)+"/ack", a, 0)
	return err
}

// Heartbeat restarts a member's session timeout.
func (c *Client) Heartbeat(ctx context.Context, topic, group, member string) error {
	_, err := resubmit[struct{}](ctx, c, groupPath(topic, group)+"/heartbeat", openapi.HeartbeatRequest{Member: member}, 0)
	return err
}

// LeaveGroup frees a member's partitions at once.
func (c *Client) LeaveGroup(ctx context.Context, topic, group, member string) error {
	path := groupPath(topic, group) + "/members/" + url.PathEscape(member)
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: path, idempotent: true})
	return err
}

// Group describes a group's members, offsets and lag.
func (c *Client) Group(ctx context.Context, topic, group string) (openapi.Group, error) {
	return call[openapi.Group](ctx, c, get(groupPath(topic, group), nil))
}

// Groups lists a topic's groups or, if topic is "", those of all topics.
func (c *Client) Groups(ctx context.Context, topic string) ([]openapi.GroupSummary, error) {
	path := "/v1/groups"
	if topic != "" {
		path = topicPath(topic) + "/groups"
	}
	return list(ctx, c, path, func(page openapi.GroupList) ([]openapi.GroupSummary, string) {
		return page.Groups, page.Next
	})
}

// ResetGroup moves a group's offsets, also under live members.
func (c *Client) ResetGroup(ctx context.Context, topic, group string, r openapi.ResetRequest) (openapi.ResetReply, error) {
	return submit[openapi.ResetReply](ctx, c, http.MethodPut, groupPath(topic, group)+"/offsets", r)
}

// DeleteGroup forgets a group and its offsets.
func (c *Client) DeleteGroup(ctx context.Context, topic, group string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: groupPath(topic, group)})
	return err
}

// resubmit is submit for a POST that is safe to repeat.
func resubmit[Reply any](ctx context.Context, c *Client, path string, document any, hold time.Duration) (Reply, error) {
	body, err := encode(document)
	if err != nil {
		return *new(Reply), err
	}
	return call[Reply](ctx, c, request{method: http.MethodPost, path: path, contentType: "application/json", body: body, idempotent: true, hold: hold})
}
