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

// ExportMetadata sends the cluster's metadata as a file for millrace metadata import.
//
// @ID				exportMetadata
// @Tags			cluster
// @Summary		Export the metadata
// @Description	The reply is the file that `millrace metadata import` reads: brokers, topics, placement, group offsets and queue settings, as of one moment. It holds no secret.
// @Success		200	{object}	openapi.MetadataExport	"The export"
// @Router			/v1/cluster/metadata [get]
func (a *API) ExportMetadata(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	metadata, err := a.Broker.ExportMetadata(r.Context())
	if err != nil {
		return err
	}
	text, err := metadata.Encode()
	if err == nil {
		endpoint.WriteBody(w, r, http.StatusOK, endpoint.TypeJSON, text)
	}
	return err
}
