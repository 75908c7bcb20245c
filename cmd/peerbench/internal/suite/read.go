package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

const readConnections = 4

func (s *Suite) benchFetchBatches(ctx context.Context) error {
	return s.compare(ctx, s.newComparison(report.Comparison{
		Title: "Fetch: 1,000 a request, 4 connections",
		Sides: []side.SystemName{side.Redis, side.JetStream},
	}, onePartition, s.fetchTrial))
}

// plainFetch names the result of reading with plain fetches, which the group workload is
// compared with.
const plainFetch side.SystemName = "Fetch"

func (s *Suite) benchGroupPoll(ctx context.Context) error {
	shape := side.Setup{Partitions: readConnections, Replicas: 1}
	measure := func(name side.SystemName, running side.System) (float64, int64, error) {
		return s.groupTrial(name, running.(*side.Cluster))
	}
	return s.compare(ctx, s.newComparison(report.Comparison{Title: "Group poll with ack: 1,000 a poll, 4 members"}, shape, measure, s.millraceUnderOtherLoad(plainFetch, shape, measure)))
}

// fetchTrial has each connection read the whole partition repeatedly.
func (s *Suite) fetchTrial(name side.SystemName, running side.System) (float64, int64, error) {
	filled, err := fillTopic(running, s.applyScale(300))
	if err != nil {
		return 0, 0, err
	}
	rate, err := s.measureRepeatedReads(name, running.(side.ReadableSystem), filled.records)
	return rate, filled.records, err
}

// measureRepeatedReads returns the rate at which connections read all of a partition's records
// again and again.
func (s *Suite) measureRepeatedReads(name side.SystemName, running side.ReadableSystem, stored int64) (float64, error) {
	dial := func() (side.Reader, error) { return running.Reader(false) }
	readers, err := dialPool(readConnections, dial)
	if err != nil {
		return 0, err
	}
	defer readers.close()
	read := make([]int64, len(readers))
	next := func(i int) (int, error) {
		if read[i] == stored {
			fresh, err := dial()
			if err != nil {
				return 0, err
			}
			readers[i : i+1].close()
			readers[i], read[i] = fresh, 0
		}
		records, err := readers[i].Next(func([]byte) {})
		read[i] += int64(records)
		return records, cmp.Or(err, checkNotEmpty(records))
	}
	if _, err := readers.requestWhile(forDuration(s.warmUpDuration()), next); err != nil {
		return 0, err
	}
	var measured throughput
	err = s.runWithCPUProfile(name, running, func() (err error) {
		measured, err = readers.requestWhile(forDuration(s.Window), next)
		return err
	})
	return measured.recordsPerSecond(), err
}

func checkNotEmpty(records int) error {
	if records == 0 {
		return errors.New("a read found nothing, although records were left")
	}
	return nil
}

// groupTrial measures four connections that each read one partition once. They poll as members
// of a group or, for plainFetch, use plain fetches.
func (s *Suite) groupTrial(name side.SystemName, cluster *side.Cluster) (float64, int64, error) {
	joined := 0
	members, err := dialPool(readConnections, func() (*side.GroupMember, error) { joined++; return cluster.DialGroupMember(fmt.Sprint("m", joined)) })
	if err != nil {
		return 0, 0, err
	}
	defer members.close()
	if err := pollUntilAssigned(members); err != nil {
		return 0, 0, err
	}
	each, moved := int64(s.applyScale(1000)*len(batch)), make([]int64, len(members))
	pass := func(request func(i int) (int, error)) (throughput, error) {
		clear(moved)
		return members.requestWhile(func(i int) bool { return moved[i] < each }, func(i int) (int, error) {
			records, err := request(i)
			moved[i] += int64(records)
			return records, cmp.Or(err, checkNotEmpty(records))
		})
	}
	filled, err := pass(func(i int) (int, error) { return len(batch), members[i].SendToPartition(side.Topic, i, batch) })
	if err != nil {
		return 0, 0, err
	}
	read := func(i int) (int, error) { return members[i].AckPollAndCount() }
	if name == plainFetch {
		read = func(i int) (int, error) { return members[i].FetchAndCount(i, moved[i]) }
	}
	var measured throughput
	err = s.runWithCPUProfile(name, cluster, func() (err error) {
		measured, err = pass(read)
		return err
	})
	return measured.recordsPerSecond(), filled.records, cmp.Or(err, checkStoredCount(filled.records, func() (int64, error) { return measured.records, nil }))
}

// pollUntilAssigned polls an empty topic until every member has a partition.
func pollUntilAssigned(members []*side.GroupMember) error {
	for range 1000 {
		for _, m := range members {
			if _, err := m.AckPollAndCount(); err != nil {
				return err
			}
		}
		if !slices.ContainsFunc(members, func(m *side.GroupMember) bool { return m.PartitionCount() != 1 }) {
			return nil
		}
	}
	return errors.New("the members did not get a partition each")
}
