package testbed

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/millrace-mq/millrace/openapi/client"
	"github.com/millrace-mq/millrace/store"
)

// ExpectedRecords lists the values that each partition of a topic must hold, indexed by
// offset. It is built from the acknowledgements that a Load received.
type ExpectedRecords struct {
	topic  string
	values [][]string
}

// ExpectedRecords builds the expected contents of the topic from the acknowledgements of a
// stopped Load. It fails if the acknowledgements contradict each other: an offset
// was assigned twice or skipped, or a producer's requests were stored out of
// order.
func (l *Load) ExpectedRecords() (*ExpectedRecords, error) {
	perRequest := int64(l.opts.RecordsPerRequest)
	ledger := &ExpectedRecords{topic: l.opts.Topic.Name, values: make([][]string, l.opts.Topic.Partitions)}
	for producer, acks := range l.acks {
		partition := l.partitionOf(producer)
		ledger.values[partition] = append(ledger.values[partition], make([]string, int64(len(acks))*perRequest)...)
	}
	for producer, acks := range l.acks {
		values, next := ledger.values[l.partitionOf(producer)], int64(0)
		for request, a := range acks {
			if a.firstOffset < next || a.firstOffset+perRequest > int64(len(values)) {
				return nil, fmt.Errorf("producer %d, request %d: given offset %d, but its last request ended at %d and %d records were sent to the partition",
					producer, request, a.firstOffset, next, len(values))
			}
			next = a.firstOffset + perRequest
			for offset := a.firstOffset; offset < next; offset++ {
				if values[offset] != "" {
					return nil, fmt.Errorf("producer %d, request %d: given offset %d, as was %s", producer, request, offset, values[offset])
				}
				values[offset] = string(appendUniqueValue(nil, producer, request, int(offset-a.firstOffset)))
			}
		}
	}
	return ledger, nil
}

// RecordCount returns the total number of records in all partitions.
func (l *ExpectedRecords) RecordCount() (count int) {
	for _, values := range l.values {
		count += len(values)
	}
	return count
}

// CheckFetchedRecords reads the topic through the API, and returns an error unless it gets
// exactly the expected records.
func (l *ExpectedRecords) CheckFetchedRecords(ctx context.Context, api *client.Client) error {
	return l.compareWithRead(func(partition int, visit func(int64, []byte) error) error {
		for record, err := range api.Stream(ctx, l.topic, &partition, client.Query{}) {
			if err != nil {
				return err
			}
			if err := visit(record.Offset, record.Value); err != nil {
				return err
			}
		}
		return nil
	})
}

// CheckSegmentFiles returns an error unless the broker's segment files hold exactly the
// expected records. The broker must be stopped, and must have a replica of every
// partition.
func (l *ExpectedRecords) CheckSegmentFiles(b *Broker) error {
	return l.compareWithRead(func(partition int, visit func(int64, []byte) error) error {
		folder := filepath.Join(b.DataDir, fmt.Sprintf("%s-%d", l.topic, partition))
		findings, err := store.Inspect(folder, func(_ string, _ int64, batch store.Batch) error {
			for record := range batch.Records() {
				if err := visit(record.Offset, record.Value); err != nil {
					return err
				}
			}
			return nil
		})
		for _, finding := range findings {
			err = errors.Join(err, fmt.Errorf("%+v", finding))
		}
		return err
	})
}

// compareWithRead calls read once for each partition. read must pass that partition's
// records to visit in order, and they are compared with the expected values.
func (l *ExpectedRecords) compareWithRead(read func(partition int, visit func(offset int64, value []byte) error) error) error {
	for partition, want := range l.values {
		var next int64
		err := read(partition, func(offset int64, value []byte) error {
			switch {
			case offset != next:
				return fmt.Errorf("offset %d comes where %d should", offset, next)
			case offset >= int64(len(want)):
				return fmt.Errorf("offset %d holds %s, past all that was acknowledged", offset, value)
			case string(value) != want[offset]:
				return fmt.Errorf("offset %d holds %s, but was acknowledged for %s", offset, value, want[offset])
			}
			next++
			return nil
		})
		if err == nil && next < int64(len(want)) {
			err = fmt.Errorf("the acknowledged offsets %d to %d are missing", next, len(want)-1)
		}
		if err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return nil
}
