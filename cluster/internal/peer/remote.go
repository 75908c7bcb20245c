package peer

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/store"
)

// These are the methods that every broker serves. Their names are part of the wire format.
const (
	appendMethod   Method[[]PartitionBatch, []AppendResult]    = "append"
	readMethod     Method[ReadQuery, ReadResult]               = "read"
	keyMethod      Method[KeyQuery, KeyResult]                 = "key"
	compactMethod  Method[[]meta.PartitionKey, struct{}]       = "compact"
	boundsMethod   Method[BoundsQuery, []BoundsResult]         = "bounds"
	segmentsMethod Method[meta.PartitionKey, []store.Segment]  = "segments"
	reportMethod   Method[[]meta.PartitionKey, ReplicaReports] = "report"
	repairMethod   Method[RepairQuery, RepairBatches]          = "copy"
	sourcesMethod  Method[SourcesQuery, []SourceMark]          = "sources"
	marksMethod    Method[RepairQuery, RepairMarks]            = "copy-marks"
	appliedMethod  Method[int64, struct{}]                     = "applied"
	trafficMethod  Method[traffic.Query, traffic.Report]       = "traffic"
)

// Remote implements Node by calling another broker. A call that fails in transit returns
// apierr.LeaderUnavailable.
type Remote struct {
	client *Client
	id     int
	url    string
}

// Append implements Node.
func (r Remote) Append(ctx context.Context, batches []PartitionBatch) ([]AppendResult, error) {
	payload := make([][]byte, len(batches))
	for i, b := range batches {
		payload[i] = b.Batch
	}
	results, _, err := appendMethod.CallWithPayload(ctx, r, batches, nil, payload...)
	return results, err
}

// Read implements Node.
func (r Remote) Read(ctx context.Context, q ReadQuery, dst []byte) (ReadResult, error) {
	chunk, batches, err := readMethod.CallWithPayload(ctx, r, q, dst)
	if err != nil {
		return ReadResult{}, err
	}
	if _, err := splitAndVerifyBatches(batches[len(dst):]); err != nil {
		return ReadResult{}, r.errUnreachable(err)
	}
	chunk.Batches = batches
	return chunk, nil
}

// ReadKey implements Node.
func (r Remote) ReadKey(ctx context.Context, q KeyQuery) (KeyResult, error) {
	result, batch, err := keyMethod.CallWithPayload(ctx, r, q, nil)
	if err != nil {
		return KeyResult{}, err
	}
	if _, err := splitAndVerifyBatches(batch); err != nil {
		return KeyResult{}, r.errUnreachable(err)
	}
	result.Batch = batch
	return result, nil
}

// Compact implements Node.
func (r Remote) Compact(ctx context.Context, keys []meta.PartitionKey) error {
	_, err := compactMethod.Call(ctx, r, keys)
	return err
}

// Bounds implements Node.
func (r Remote) Bounds(ctx context.Context, q BoundsQuery) ([]BoundsResult, error) {
	return boundsMethod.Call(ctx, r, q)
}

// Sources implements Node.
func (r Remote) Sources(ctx context.Context, q SourcesQuery) ([]SourceMark, error) {
	return sourcesMethod.Call(ctx, r, q)
}

// Segments implements Node.
func (r Remote) Segments(ctx context.Context, key meta.PartitionKey) ([]store.Segment, error) {
	return segmentsMethod.Call(ctx, r, key)
}

// Report implements Node.
func (r Remote) Report(ctx context.Context, keys []meta.PartitionKey) (ReplicaReports, error) {
	return reportMethod.Call(ctx, r, keys)
}

// ReadForRepair implements Node.
func (r Remote) ReadForRepair(ctx context.Context, q RepairQuery) (RepairBatches, error) {
	result, batches, err := repairMethod.CallWithPayload(ctx, r, q, nil)
	result.Batches = batches
	return result, err
}

// MarksForRepair implements Node.
func (r Remote) MarksForRepair(ctx context.Context, q RepairQuery) (RepairMarks, error) {
	return marksMethod.Call(ctx, r, q)
}

// Applied implements Node.
func (r Remote) Applied(ctx context.Context, revision int64) error {
	_, err := appliedMethod.Call(ctx, r, revision)
	return err
}

// Traffic returns what the broker's own clients have produced and consumed.
func (r Remote) Traffic(ctx context.Context, q traffic.Query) (traffic.Report, error) {
	return trafficMethod.Call(ctx, r, q)
}

// splitAndVerifyBatches splits data into batches, and verifies the checksum of each.
func splitAndVerifyBatches(data []byte) ([]store.Batch, error) {
	var batches []store.Batch
	for len(data) > 0 {
		batch, rest, err := store.ParseBatch(data)
		if err != nil {
			return nil, err
		}
		batches, data = append(batches, batch), rest
	}
	return batches, nil
}
