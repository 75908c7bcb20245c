package admin

import (
	"context"
	"math"
	"net/http"
	"strconv"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

// ListPartitions lists a topic's partitions.
//
// @ID			listPartitions
// @Tags		topics
// @Summary	List a topic's partitions
// @Param		topic	path		string					true	"Topic name"
// @Param		limit	query		int						false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string					false	"The previous page's next"
// @Success	200		{object}	openapi.PartitionList	"One page"
// @Router		/v1/topics/{topic}/partitions [get]
func (a *API) ListPartitions(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.Int("after", -1, 0, math.MaxInt64)
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	all := make([]int, t.Partitions)
	for p := range all {
		all[p] = p
	}
	numbers, more := endpoint.Page(all, size, func(p int) bool { return int64(p) > after })
	var list openapi.PartitionList
	if list.Partitions, err = a.partitionDocuments(r.Context(), t, numbers...); err != nil {
		return err
	}
	if more {
		list.Next = strconv.Itoa(numbers[len(numbers)-1])
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// GetPartition describes one partition.
//
// @ID			getPartition
// @Tags		topics
// @Summary	Read a partition's placement and offsets
// @Param		topic		path		string				true	"Topic name"
// @Param		partition	path		int					true	"Partition number"
// @Success	200			{object}	openapi.Partition	"The partition"
// @Router		/v1/topics/{topic}/partitions/{partition} [get]
func (a *API) GetPartition(w http.ResponseWriter, r *http.Request) error {
	t, partition, err := a.PartitionOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	return a.writePartition(w, r, t, partition)
}

// Elect makes the given replica the partition's leader.
//
// @ID				electLeader
// @Tags			cluster
// @Summary		Make a replica the partition's leader
// @Description	A replica outside the in-sync set needs accept_data_loss.
// @Param			topic		path		string					true	"Topic name"
// @Param			partition	path		int						true	"Partition number"
// @Param			election	body		openapi.ElectRequest	true	"The next leader"
// @Success		200			{object}	openapi.Partition		"The partition after the election"
// @Router			/v1/topics/{topic}/partitions/{partition}/elect [post]
func (a *API) Elect(w http.ResponseWriter, r *http.Request) error {
	t, partition, err := a.PartitionOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	var request openapi.ElectRequest
	if err := a.ReadDocument(w, r, &request); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	if err := a.Broker.Elect(ctx, t, partition, request.Broker, request.AcceptDataLoss); err != nil {
		return err
	}
	return a.writePartition(w, r, t, partition)
}

// ListSegments lists the segments of a partition's log.
//
// @ID			listSegments
// @Tags		topics
// @Summary	List the files of a partition's log
// @Param		topic		path		string				true	"Topic name"
// @Param		partition	path		int					true	"Partition number"
// @Param		limit		query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after		query		string				false	"The previous page's next"
// @Success	200			{object}	openapi.SegmentList	"One page"
// @Router		/v1/topics/{topic}/partitions/{partition}/segments [get]
func (a *API) ListSegments(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.Int("after", -1, 0, math.MaxInt64)
	t, partition, err := a.PartitionOf(r, q)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.LeaderWait)
	defer cancel()
	segments, err := a.Broker.Segments(ctx, t, partition)
	if err != nil {
		return err
	}
	segments, more := endpoint.Page(segments, size, func(s store.Segment) bool { return s.BaseOffset > after })
	list := openapi.SegmentList{Segments: endpoint.Map(segments, func(s store.Segment) openapi.Segment {
		return openapi.Segment{BaseOffset: s.BaseOffset, SizeBytes: s.SizeBytes, LastAppend: s.LastAppend}
	})}
	if more {
		list.Next = strconv.FormatInt(segments[len(segments)-1].BaseOffset, 10)
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

func (a *API) writePartition(w http.ResponseWriter, r *http.Request, t cluster.Topic, partition int) error {
	documents, err := a.partitionDocuments(r.Context(), t, partition)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, documents[0])
}

func (a *API) partitionDocuments(ctx context.Context, t cluster.Topic, numbers ...int) ([]openapi.Partition, error) {
	ctx, cancel := context.WithTimeout(ctx, endpoint.LeaderWait)
	defer cancel()
	partitions, err := a.Broker.Partitions(ctx, t, numbers)
	return endpoint.Map(partitions, func(p cluster.Partition) openapi.Partition { return partitionDocument(t, p) }), err
}

func partitionDocument(t cluster.Topic, p cluster.Partition) openapi.Partition {
	d := openapi.Partition{Partition: p.Partition, Leader: brokerOrNull(p.Leader), LeaderEpoch: p.LeaderEpoch, Generation: p.Generation, Replicas: p.Replicas, ISR: p.ISR}
	if b := p.Bounds; b != nil {
		d.StartOffset, d.EndOffset, d.SizeBytes = &b.Start, endpoint.EndOrNull(*b), &b.SizeBytes
		if d.SavedBytes = b.SavedBytes; t.Compact {
			d.CompactedOffset = &b.CompactedOffset
		}
	}
	return d
}

// brokerOrNull returns nil for the id 0, which means no broker.
func brokerOrNull(id int) *int {
	if id == 0 {
		return nil
	}
	return &id
}
