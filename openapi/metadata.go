package openapi

import "encoding/json"

// MetadataExport is the file that "millrace metadata import" reads. The layout of its brokers and
// topics belongs to its version, and is not part of the API.
type MetadataExport struct {
	Format string `json:"format" example:"millrace-metadata"`
	// The cluster's feature level.
	Version    int             `json:"version" example:"2"`
	ExportedAt string          `json:"exported_at" format:"date-time"`
	ClusterID  string          `json:"cluster_id"`
	Brokers    json.RawMessage `json:"brokers" swaggertype:"object" extensions:"x-any"`
	Topics     json.RawMessage `json:"topics" swaggertype:"object" extensions:"x-any"`
	// Orders to delete data that some broker has yet to carry out.
	DeletedTopics json.RawMessage `json:"deleted_topics" swaggertype:"object" extensions:"x-any"`
}
