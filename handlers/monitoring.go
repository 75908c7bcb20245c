package handlers

import (
	"net/http"

	"github.com/millrace-mq/millrace/openapi"
)

func (s *Server) monitoringRoutes() []route {
	return []route{
		{http.MethodGet, "/healthz", anyone, s.health},
		{http.MethodGet, "/readyz", anyone, s.ready},
		{http.MethodGet, "/metrics", anyToken, s.getMetrics},
		{http.MethodGet, "/v1/rates", anyToken, s.getRates},
	}
}

// @ID			checkHealth
// @Tags		cluster
// @Summary	Check that the process is up
// @Success	200	{object}	openapi.Health	"It is up"
// @Router		/healthz [get]
func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	if err := queryOf(r).Err(); err != nil {
		return err
	}
	return s.writeHealth(w, r)
}

// @ID			checkReady
// @Tags		cluster
// @Summary	Check that the broker is serving
// @Param		in_sync	query		bool			false	"Also require that its replicas have caught up, as in a rolling restart"
// @Success	200		{object}	openapi.Health	"It is serving"
// @Failure	503		{object}	openapi.ErrorReply	"It is not, and the message says why"
// @Router		/readyz [get]
func (s *Server) ready(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	inSync := q.Bool("in_sync", false)
	if err := q.Err(); err != nil {
		return err
	}
	if err := s.broker.Ready(inSync); err != nil {
		return err
	}
	return s.writeHealth(w, r)
}

func (s *Server) writeHealth(w http.ResponseWriter, r *http.Request) error {
	return writeDocument(w, r, http.StatusOK, openapi.Health{Status: "ok", Version: s.config.Version})
}
