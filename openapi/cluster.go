package openapi

// Cluster describes the brokers and the health of the partitions.
type Cluster struct {
	ID string `json:"id"`
	// The broker that places replicas and picks leaders; null without one.
	Controller *int     `json:"controller" extensions:"x-nullable"`
	Brokers    []Broker `json:"brokers"`
	// Partitions without a leader.
	OfflinePartitions int `json:"offline_partitions"`
	// Partitions with a leader, but too few live in-sync replicas to take writes.
	ReadOnlyPartitions int `json:"read_only_partitions"`
	// Partitions with a replica that is not in sync. New replicas that a move is still copying do not count.
	UnderReplicatedPartitions int `json:"under_replicated_partitions"`
	// The feature level that a broker must support to join. The first use of a newer feature raises it.
	FeatureLevel int `json:"feature_level" example:"2"`
}

// Broker describes a broker of the cluster, with the number of partitions that it leads and
// holds.
type Broker struct {
	ID int `json:"id"`
	// The URL at which other brokers reach this broker.
	URL   string `json:"url"`
	Rack  string `json:"rack"`
	Alive bool   `json:"alive"`
	// True while the broker's replicas are being moved away. A draining broker gets no new replicas.
	Draining bool `json:"draining"`
	// The number of partitions that the broker leads.
	Leaders int `json:"leaders"`
	// The number of partitions of which the broker holds a replica.
	Replicas int `json:"replicas"`
	// The highest feature level that the broker supports; absent while the broker is down.
	FeatureLevel int `json:"feature_level,omitempty" example:"2"`
	// The broker's part in the embedded etcd: voter, learner, or none if it is only a client. With an external etcd it is always none.
	MetadataRole string `json:"metadata_role" enums:"voter,learner,none" example:"voter"`
}

// ElectRequest names a partition's next leader. The reply is the Partition.
type ElectRequest struct {
	Broker int `json:"broker" validate:"required,min=1" example:"1"`
	// Allows a replica outside the in-sync set, which may lack acknowledged records.
	AcceptDataLoss bool `json:"accept_data_loss,omitempty"`
}

// Health is the body of a health check's 200 reply.
type Health struct {
	// The status is "ok", or "metadata_outdated" if the broker serves nothing because etcd holds older metadata than it has used.
	Status  string `json:"status" example:"ok"`
	Version string `json:"version"`
	// The cause and how to recover, unless the status is "ok".
	Reason string `json:"reason,omitempty"`
}
