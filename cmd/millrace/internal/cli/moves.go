package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

const movesInterval = 250 * time.Millisecond

func (r *clientFlags) showMoves(moves []openapi.Move) error {
	return r.printJSONOrTable(openapi.MoveList{Moves: moves}, func(t *table) { t.addMoves(moves) })
}

// addMoves adds a heading, and a row for each move.
func (t *table) addMoves(moves []openapi.Move) {
	if len(moves) == 0 {
		t.addRow("no copies to move")
		return
	}
	t.addRow("TOPIC", "PARTITION", "FROM", "TO", "COPIED", "SIZE")
	for _, m := range moves {
		copied, total := "-", "-"
		if m.TotalBytes != nil && m.To != nil {
			copied, total = bytesCell(*m.CopiedBytes), bytesCell(*m.TotalBytes)
		}
		t.addRow(m.Topic, partitionCell(m.Partition, m.Queue), orDash(m.From), orDash(m.To), copied, total)
	}
}

// partitionCell returns a partition's number or, for the log of a queue, the queue's name.
func partitionCell(partition int, queue string) any {
	if queue != "" {
		return "queue " + queue
	}
	return partition
}

func matchEveryMove(openapi.Move) bool { return true }

// awaitMoves polls the cluster until no unfinished move satisfies isAwaited. It
// shows a progress bar if standard error is a terminal.
func (r *clientFlags) awaitMoves(ctx context.Context, isAwaited func(openapi.Move) bool) error {
	var shown progressBar
	defer shown.erase()
	// Finished moves drop out of the list, so the bar's total is the largest total
	// seen so far.
	var largestTotal int64
	for {
		moves, err := r.client.Moves(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("%w; the moves go on, see millrace cluster moves", context.Cause(ctx))
		}
		if moves = slices.DeleteFunc(moves, func(m openapi.Move) bool { return !isAwaited(m) }); err != nil || len(moves) == 0 {
			return err
		}
		copied, total := sumMoveBytes(moves)
		largestTotal = max(largestTotal, total)
		shown.showMoves(len(moves), largestTotal-total+copied, largestTotal)
		select {
		case <-time.After(movesInterval):
		case <-ctx.Done():
		}
	}
}

func sumMoveBytes(moves []openapi.Move) (copied, total int64) {
	for _, m := range moves {
		if m.TotalBytes != nil {
			copied, total = copied+*m.CopiedBytes, total+*m.TotalBytes
		}
	}
	return copied, total
}

func (p *progressBar) showMoves(left int, copied, total int64) {
	if !isTerminal(os.Stderr) {
		return
	}
	// A move continues for a while after its last byte is copied, but a full bar stops
	// redrawing. One byte is therefore added to the total, so that the bar is never full.
	if p.bar == nil {
		p.bar = newByteBar(total + 1)
	}
	p.bar.ChangeMax64(total + 1)
	p.bar.Describe(fmt.Sprintf("moves left: %d", left))
	_ = p.bar.Set64(copied) // a failure to draw must not fail the command
}
