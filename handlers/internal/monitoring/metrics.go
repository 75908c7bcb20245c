package monitoring

import (
	"bytes"
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

const typeMetrics = "text/plain; version=0.0.4; charset=utf-8"

// GetMetrics returns this broker's metrics in Prometheus's text format.
//
// @ID				getMetrics
// @Tags			cluster
// @Summary		Get this broker's metrics for Prometheus
// @Description	Shows the topics that the token may see, and the groups and queues of those that it may read.
// @Produce		plain
// @Success		200	{string}	string	"Prometheus's text format"
// @Router			/metrics [get]
func (a *API) GetMetrics(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	// Each scrape builds its own registry, because the topics that it shows depend on the
	// caller's token.
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		a.Broker.Metrics(r.Context(), a.VisibleTopics(r, access.See), a.VisibleTopics(r, access.Read)),
		a.Timer,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "millrace_http_requests_in_flight", Help: "Clients' requests in progress, waiting ones and streams included.",
		}, func() float64 { return float64(a.InProgress()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "millrace_build_info", Help: "The versions of Millrace and of Go.",
			ConstLabels: prometheus.Labels{"version": a.Version, "goversion": runtime.Version()},
		}, func() float64 { return 1 }),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	families, err := registry.Gather()
	if err != nil {
		return err
	}
	var text bytes.Buffer
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			return err
		}
	}
	endpoint.WriteBody(w, r, http.StatusOK, typeMetrics, text.Bytes())
	return nil
}
