// Package monitoring serves the health checks, the metrics and the traffic rates.
package monitoring

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/timing"
	"github.com/millrace-mq/millrace/openapi"
)

// API has the handlers of the monitoring routes.
type API struct {
	*endpoint.Env
	// Version is the broker's version.
	Version string
	// Timer has the durations of the requests that the server has answered.
	Timer *timing.Timer
	// InProgress returns the number of requests that the server is working on.
	InProgress func() int64
}

// Health reports that the process is running.
//
// @ID			checkHealth
// @Tags		cluster
// @Summary	Check that the process is up
// @Success	200	{object}	openapi.Health	"It is up"
// @Router		/healthz [get]
func (a *API) Health(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	return a.writeHealth(w, r)
}

// Ready reports whether the broker is ready to serve requests.
//
// @ID			checkReady
// @Tags		cluster
// @Summary	Check that the broker is serving
// @Param		in_sync	query		bool			false	"Also require that its replicas have caught up, as in a rolling restart"
// @Success	200		{object}	openapi.Health	"It is serving"
// @Failure	503		{object}	openapi.ErrorReply	"It is not, and the message says why"
// @Router		/readyz [get]
func (a *API) Ready(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	inSync := q.Bool("in_sync", false)
	if err := q.Err(); err != nil {
		return err
	}
	if err := a.Broker.Ready(inSync); err != nil {
		return err
	}
	return a.writeHealth(w, r)
}

func (a *API) writeHealth(w http.ResponseWriter, r *http.Request) error {
	health := openapi.Health{Status: "ok", Version: a.Version}
	// The status code stays 200, because a supervisor that restarted the broker would not cure this.
	if err := a.Broker.MetadataOutdated(); err != nil {
		health.Status, health.Reason = "metadata_outdated", err.Error()
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, health)
}
