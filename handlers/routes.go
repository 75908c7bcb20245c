package handlers

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// methods are those that some route takes.
var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

func (s *Server) routes() *chi.Mux {
	const topic, partition = "/v1/topics/{topic}", "/v1/topics/{topic}/partitions/{partition}"
	mux := chi.NewRouter()

	mux.Post("/v1/topics", s.handle(s.createTopic))
	mux.Get("/v1/topics", s.handle(s.listTopics))
	mux.Get(topic, s.handle(s.getTopic))
	mux.Patch(topic, s.handle(s.alterTopic))
	mux.Delete(topic, s.handle(s.deleteTopic))
	mux.Get(topic+"/partitions", s.handle(s.listPartitions))
	mux.Get(partition, s.handle(s.getPartition))
	mux.Get(partition+"/segments", s.handle(s.listSegments))

	mux.Post(topic+"/records", s.handle(s.produceToTopic))
	mux.Post(topic+"/values", s.handle(s.produceValues))
	mux.Post(partition+"/records", s.handle(s.produceToPartition))
	mux.Get(topic+"/records", s.handle(s.fetchTopic))
	mux.Get(partition+"/records", s.handle(s.fetchPartition))
	mux.Get(partition+"/records/{offset}", s.handle(s.getRecord))

	const group = topic + "/groups/{group}"
	mux.Post(topic+"/poll", s.handle(s.pollDefault))
	mux.Post(group+"/poll", s.handle(s.pollGroup))
	mux.Post(group+"/ack", s.handle(s.ack))
	mux.Post(group+"/heartbeat", s.handle(s.heartbeat))
	mux.Delete(group+"/members/{member}", s.handle(s.leaveGroup))
	mux.Get("/v1/groups", s.handle(s.listGroups))
	mux.Get(topic+"/groups", s.handle(s.listTopicGroups))
	mux.Get(group, s.handle(s.getGroup))
	mux.Put(group+"/offsets", s.handle(s.resetGroup))
	mux.Delete(group, s.handle(s.deleteGroup))

	mux.Get("/v1/cluster", s.handle(s.getCluster))
	mux.Post(partition+"/elect", s.handle(s.elect))

	for path, h := range map[string]handler{
		"/healthz":      s.health,
		"/readyz":       s.ready,
		"/openapi.json": serveSpec,
		"/":             redirectTo("docs"),
		"/docs":         serveDocsPage,
		"/docs/":        redirectTo("../docs"),
		"/docs/{file}":  serveDocsFile,
	} {
		mux.Get(path, s.handle(h))
		mux.Head(path, s.handle(h))
	}

	mux.NotFound(s.handle(noRoute))
	mux.MethodNotAllowed(s.handle(wrongMethod(mux)))
	return mux
}

func noRoute(_ http.ResponseWriter, r *http.Request) error {
	return apierr.New(apierr.NotFound, "no route %.200q; /docs lists the routes", r.URL.Path)
}

func wrongMethod(mux *chi.Mux) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var allowed []string
		for _, method := range methods {
			if mux.Match(chi.NewRouteContext(), method, cmp.Or(r.URL.RawPath, r.URL.Path)) {
				allowed = append(allowed, method)
			}
		}
		if allowed == nil {
			return noRoute(w, r)
		}
		allow := strings.Join(allowed, ", ")
		w.Header().Set("Allow", allow)
		return apierr.New(apierr.MethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, allow, r.Method)
	}
}

// pathValue returns a parameter of the route, unescaped.
func pathValue(r *http.Request, name string) string {
	value := chi.URLParam(r, name)
	if r.URL.RawPath != "" { // which chi then routes by
		value, _ = url.PathUnescape(value) // a RawPath is validly escaped
	}
	return value
}

// pathNumber returns a parameter of the route that is a partition or an offset.
func pathNumber(r *http.Request, name string) (int64, error) {
	text := pathValue(r, name)
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, apierr.New(apierr.InvalidRequest, "the %s in the path must be a whole number of at least 0, not %.40q", name, text)
	}
	return n, nil
}

// topicOf checks the query, whose parameters have all been asked for, and
// returns the route's topic.
func (s *Server) topicOf(r *http.Request, q *query.Query) (cluster.Topic, error) {
	if err := q.Err(); err != nil {
		return cluster.Topic{}, err
	}
	return s.broker.Topic(pathValue(r, "topic"))
}

// partitionOf is topicOf for a route that also names a partition.
func (s *Server) partitionOf(r *http.Request, q *query.Query) (cluster.Topic, int, error) {
	t, err := s.topicOf(r, q)
	if err != nil {
		return t, 0, err
	}
	partition, err := pathNumber(r, "partition")
	if err != nil {
		return t, 0, err
	}
	return t, int(partition), checkPartition(t, partition)
}

func checkPartition(t cluster.Topic, partition int64) error {
	if partition >= int64(t.Partitions) {
		return apierr.New(apierr.PartitionNotFound,
			"no partition %d; topic %q has partitions 0 to %d", partition, t.Name, t.Partitions-1)
	}
	return nil
}

func queryOf(r *http.Request) *query.Query {
	q := query.Parse(r.URL.RawQuery)
	return &q
}
