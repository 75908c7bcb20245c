package feed

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// markChecker compares an input with the marks of its source. A topic drops the records at or
// below a mark whatever they hold, so an input that differs from what was stored must be refused.
type markChecker struct {
	client        *client.Client
	topic, source string
	// unchecked has the marks that the input has not reached yet, in ascending order.
	unchecked []int64
	// highest is the highest record number of any known mark.
	highest int64
}

// load reads the source's marks that are at or after a record number. It leaves out those of the
// partitions in except.
func (m *markChecker) load(ctx context.Context, fromNumber int64, except []openapi.AppendedRange) error {
	marks, err := m.client.Sources(ctx, m.topic)
	if err != nil {
		return fmt.Errorf("reading how far source %s has got: %w", m.source, err)
	}
	m.unchecked = nil
	for _, mark := range marks {
		excepted := slices.ContainsFunc(except, func(r openapi.AppendedRange) bool { return r.Partition == mark.Partition })
		if number := recordNumber(mark.Sequence); mark.Source == m.source && number >= fromNumber && !excepted {
			m.unchecked, m.highest = append(m.unchecked, mark.Sequence), max(m.highest, number)
		}
	}
	slices.Sort(m.unchecked)
	return nil
}

// checkBatch returns an error if a mark within the batch is not the sequence of that record.
func (m *markChecker) checkBatch(b *batch) error {
	if len(b.positions) == 0 {
		return nil
	}
	first := recordNumber(b.positions[0].sequence)
	for ; len(m.unchecked) > 0; m.unchecked = m.unchecked[1:] {
		index := max(0, recordNumber(m.unchecked[0])-first)
		if index >= int64(len(b.positions)) {
			break
		}
		if at := b.positions[index]; at.sequence != m.unchecked[0] {
			return fmt.Errorf("the input up to %v is not what source %s has stored; give other input a new --source. "+
				"If it is the same file, it was edited, its last line was not whole, or its keys or the topic's partitions have changed", at, m.source)
		}
	}
	return nil
}

// checkLength returns an error if a complete input of count records ends before the marks.
func (m *markChecker) checkLength(count int64) error {
	if count < m.highest {
		return fmt.Errorf("the input has %s, but source %s has got as far as record %d; give other input a new --source",
			FormatRecordCount(int(count)), m.source, m.highest)
	}
	return nil
}

// checkReply looks into duplicates that the known marks do not explain. They mean that another run
// has written under this source since the marks were read. That is harmless if it had the same
// input, as when the last request of a killed run arrives late. Its marks then show that.
func (m *markChecker) checkReply(ctx context.Context, b *batch, reply openapi.ProduceReply) error {
	if reply.Duplicates == 0 {
		return nil
	}
	first := recordNumber(b.positions[0].sequence)
	if int64(reply.Duplicates) <= m.highest-first+1 {
		return nil
	}
	if err := m.load(ctx, first, reply.Partitions); err != nil {
		return err
	}
	if len(m.unchecked) == 0 {
		return fmt.Errorf("another run is using source %s, and %s dropped as duplicates; "+
			"if it has the same input, run this again, and otherwise give each input its own --source", m.source, FormatRecordCount(reply.Duplicates))
	}
	return m.checkBatch(b)
}
