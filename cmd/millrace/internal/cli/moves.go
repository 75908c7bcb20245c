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

func (r *remote) showMoves(moves []openapi.Move) error {
	return r.show(openapi.MoveList{Moves: moves}, func(t *table) { t.moves(moves) })
}

// moves adds a heading, and a row for each move.
func (t *table) moves(moves []openapi.Move) {
	if len(moves) == 0 {
		t.row("no copies to move")
		return
	}
	t.row("TOPIC", "PARTITION", "FROM", "TO", "COPIED", "SIZE")
	for _, m := range moves {
		copied, total := "-", "-"
		if m.TotalBytes != nil && m.To != nil {
			copied, total = bytesCell(*m.CopiedBytes), bytesCell(*m.TotalBytes)
		}
		t.row(m.Topic, m.Partition, orDash(m.From), orDash(m.To), copied, total)
	}
}

func everyMove(openapi.Move) bool { return true }

// awaitMoves returns once none of the awaited moves is left. On a terminal it
// shows how far they have come.
func (r *remote) awaitMoves(ctx context.Context, awaited func(openapi.Move) bool) error {
	var shown progress
	defer shown.erase()
	var most int64 // that was ever seen to be copied or left to copy
	for {
		moves, err := r.client.Moves(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("%w; the moves go on, see millrace cluster moves", context.Cause(ctx))
		}
		if moves = slices.DeleteFunc(moves, func(m openapi.Move) bool { return !awaited(m) }); err != nil || len(moves) == 0 {
			return err
		}
		copied, total := sumBytes(moves)
		most = max(most, total)
		shown.showMoves(len(moves), most-total+copied, most)
		select {
		case <-time.After(movesInterval):
		case <-ctx.Done():
		}
	}
}

func sumBytes(moves []openapi.Move) (copied, total int64) {
	for _, m := range moves {
		if m.TotalBytes != nil {
			copied, total = copied+*m.CopiedBytes, total+*m.TotalBytes
		}
	}
	return copied, total
}

func (p *progress) showMoves(left int, copied, total int64) {
	if !isTerminal(os.Stderr) {
		return
	}
	// A bar that is full stops drawing, and moves outlast their last byte.
	if p.bar == nil {
		p.bar = newBar(total + 1)
	}
	p.bar.ChangeMax64(total + 1)
	p.bar.Describe(fmt.Sprintf("moves left: %d", left))
	_ = p.bar.Set64(copied) // the result does not depend on the terminal
}
