package reader

import (
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/store"
)

// RunSink is a Sink that can take many records in one call, which is faster than a Put for each.
type RunSink interface {
	Sink
	// PutRun has the effect of a Put for each of the first records of the run. It may stop at any record,
	// and the reader then goes on with Put. It returns the offset after the last record that it took, the
	// number of those records and their total size.
	PutRun(run Run) (next int64, records, bytes int)
}

// Run is the records of a partition that lie in Batches and have offsets in [From, To). A sink may take
// up to MaxRecords of them, of up to RoomBytes in total.
type Run struct {
	Partition             int
	Batches               []byte
	From, To              int64
	MaxRecords, RoomBytes int
}

// deliverRun offers a chunk's records to the sink all at once, if the sink can take them so and none
// needs to be checked. It advances the position past those that the sink took, and returns their number.
func (p *readPass) deliverRun(position *topicio.Position, chunk topicio.Chunk, stop int64, quota int) int {
	sink, takesRuns := p.sink.(RunSink)
	if !takesRuns || p.options.Filter != nil || p.options.Window != store.AllTime {
		return 0
	}
	next, records, bytes := sink.PutRun(Run{
		Partition: position.Partition, Batches: chunk.Batches, From: position.Offset, To: stop,
		MaxRecords: quota, RoomBytes: p.options.MaxBytes - p.bytes,
	})
	if records > 0 {
		position.Offset = next
		p.countDelivered(records, bytes)
	}
	return records
}
