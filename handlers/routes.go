package handlers

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/handlers/internal/admin"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/fetch"
	"github.com/millrace-mq/millrace/handlers/internal/groups"
	"github.com/millrace-mq/millrace/handlers/internal/monitoring"
	"github.com/millrace-mq/millrace/handlers/internal/pages"
	"github.com/millrace-mq/millrace/handlers/internal/produce"
	"github.com/millrace-mq/millrace/handlers/internal/queues"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// methods lists every HTTP method that at least one route accepts.
var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// route is one row of the route table. Clients can reach a handler only through that table, so
// every handler has a permission.
type route struct {
	method, pattern string
	permission      permission
	serve           endpoint.Handler
}

// routeTable returns every route that clients can call.
func (s *Server) routeTable() []route {
	const (
		topic     = "/v1/topics/{topic}"
		partition = topic + "/partitions/{partition}"
		group     = topic + "/groups/{group}"
		key       = topic + "/keys/*" // A key may be empty, and may contain slashes.
		queue     = topic + "/queues/{queue}"
	)
	adminAPI := &admin.API{Env: s.env}
	produceAPI := &produce.API{Env: s.env, AutoCreateTopics: s.config.AutoCreateTopics}
	fetchAPI := &fetch.API{Env: s.env}
	groupsAPI := &groups.API{Env: s.env}
	queuesAPI := &queues.API{Env: s.env}
	monitoringAPI := &monitoring.API{Env: s.env, Version: s.config.Version, Timer: s.timer, InProgress: s.inProgress.Load}
	pagesAPI := &pages.API{Env: s.env, Files: s.config.Dashboard}
	return []route{
		{http.MethodPost, "/v1/topics", mayCreate, adminAPI.CreateTopic},
		{http.MethodGet, "/v1/topics", anyToken, adminAPI.ListTopics},
		{http.MethodGet, topic, maySee, adminAPI.GetTopic},
		{http.MethodPatch, topic, mayAdmin, adminAPI.AlterTopic},
		{http.MethodDelete, topic, mayAdmin, adminAPI.DeleteTopic},
		{http.MethodPost, topic + "/compact", mayAdmin, adminAPI.CompactTopic},
		{http.MethodGet, topic + "/partitions", maySee, adminAPI.ListPartitions},
		{http.MethodGet, partition, maySee, adminAPI.GetPartition},
		{http.MethodGet, partition + "/segments", maySee, adminAPI.ListSegments},
		{http.MethodGet, topic + "/sources", maySee, adminAPI.ListSources},
		{http.MethodDelete, topic + "/sources/{source}", mayAdmin, adminAPI.ForgetSource},

		{http.MethodPost, topic + "/records", mayWrite, produceAPI.ToTopic},
		{http.MethodPost, topic + "/values", mayWrite, produceAPI.Values},
		{http.MethodPost, partition + "/records", mayWrite, produceAPI.ToPartition},
		{http.MethodGet, topic + "/records", mayStream, fetchAPI.FromTopic},
		{http.MethodGet, partition + "/records", mayStream, fetchAPI.FromPartition},
		{http.MethodGet, partition + "/records/{offset}", mayRead, fetchAPI.GetRecord},

		{http.MethodGet, key, mayRead, fetchAPI.GetKey},
		{http.MethodPut, key, mayWrite, produceAPI.PutKey},
		{http.MethodDelete, key, mayWrite, produceAPI.DeleteKey},

		{http.MethodPost, topic + "/poll", mayConsume, groupsAPI.PollDefault},
		{http.MethodPost, group + "/poll", mayConsume, groupsAPI.PollGroup},
		{http.MethodPost, group + "/ack", mayConsume, groupsAPI.Ack},
		{http.MethodPost, group + "/heartbeat", mayConsume, groupsAPI.Heartbeat},
		{http.MethodDelete, group + "/members/{member}", mayConsume, groupsAPI.LeaveGroup},
		{http.MethodGet, "/v1/groups", anyToken, groupsAPI.ListGroups},
		{http.MethodGet, topic + "/groups", mayRead, groupsAPI.ListTopicGroups},
		{http.MethodGet, group, mayRead, groupsAPI.GetGroup},
		{http.MethodPut, group + "/offsets", mayAdmin, groupsAPI.ResetGroup},
		{http.MethodDelete, group, mayAdmin, groupsAPI.DeleteGroup},

		{http.MethodPut, queue, mayAdmin, queuesAPI.Put},
		{http.MethodPatch, queue, mayAdmin, queuesAPI.Alter},
		{http.MethodDelete, queue, mayAdmin, queuesAPI.Delete},
		{http.MethodGet, queue, mayRead, queuesAPI.Get},
		{http.MethodGet, "/v1/queues", anyToken, queuesAPI.List},
		{http.MethodGet, topic + "/queues", mayRead, queuesAPI.ListInTopic},
		{http.MethodPost, queue + "/receive", mayConsume, queuesAPI.Receive},
		{http.MethodPost, queue + "/ack", mayConsume, queuesAPI.Ack},
		{http.MethodPost, queue + "/retry", mayConsume, queuesAPI.Retry},
		{http.MethodPost, queue + "/release", mayConsume, queuesAPI.Release},
		{http.MethodPost, queue + "/extend", mayConsume, queuesAPI.Extend},
		{http.MethodPost, queue + "/reject", mayConsume, queuesAPI.Reject},
		{http.MethodGet, queue + "/records", mayRead, queuesAPI.ListRecords},
		{http.MethodPost, queue + "/redrive", mayAdmin, queuesAPI.Redrive},
		{http.MethodPost, queue + "/discard", mayAdmin, queuesAPI.Discard},
		{http.MethodPut, queue + "/offsets", mayAdmin, queuesAPI.Reset},
		{http.MethodPost, queue + "/elect", mayAdmin, queuesAPI.Elect},
		{http.MethodPost, queue + "/push/secret", mayAdmin, queuesAPI.RotateSecret},

		{http.MethodGet, "/v1/whoami", anyToken, adminAPI.WhoAmI},
		{http.MethodGet, "/v1/cluster", anyToken, adminAPI.GetCluster},
		{http.MethodGet, "/v1/cluster/metadata", clusterAdmin, adminAPI.ExportMetadata},
		{http.MethodPost, partition + "/elect", clusterAdmin, adminAPI.Elect},
		{http.MethodPost, "/v1/cluster/rebalance", clusterAdmin, adminAPI.Rebalance},
		{http.MethodGet, "/v1/cluster/moves", anyToken, adminAPI.ListMoves},
		{http.MethodDelete, "/v1/cluster/moves", clusterAdmin, adminAPI.CancelMoves},
		{http.MethodPost, "/v1/brokers/{id}/drain", clusterAdmin, adminAPI.DrainBroker},
		{http.MethodDelete, "/v1/brokers/{id}/drain", clusterAdmin, adminAPI.StopDraining},
		{http.MethodDelete, "/v1/brokers/{id}", clusterAdmin, adminAPI.ForgetBroker},

		{http.MethodGet, "/healthz", anyone, monitoringAPI.Health},
		{http.MethodGet, "/readyz", anyone, monitoringAPI.Ready},
		{http.MethodGet, "/metrics", anyToken, monitoringAPI.GetMetrics},
		{http.MethodGet, "/v1/rates", anyToken, monitoringAPI.GetRates},

		{http.MethodGet, "/", anyone, pagesAPI.Dashboard},
		{http.MethodGet, "/assets/*", anyone, pagesAPI.Asset},
		{http.MethodGet, "/openapi.json", anyone, pages.Spec},
		{http.MethodGet, "/docs", anyone, pages.DocsPage},
		{http.MethodGet, "/docs/", anyone, pages.RedirectTo("../docs")},
		{http.MethodGet, "/docs/{file}", anyone, pages.DocsFile},
	}
}

