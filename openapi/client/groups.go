package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
)

func groupPath(topic, group string) string {
	return topicPath(topic) + "/groups/" + url.PathEscape(group)
}

// Poll commits p.Ack and returns the member's next records. It is retried if the reply is
// lost. With AutoAck, the records in a lost reply are already committed and are not delivered
// again.
func (c *Client) Poll(ctx context.Context, topic, group string, p openapi.PollRequest) (openapi.PollReply, error) {
	wait, _ := timetext.ParseDuration(p.Wait) // the error is ignored, because the broker rejects an invalid duration
	return postIdempotent[openapi.PollReply](ctx, c, groupPath(topic, group)+"/poll", p, wait)
}

// Ack commits a poll's records without asking for more.
func (c *Client) Ack(ctx context.Context, topic, group string, a openapi.AckRequest) error {
	_, err := postIdempotent[struct{}](ctx, c, groupPath(topic, group)+"/ack", a, 0)
	return err
}

// Heartbeat restarts the session timeout of whichever process has the member's name. A worker
// should call HeartbeatAs.
func (c *Client) Heartbeat(ctx context.Context, topic, group, member string) error {
	return c.HeartbeatAs(ctx, topic, group, member, "")
}

// HeartbeatAs restarts the session timeout of the process that was given ack, which it does not
// commit. It fails with apierr.MemberReplaced if another process has since taken the member's name.
func (c *Client) HeartbeatAs(ctx context.Context, topic, group, member, ack string) error {
	_, err := postIdempotent[struct{}](ctx, c, groupPath(topic, group)+"/heartbeat", openapi.HeartbeatRequest{Member: member, Ack: ack}, 0)
	return err
}

// LeaveGroup removes a member from a group, so that its partitions are reassigned at once. It
// removes whichever process has the name, so a worker should call LeaveGroupAs.
func (c *Client) LeaveGroup(ctx context.Context, topic, group, member string) error {
	return c.LeaveGroupAs(ctx, topic, group, member, "")
}

// LeaveGroupAs removes the process that was given ack, which it does not commit. If another process
// has since taken the member's name, that one stays and the error is apierr.MemberReplaced.
func (c *Client) LeaveGroupAs(ctx context.Context, topic, group, member, ack string) error {
	r := request{method: http.MethodDelete, path: groupPath(topic, group) + "/members/" + url.PathEscape(member), idempotent: true}
	if ack != "" {
		r.query = queryParams{"ack": {ack}}
	}
	_, err := call[struct{}](ctx, c, r)
	return err
}

// Group describes a group's members, offsets and lag.
func (c *Client) Group(ctx context.Context, topic, group string) (openapi.Group, error) {
	return call[openapi.Group](ctx, c, newGetRequest(groupPath(topic, group), nil))
}

// Groups lists a topic's groups or, if topic is "", those of all topics.
func (c *Client) Groups(ctx context.Context, topic string) ([]openapi.GroupSummary, error) {
	path := "/v1/groups"
	if topic != "" {
		path = topicPath(topic) + "/groups"
	}
	return listAllPages(ctx, c, path, func(page openapi.GroupList) ([]openapi.GroupSummary, string) {
		return page.Groups, page.Next
	})
}

// ResetGroup changes a group's committed offsets. It works while the group has members.
func (c *Client) ResetGroup(ctx context.Context, topic, group string, r openapi.ResetRequest) (openapi.ResetReply, error) {
	return sendJSON[openapi.ResetReply](ctx, c, http.MethodPut, groupPath(topic, group)+"/offsets", r)
}

// DeleteGroup deletes a group and its offsets.
func (c *Client) DeleteGroup(ctx context.Context, topic, group string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: groupPath(topic, group)})
	return err
}

// postIdempotent is like sendJSON for a POST that is safe to retry.
func postIdempotent[Reply any](ctx context.Context, c *Client, path string, document any, brokerWait time.Duration) (Reply, error) {
	return callJSON[Reply](ctx, c, request{method: http.MethodPost, path: path, idempotent: true, brokerWait: brokerWait}, document)
}
