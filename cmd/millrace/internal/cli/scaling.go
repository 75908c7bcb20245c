package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/openapi"
)

// moveFlags are the flags of the commands that start replica moves.
type moveFlags struct {
	DryRun bool `help:"Show the moves, and change nothing."`
	NoWait bool `help:"Return once the moves have begun."`
	remote
}

// shouldWait reports whether the command should wait for its moves to finish. For
// a dry run, it also tells the user that nothing was changed.
func (f *moveFlags) shouldWait() bool {
	if f.DryRun {
		report(dryRunNote)
	}
	return !f.DryRun && !f.NoWait
}

type rebalanceCmd struct{ moveFlags }

func (c *rebalanceCmd) Run(ctx context.Context) error {
	plan, err := c.client.Rebalance(ctx, openapi.MoveRequest{DryRun: c.DryRun})
	if err != nil {
		return err
	}
	err = c.show(plan, func(t *table) {
		t.moves(plan.Moves)
		if len(plan.Leaders) > 0 {
			t.row()
			t.row("TOPIC", "PARTITION", "LEADER", "NEW LEADER")
		}
		for _, l := range plan.Leaders {
			t.row(l.Topic, partitionCell(l.Partition, l.Queue), l.From, l.To)
		}
	})
	if err != nil || !c.shouldWait() {
		return err
	}
	if err := c.awaitMoves(ctx, everyMove); err != nil {
		return err
	}
	left, err := c.client.Rebalance(ctx, openapi.MoveRequest{DryRun: true})
	if err == nil && len(left.Moves) > 0 {
		return fmt.Errorf("the cluster is still %d moves from even; they were cancelled, or it changed meanwhile", len(left.Moves))
	}
	return err
}

type drainCmd struct {
	Broker count `arg:"" help:"Id of the broker."`
	Stop   bool  `help:"Stop draining it instead, and let it take replicas again."`
	moveFlags
}

// Validate is called by kong once the arguments are set.
func (c *drainCmd) Validate() error {
	if c.Stop && c.DryRun {
		return errors.New("--stop has no dry run")
	}
	return nil
}

func (c *drainCmd) Run(ctx context.Context) error {
	id := int(c.Broker)
	if c.Stop {
		if err := c.client.StopDraining(ctx, id); err != nil {
			return err
		}
		return c.show(map[string]int{"stopped_draining": id}, func(t *table) { t.row(fmt.Sprintf("broker %d is not draining", id)) })
	}
	moves, err := c.client.DrainBroker(ctx, id, openapi.MoveRequest{DryRun: c.DryRun})
	if err != nil {
		return err
	}
	if err := c.showMoves(moves); err != nil || !c.shouldWait() {
		return err
	}
	if err := c.awaitMoves(ctx, func(m openapi.Move) bool { return m.From != nil && *m.From == id }); err != nil {
		return err
	}
	status, err := c.client.Cluster(ctx)
	if slices.ContainsFunc(status.Brokers, func(b openapi.Broker) bool { return b.ID == id && b.Replicas > 0 }) {
		return fmt.Errorf("broker %d still holds replicas; the drain was cancelled, or they have nowhere left to go", id)
	}
	if err == nil {
		report("broker %d holds nothing; to remove it, stop it and run: millrace cluster forget %[1]d", id)
	}
	return err
}

type movesCmd struct {
	Watch  bool `xor:"action" help:"Wait until they have finished."`
	Cancel bool `xor:"action" help:"Turn them back, which also ends unfinished drains and raises of replicas."`
	remote
}

func (c *movesCmd) Run(ctx context.Context) error {
	if c.Cancel {
		if err := c.client.CancelMoves(ctx); err != nil {
			return err
		}
		return c.show(map[string]bool{"cancelled": true}, func(t *table) { t.row("cancelled the unfinished moves") })
	}
	moves, err := c.client.Moves(ctx)
	if err != nil {
		return err
	}
	if err := c.showMoves(moves); err != nil || !c.Watch {
		return err
	}
	return c.awaitMoves(ctx, everyMove)
}

type forgetCmd struct {
	Broker count `arg:"" help:"Id of the broker."`
	remote
}

func (c *forgetCmd) Run(ctx context.Context) error {
	if err := c.client.ForgetBroker(ctx, int(c.Broker)); err != nil {
		return err
	}
	return c.show(map[string]count{"forgotten": c.Broker}, func(t *table) { t.row(fmt.Sprint("forgot broker ", c.Broker)) })
}
