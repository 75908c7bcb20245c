package handlers

import (
	"context"
	"math"
	"net/http"
	"strconv"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

// @ID			listPartitions
// @Tags		topics
// @Summary	List a topic's partitions
// @Param		topic	path		string					true	"Topic name"
// @Param		limit	query		int						false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string					false	"The previous page's next"
// @Success	200		{object}	openapi.PartitionList	"One page"
// @Router		/v1/topics/{topic}/partitions [get]
func (s *Server) listPartitions(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	size, after := pageSize(q), q.Int("after", -1, 0, math.MaxInt64)
	t, err := s.topicOf(r, q)
	if err != nil {
		return err
	}
	all := make([]int, t.Partitions)
	for p := range all {
		all[p] = p
	}
	numbers, more := page(all, size, func(p int) bool { return int64(p) > after })
	var list openapi.PartitionList
	if list.Partitions, err = s.partitionDocuments(r.Context(), t, numbers...); err != nil {
		return err
	}
	if more {
		list.Next = strconv.Itoa(numbers[len(numbers)-1])
	}
	return writeDocument(w, r, http.StatusOK, list)
}

// @ID			getPartition
// @Tags		topics
// @Summary	Read a partition's placement and offsets
// @Param		topic		path		string				true	"Topic name"
// @Param		partition	path		int					true	"Partition number"
// @Success	200			{object}	openapi.Partition	"The partition"
// @Router		/v1/topics/{topic}/partitions/{partition} [get]
func (s *Server) getPartition(w http.ResponseWriter, r *http.Request) error {
	t, partition, err := s.partitionOf(r, queryOf(r))
	if err != nil {
		return err
	}
	return s.writePartition(w, r, t, partition)
}

// @ID				electLeader
// @Tags			cluster
// @Summary		Make a replica the partition's leader
// @Description	A replica outside the in-sync set needs accept_data_loss.
// @Param			topic		path		string					true	"Topic name"
// @Param			partition	path		int						true	"Partition number"
// @Param			election	body		openapi.ElectRequest	true	"The next leader"
// @Success		200			{object}	openapi.Partition		"The partition after the election"
// @Router			/v1/topics/{topic}/partitions/{partition}/elect [post]
func (s *Server) elect(w http.ResponseWriter, r *http.Request) error {
	t, partition, err := s.partitionOf(r, queryOf(r))
	if err != nil {
		return err
	}
	var request openapi.ElectRequest
	if err := s.readDocument(w, r, &request); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), adminTime)
	defer cancel()
	if err := s.broker.Elect(ctx, t, partition, request.Broker, request.AcceptDataLoss); err != nil {
		return err
	}
	return s.writePartition(w, r, t, partition)
}

// @ID			listSegments
// @Tags		topics
// @Summary	List the files of a partition's log
// @Param		topic		path		string				true	"Topic name"
// @Param		partition	path		int					true	"Partition number"
// @Param		limit		query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after		query		string				false	"The previous page's next"
// @Success	200			{object}	openapi.SegmentList	"One page"
// @Router		/v1/topics/{topic}/partitions/{partition}/segments [get]
func (s *Server) listSegments(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	size, after := pageSize(q), q.Int("after", -1, 0, math.MaxInt64)
	t, partition, err := s.partitionOf(r, q)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), holdTime)
	defer cancel()
	segments, err := s.broker.Segments(ctx, t, partition)
	if err != nil {
		return err
	}
	segments, more := page(segments, size, func(s store.Segment) bool { return s.BaseOffset > after })
	list := openapi.SegmentList{Segments: convert(segments, func(s store.Segment) openapi.Segment {
		return openapi.Segment{BaseOffset: s.BaseOffset, SizeBytes: s.SizeBytes, LastAppend: s.LastAppend}
	})}
	if more {
		list.Next = strconv.FormatInt(segments[len(segments)-1].BaseOffset, 10)
	}
	return writeDocument(w, r, http.StatusOK, list)
}

func (s *Server) writePartition(w http.ResponseWriter, r *http.Request, t cluster.Topic, partition int) error {
	documents, err := s.partitionDocuments(r.Context(), t, partition)
	if err != nil {
		return err
	}
	return writeDocument(w, r, http.StatusOK, documents[0])
}

func (s *Server) partitionDocuments(ctx context.Context, t cluster.Topic, numbers ...int) ([]openapi.Partition, error) {
	ctx, cancel := context.WithTimeout(ctx, holdTime)
	defer cancel()
	partitions, err := s.broker.Partitions(ctx, t, numbers)
	return convert(partitions, partitionDocument), err
}

func partitionDocument(p cluster.Partition) openapi.Partition {
	d := openapi.Partition{Partition: p.Partition, Leader: brokerOrNull(p.Leader), LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR}
	if b := p.Bounds; b != nil {
		d.StartOffset, d.EndOffset, d.SizeBytes = &b.Start, endOrNull(*b), &b.SizeBytes
	}
	return d
}

func brokerOrNull(id int) *int {
	if id == 0 {
		return nil
	}
	return &id
}

func endOrNull(b cluster.Bounds) *int64 {
	if !b.EndKnown {
		return nil
	}
	return &b.End
}
