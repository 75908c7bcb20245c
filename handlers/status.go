package handlers

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
)

// @ID			getCluster
// @Tags		cluster
// @Summary	Describe the brokers and the partitions' health
// @Success	200	{object}	openapi.Cluster	"The cluster"
// @Router		/v1/cluster [get]
func (s *Server) getCluster(w http.ResponseWriter, r *http.Request) error {
	if err := queryOf(r).Err(); err != nil {
		return err
	}
	status := s.broker.Status()
	return writeDocument(w, r, http.StatusOK, openapi.Cluster{
		ID:                        status.ID,
		Controller:                brokerOrNull(status.Controller),
		Brokers:                   convert(status.Brokers, func(b cluster.BrokerStatus) openapi.Broker { return openapi.Broker(b) }),
		OfflinePartitions:         status.OfflinePartitions,
		UnderReplicatedPartitions: status.UnderReplicatedPartitions,
	})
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
