package endpoint

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// PathValue returns a parameter of the route's path, unescaped.
func PathValue(r *http.Request, name string) string {
	value := chi.URLParam(r, name)
	if r.URL.RawPath != "" { // chi matched the escaped path, so the value is still escaped.
		value, _ = url.PathUnescape(value) // net/url has already checked the escapes.
	}
	return value
}

// PathNumber returns a path parameter that must be a whole number of at least 0, such as a
// partition, an offset or a broker id.
func PathNumber(r *http.Request, name string) (int64, error) {
	text := PathValue(r, name)
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, apierr.New(apierr.InvalidRequest, "the %s in the path must be a whole number of at least 0, not %.40q", name, text)
	}
	return n, nil
}

// QueryOf parses the request's query string.
func QueryOf(r *http.Request) *query.Query {
	q := query.Parse(r.URL.RawQuery)
	return &q
}

// TopicOf returns the topic that the path names. It first returns any error in the query, so
// the caller must already have read all the parameters that it accepts.
func (e *Env) TopicOf(r *http.Request, q *query.Query) (cluster.Topic, error) {
	if err := q.Err(); err != nil {
		return cluster.Topic{}, err
	}
	return e.Broker.Topic(PathValue(r, "topic"))
}

// PartitionOf is like TopicOf, and also returns the partition that the path names.
func (e *Env) PartitionOf(r *http.Request, q *query.Query) (cluster.Topic, int, error) {
	t, err := e.TopicOf(r, q)
	if err != nil {
		return t, 0, err
	}
	partition, err := PathNumber(r, "partition")
	if err != nil {
		return t, 0, err
	}
	return t, int(partition), CheckPartition(t, partition)
}

// CheckPartition returns a partition_not_found error if the number is beyond the topic's last
// partition.
func CheckPartition(t cluster.Topic, partition int64) error {
	if partition >= int64(t.Partitions) {
		return apierr.New(apierr.PartitionNotFound,
			"no partition %d; topic %q has partitions 0 to %d", partition, t.Name, t.Partitions-1)
	}
	return nil
}

// NoRoute is the Handler for paths that do not exist.
func NoRoute(_ http.ResponseWriter, r *http.Request) error {
	return apierr.New(apierr.NotFound, "no route %.200q; /docs lists the routes", r.URL.Path)
}
