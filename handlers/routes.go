package handlers

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// methods are those that some route takes.
var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// route is a row of the one table through which a client's request can reach
// a handler, so that none is served without a permission.
type route struct {
	method, pattern string
	needs           permission
	serve           handler
}

func (s *Server) table() []route {
	return slices.Concat(s.apiRoutes(), s.monitoringRoutes(), s.pageRoutes())
}

func (s *Server) apiRoutes() []route {
	const (
		topic     = "/v1/topics/{topic}"
		partition = topic + "/partitions/{partition}"
		group     = topic + "/groups/{group}"
	)
	return []route{
		{http.MethodPost, "/v1/topics", mayCreate, s.createTopic},
		{http.MethodGet, "/v1/topics", anyToken, s.listTopics},
		{http.MethodGet, topic, maySee, s.getTopic},
		{http.MethodPatch, topic, mayAdmin, s.alterTopic},
		{http.MethodDelete, topic, mayAdmin, s.deleteTopic},
		{http.MethodGet, topic + "/partitions", maySee, s.listPartitions},
		{http.MethodGet, partition, maySee, s.getPartition},
		{http.MethodGet, partition + "/segments", maySee, s.listSegments},

		{http.MethodPost, topic + "/records", mayWrite, s.produceToTopic},
		{http.MethodPost, topic + "/values", mayWrite, s.produceValues},
		{http.MethodPost, partition + "/records", mayWrite, s.produceToPartition},
		{http.MethodGet, topic + "/records", mayFollow, s.fetchTopic},
		{http.MethodGet, partition + "/records", mayFollow, s.fetchPartition},
		{http.MethodGet, partition + "/records/{offset}", mayRead, s.getRecord},

		{http.MethodPost, topic + "/poll", mayConsume, s.pollDefault},
		{http.MethodPost, group + "/poll", mayConsume, s.pollGroup},
		{http.MethodPost, group + "/ack", mayConsume, s.ack},
		{http.MethodPost, group + "/heartbeat", mayConsume, s.heartbeat},
		{http.MethodDelete, group + "/members/{member}", mayConsume, s.leaveGroup},
		{http.MethodGet, "/v1/groups", anyToken, s.listGroups},
		{http.MethodGet, topic + "/groups", mayRead, s.listTopicGroups},
		{http.MethodGet, group, mayRead, s.getGroup},
		{http.MethodPut, group + "/offsets", mayAdmin, s.resetGroup},
		{http.MethodDelete, group, mayAdmin, s.deleteGroup},

		{http.MethodGet, "/v1/whoami", anyToken, s.whoAmI},
		{http.MethodGet, "/v1/cluster", anyToken, s.getCluster},
		{http.MethodPost, partition + "/elect", clusterAdmin, s.elect},
		{http.MethodPost, "/v1/cluster/rebalance", clusterAdmin, s.rebalance},
		{http.MethodGet, "/v1/cluster/moves", anyToken, s.listMoves},
		{http.MethodDelete, "/v1/cluster/moves", clusterAdmin, s.cancelMoves},
		{http.MethodPost, "/v1/brokers/{id}/drain", clusterAdmin, s.drainBroker},
		{http.MethodDelete, "/v1/brokers/{id}/drain", clusterAdmin, s.stopDraining},
		{http.MethodDelete, "/v1/brokers/{id}", clusterAdmin, s.forgetBroker},
	}
}

func (s *Server) routes() *chi.Mux {
	mux := chi.NewRouter()
	for _, r := range s.table() {
		serve := s.handle(s.require(r.needs, r.serve))
		mux.Method(r.method, r.pattern, serve)
		if r.needs == anyone {
			mux.Head(r.pattern, serve)
		}
	}
	mux.NotFound(s.handle(s.require(anyToken, noRoute)))
	mux.MethodNotAllowed(s.handle(s.require(anyToken, wrongMethod(mux))))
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

// pathNumber returns a parameter of the route that is a partition, an offset or a broker.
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