// newRouter builds the router from the route table.
func (s *Server) newRouter() *chi.Mux {
	mux := chi.NewRouter()
	for _, r := range s.routeTable() {
		if strings.HasPrefix(r.pattern, "/v1/") {
			r.serve = s.refuseIfMetadataOutdated(r.serve)
		}
		serve := s.toHTTPHandler(s.requirePermission(r.permission, r.serve))
		mux.Method(r.method, r.pattern, serve)
		if r.permission == anyone {
			mux.Head(r.pattern, serve)
		}
	}
	mux.NotFound(s.toHTTPHandler(s.requirePermission(anyToken, endpoint.NoRoute)))
	mux.MethodNotAllowed(s.toHTTPHandler(s.requirePermission(anyToken, methodNotAllowedHandler(mux))))
	return mux
}

// refuseIfMetadataOutdated wraps a handler so that it is not called once the broker has found that
// etcd was restored from an older snapshot. Even a list of topics would mislead then.
func (s *Server) refuseIfMetadataOutdated(h endpoint.Handler) endpoint.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := s.env.Broker.MetadataOutdated(); err != nil {
			return err
		}
		return h(w, r)
	}
}

// methodNotAllowedHandler returns the handler for a known path that was called with the wrong
// method. Its reply lists the methods that the path accepts.
func methodNotAllowedHandler(mux *chi.Mux) endpoint.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var allowed []string
		for _, method := range methods {
			if mux.Match(chi.NewRouteContext(), method, cmp.Or(r.URL.RawPath, r.URL.Path)) {
				allowed = append(allowed, method)
			}
		}
		if allowed == nil {
			return endpoint.NoRoute(w, r)
		}
		allow := strings.Join(allowed, ", ")
		w.Header().Set("Allow", allow)
		return apierr.New(apierr.MethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, allow, r.Method)
	}
}
