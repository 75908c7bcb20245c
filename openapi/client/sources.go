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

// SourcesPage returns at most limit of a topic's marks, or the broker's default number if limit is 0.
// after is "" for the first page, and otherwise the Next field of the previous one.
func (c *Client) SourcesPage(ctx context.Context, topic, after string, limit int) (openapi.SourceList, error) {
	query := queryParams{}
	setNonZero(query, "after", after)
	setNonZero(query, "limit", limit)
	return call[openapi.SourceList](ctx, c, newGetRequest(topicPath(topic)+"/sources", query))
}

// ForgetSource removes a source's mark from every partition of a topic, so that the source's
// next records are stored whatever their sequence. If no partition has a mark for the source, the
// error has the code apierr.SourceNotFound.
func (c *Client) ForgetSource(ctx context.Context, topic, source string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: topicPath(topic) + "/sources/" + url.PathEscape(source)})
	return err
}
