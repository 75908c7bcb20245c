// Command faultcheck injects seeded faults into clusters under load, and checks the
// replies that clients received and the records on disk against the broker's
// guarantees. A cluster is made of real processes (docs/internals/faults.md), or is simulated
// (docs/internals/simulation.md).
//
// The process that the user starts only coordinates. For each run it executes its
// own binary again: for real processes, in new namespaces that disappear when the run ends.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// runArgument is the internal command-line argument that makes the process execute
// a single run, with the run's options as JSON on standard input.
const runArgument = "isolated-run"

// options holds the command-line flags. Each run receives a copy with its own Seed
// and Dir.
type options struct {
	Simulate bool            `help:"Run the brokers in one process, with a simulated network, disks, clock and etcd."`
	Embedded bool            `help:"Run the brokers with their embedded etcd members, instead of a separate etcd."`
	Seed     uint64          `default:"1" help:"Seed of the first run; each further run takes the next."`
	Runs     int             `default:"1" help:"Number of seeds to run."`
	Repeat   int             `default:"1" help:"How often to run each seed."`
	Parallel int             `default:"1" help:"Runs at a time."`
	Faults   int             `help:"Faults in each run, at most 100. Default: 12, or 100 in a simulation."`
	Only     []schedule.Kind `placeholder:"KIND" help:"Inject only these kinds of fault."`
	Interval time.Duration   `help:"A client's mean rest between calls, from 5ms to 1s. Default: 100ms, or 600ms in a simulation."`
	Patience time.Duration   `default:"45s" help:"How long each stage of recovery may take."`
	Millrace string          `type:"existingfile" help:"Broker to test. Default: built from the module in the working folder."`
	Etcd     string          `type:"existingfile" help:"etcd server. Default: built likewise."`
	Dir      string          `type:"existingdir" help:"Where a failing run's files are kept. Default: the temporary folder."`
	Keep     bool            `help:"Keep the files of passing runs too."`
}

// Validate is called by kong once the flags are set. It also sets the defaults that depend on
// --simulate. The limits on --faults and --interval ensure that a run's records fit on the brokers'
// small disks.
func (o *options) Validate() error {
	kinds, faults, interval := schedule.Kinds, 12, 100*time.Millisecond
	if o.Simulate {
		kinds, faults, interval = schedule.SimulatedKinds, 100, 600*time.Millisecond
	}
	o.Faults, o.Interval = cmp.Or(o.Faults, faults), cmp.Or(o.Interval, interval)
	for _, kind := range o.Only {
		if !slices.Contains(kinds, kind) {
			return fmt.Errorf("--only: %q is none of %v", kind, kinds)
		}
	}
	switch {
	case o.Runs < 1 || o.Repeat < 1 || o.Parallel < 1:
		return errors.New("--runs, --repeat and --parallel must be at least 1")
	case o.Faults < 1 || o.Faults > 100:
		return errors.New("--faults must be from 1 to 100")
	case o.Interval < 5*time.Millisecond || o.Interval > time.Second:
		return errors.New("--interval must be from 5ms to 1s")
	case o.Patience <= 0:
		return errors.New("--patience must be positive")
	case o.Embedded && (o.Simulate || o.Etcd != ""):
		return errors.New("--embedded uses the etcd inside real brokers, so it takes neither --simulate nor --etcd")
	case o.Simulate && o.Millrace+o.Etcd != "":
		return errors.New("--simulate runs the brokers that are built into faultcheck, so it takes neither --millrace nor --etcd")
	}
	return nil
}

// brokers returns the size of the run's cluster. Half of the simulated clusters have 3 brokers, and
// the others 4 or 5.
func (o *options) brokers() int {
	if !o.Simulate {
		return lab.Members
	}
	return [...]int{3, 4, 3, 5}[o.Seed%4]
}

// bulkPause returns the mean time between two of the workload's bulk loads. One costs as much CPU
// time as 40 simulated faults, so only one simulated run in five has any.
func (o *options) bulkPause() time.Duration {
	switch {
	case !o.Simulate:
		return 20 * time.Second
	case o.Seed%5 == 0:
		return 3 * time.Minute
	}
	return 24 * time.Hour
}

func (o *options) faultSchedule() []schedule.Round {
	s := schedule.Options{Seed: o.Seed, Faults: o.Faults, Brokers: o.brokers(), Kinds: o.Only, Dense: o.Simulate}
	if len(o.Only) == 0 && o.Simulate {
		s.Kinds = schedule.SomeSimulatedKinds(o.Seed)
	} else if len(o.Only) == 0 {
		s.Kinds = schedule.Kinds
	}
	return s.Rounds()
}

func main() { exit(runAsParentOrChild()) }

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "faultcheck:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runAsParentOrChild() error {
	if slices.Equal(os.Args[1:], []string{runArgument}) {
		return runAsChild(os.Stdin, os.Stdout)
	}
	var o options
	kong.Parse(&o, kong.Name("faultcheck"), kong.Description("Break Millrace clusters under load, and check that they keep their promises. Without --simulate, this needs Linux and root."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return runSeries(ctx, o)
}
