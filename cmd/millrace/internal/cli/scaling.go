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
	clientFlags
}

// noteDryRunAndShouldWait reports whether the command should wait for its moves to finish. For
// a dry run, it also tells the user that nothing was changed.
func (f *moveFlags) noteDryRunAndShouldWait() bool {
	if f.DryRun {
		printToStderr(dryRunNote)
	}
	return !f.DryRun && !f.NoWait
}

type rebalanceCmd struct{ moveFlags }

func (c *rebalanceCmd) Run(ctx context.Context) error {
	plan, err := c.client.Rebalance(ctx, openapi.MoveRequest{DryRun: c.DryRun})
	if err != nil {
		return err
	}
	err = c.printJSONOrTable(plan, func(t *table) {
		t.addMoves(plan.Moves)
		if len(plan.Leaders) > 0 {
			t.addRow()
			t.addRow("TOPIC", "PARTITION", "LEADER", "NEW LEADER")
		}
		for _, l := range plan.Leaders {
			t.addRow(l.Topic, partitionCell(l.Partition, l.Queue), l.From, l.To)
		}
	})
	if err != nil || !c.noteDryRunAndShouldWait() {
		return err
	}
	if err := c.awaitMoves(ctx, matchEveryMove); err != nil {
		return err
	}
	left, err := c.client.Rebalance(ctx, openapi.MoveRequest{DryRun: true})
	if err == nil && len(left.Moves) > 0 {
		return fmt.Errorf("the cluster is still %d moves from even; they were cancelled, or it changed meanwhile", len(left.Moves))
	}
	return err
}

type drainBrokerCmd struct {
	Broker positiveInt `arg:"" help:"Id of the broker."`
	Stop   bool        `help:"Stop draining it instead, and let it take replicas again."`
	moveFlags
}

// Validate rejects invalid arguments. The command-line parser, kong, calls it before Run.
func (c *drainBrokerCmd) Validate() error {
	if c.Stop && c.DryRun {
		return errors.New("--stop has no dry run")
	}
	return nil
}

func (c *drainBrokerCmd) Run(ctx context.Context) error {
	id := int(c.Broker)
	if c.Stop {
		if err := c.client.StopDraining(ctx, id); err != nil {
			return err
		}
		return c.printJSONOrTable(map[string]int{"stopped_draining": id}, func(t *table) { t.addRow(fmt.Sprintf("broker %d is not draining", id)) })
	}
	moves, err := c.client.DrainBroker(ctx, id, openapi.MoveRequest{DryRun: c.DryRun})
	if err != nil {
		return err
	}
	if err := c.showMoves(moves); err != nil || !c.noteDryRunAndShouldWait() {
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
		printToStderr("broker %d holds nothing; to remove it, stop it and run: millrace cluster forget %[1]d", id)
	}
	return err
}

type movesCmd struct {
	Watch  bool `xor:"action" help:"Wait until they have finished."`
	Cancel bool `xor:"action" help:"Turn them back, which also ends unfinished drains and raises of replicas."`
	clientFlags
}

func (c *movesCmd) Run(ctx context.Context) error {
	if c.Cancel {
		if err := c.client.CancelMoves(ctx); err != nil {
			return err
		}
		return c.printJSONOrTable(map[string]bool{"cancelled": true}, func(t *table) { t.addRow("cancelled the unfinished moves") })
	}
	moves, err := c.client.Moves(ctx)
	if err != nil {
		return err
	}
	if err := c.showMoves(moves); err != nil || !c.Watch {
		return err
	}
	return c.awaitMoves(ctx, matchEveryMove)
}

type forgetBrokerCmd struct {
	Broker positiveInt `arg:"" help:"Id of the broker."`
	clientFlags
}

func (c *forgetBrokerCmd) Run(ctx context.Context) error {
	if err := c.client.ForgetBroker(ctx, int(c.Broker)); err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]positiveInt{"forgotten": c.Broker}, func(t *table) { t.addRow(fmt.Sprint("forgot broker ", c.Broker)) })
}
