package handlers

import (
	"bytes"
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/millrace-mq/millrace/handlers/access"
)

const typeMetrics = "text/plain; version=0.0.4; charset=utf-8"

// @ID				getMetrics
// @Tags			cluster
// @Summary		Get this broker's metrics for Prometheus
// @Description	Shows the topics that the token may see, and the groups of those that it may read.
// @Produce		plain
// @Success		200	{string}	string	"Prometheus's text format"
// @Router			/metrics [get]
func (s *Server) getMetrics(w http.ResponseWriter, r *http.Request) error {
	if err := queryOf(r).Err(); err != nil {
		return err
	}
	// The registry is this scrape's own, since what it shows depends on the token.
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		s.broker.Metrics(r.Context(), s.visibleTopics(r, access.See), s.visibleTopics(r, access.Read)),
		s.timer,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "millrace_http_requests_in_flight", Help: "Clients' requests in progress, waiting ones and streams included.",
		}, func() float64 { return float64(s.inProgress.Load()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "millrace_build_info", Help: "The versions of Millrace and of Go.",
			ConstLabels: prometheus.Labels{"version": s.config.Version, "goversion": runtime.Version()},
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
	writeBody(w, r, http.StatusOK, typeMetrics, text.Bytes())
	return nil
}
