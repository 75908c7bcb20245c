package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace-mq/millrace/openapi"
)

// Sources lists all of a topic's marks: one for each source in each partition that has stored
// records of it.
func (c *Client) Sources(ctx context.Context, topic string) ([]openapi.Source, error) {
	return listAllPages(ctx, c, topicPath(topic)+"/sources", func(page openapi.SourceList) ([]openapi.Source, string) {
		return page.Sources, page.Next
	})
}

// ForgetSource removes a source's mark from every partition of a topic, so that the source's
// next records are stored whatever their sequence. It succeeds if the source has no marks.
func (c *Client) ForgetSource(ctx context.Context, topic, source string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: topicPath(topic) + "/sources/" + url.PathEscape(source)})
	return err
}
