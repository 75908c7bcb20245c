package admin

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
)

// GetCluster describes the cluster.
//
// @ID			getCluster
// @Tags		cluster
// @Summary	Describe the brokers and the partitions' health
// @Success	200	{object}	openapi.Cluster	"The cluster"
// @Router		/v1/cluster [get]
func (a *API) GetCluster(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	status := a.Broker.Status()
	return endpoint.WriteDocument(w, r, http.StatusOK, openapi.Cluster{
		ID:                        status.ID,
		Controller:                brokerOrNull(status.Controller),
		Brokers:                   endpoint.Map(status.Brokers, func(b cluster.BrokerStatus) openapi.Broker { return openapi.Broker(b) }),
		OfflinePartitions:         status.OfflinePartitions,
		ReadOnlyPartitions:        status.ReadOnlyPartitions,
		UnderReplicatedPartitions: status.UnderReplicatedPartitions,
		FeatureLevel:              status.FeatureLevel,
	})
}
