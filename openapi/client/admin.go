package client

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/millrace-mq/millrace/openapi"
)

// CreateTopic creates a topic, and returns once the topic accepts writes.
func (c *Client) CreateTopic(ctx context.Context, name string, s openapi.TopicSettings) (openapi.Topic, error) {
	return sendJSON[openapi.Topic](ctx, c, http.MethodPost, "/v1/topics", openapi.NewTopic{Name: name, TopicSettings: s})
}

// Topic returns a topic's settings.
func (c *Client) Topic(ctx context.Context, name string) (openapi.Topic, error) {
	return call[openapi.Topic](ctx, c, newGetRequest(topicPath(name), nil))
}

// Topics lists every topic, sorted by name.
func (c *Client) Topics(ctx context.Context) ([]openapi.Topic, error) {
	return listAllPages(ctx, c, "/v1/topics", func(page openapi.TopicList) ([]openapi.Topic, string) {
		return page.Topics, page.Next
	})
}

// AlterTopic changes the settings that are not nil.
func (c *Client) AlterTopic(ctx context.Context, name string, s openapi.TopicSettings) (openapi.Topic, error) {
	return sendJSON[openapi.Topic](ctx, c, http.MethodPatch, topicPath(name), s)
}

// DeleteTopic deletes a topic and its records.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: topicPath(name)})
	return err
}

// Partition returns a partition's leader, replicas, offsets and size.
func (c *Client) Partition(ctx context.Context, topic string, partition int) (openapi.Partition, error) {
	return call[openapi.Partition](ctx, c, newGetRequest(partitionPath(topic, partition), nil))
}

// Partitions lists all of a topic's partitions, sorted by number.
func (c *Client) Partitions(ctx context.Context, topic string) ([]openapi.Partition, error) {
	return listAllPages(ctx, c, topicPath(topic)+"/partitions", func(page openapi.PartitionList) ([]openapi.Partition, string) {
		return page.Partitions, page.Next
	})
}

// Segments lists the files of the leader's copy of a partition, oldest first.
func (c *Client) Segments(ctx context.Context, topic string, partition int) ([]openapi.Segment, error) {
	path := partitionPath(topic, partition) + "/segments"
	return listAllPages(ctx, c, path, func(page openapi.SegmentList) ([]openapi.Segment, string) {
		return page.Segments, page.Next
	})
}

// ElectLeader makes a replica the partition's leader.
func (c *Client) ElectLeader(ctx context.Context, topic string, partition int, e openapi.ElectRequest) (openapi.Partition, error) {
	return sendJSON[openapi.Partition](ctx, c, http.MethodPost, partitionPath(topic, partition)+"/elect", e)
}

// Cluster describes the brokers and the health of the partitions.
func (c *Client) Cluster(ctx context.Context) (openapi.Cluster, error) {
	return call[openapi.Cluster](ctx, c, newGetRequest("/v1/cluster", nil))
}

// ExportMetadata returns the cluster's metadata, as the text of an openapi.MetadataExport. Save it
// unchanged for "millrace metadata import".
func (c *Client) ExportMetadata(ctx context.Context) ([]byte, error) {
	return call[json.RawMessage](ctx, c, newGetRequest("/v1/cluster/metadata", nil))
}

// Ready returns nil if the broker at the first URL is serving. With inSync, that broker's
// replicas must also have caught up. Ready does not retry and does not try the other URLs.
func (c *Client) Ready(ctx context.Context, inSync bool) error {
	ctx, cancel := context.WithTimeout(ctx, replyTimeoutMargin)
	defer cancel()
	query := queryParams{}
	setNonZero(query, "in_sync", inSync)
	resp, err := c.sendOnce(ctx, c.urls[0], newGetRequest("/readyz", query))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// listAllPages fetches every page of a collection and returns all the items. An empty collection gives
// an empty slice, not nil.
func listAllPages[Page, Item any](ctx context.Context, c *Client, path string, split func(Page) (items []Item, next string)) ([]Item, error) {
	all, query := []Item{}, queryParams{}
	for {
		page, err := call[Page](ctx, c, newGetRequest(path, query))
		if err != nil {
			return nil, err
		}
		items, next := split(page)
		all = append(all, items...)
		if next == "" {
			return all, nil
		}
		setNonZero(query, "after", next)
	}
}
