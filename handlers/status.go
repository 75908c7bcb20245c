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
		ReadOnlyPartitions:        status.ReadOnlyPartitions,
		UnderReplicatedPartitions: status.UnderReplicatedPartitions,
	})
}
