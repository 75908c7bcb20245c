// Command faultcheck injects seeded faults into real clusters under load, and
// checks the replies that clients received and the records on disk against the
// broker's guarantees. See docs/faults.md.
//
// The process that the user starts only coordinates. For each run it executes its
// own binary again, in new namespaces that disappear when the run ends.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// runArgument is the internal command-line argument that makes the process execute
// a single run, with the run's options as JSON on standard input.
const runArgument = "isolated-run"

// options holds the command-line flags. Each run receives a copy with its own Seed
// and Dir.
type options struct {
	Seed     uint64          `default:"1" help:"Seed of the first run; each further run takes the next."`
	Runs     int             `default:"1" help:"Number of runs."`
	Parallel int             `default:"1" help:"Runs at a time."`
	Faults   int             `default:"12" help:"Faults in each run, at most 100."`
	Only     []schedule.Kind `placeholder:"KIND" help:"Inject only these kinds of fault."`
	Interval time.Duration   `default:"100ms" help:"A client's mean rest between calls, at least 5ms."`
	Patience time.Duration   `default:"45s" help:"How long each stage of recovery may take."`
	Millrace string          `type:"existingfile" help:"Broker to test. Default: built from the module in the working folder."`
	Etcd     string          `type:"existingfile" help:"etcd server. Default: built likewise."`
	Dir      string          `type:"existingdir" help:"Where a failing run's files are kept. Default: the temporary folder."`
}

// Validate is called by kong once the flags are set. The limits on --faults and
// --interval ensure that a run's records fit on the brokers' small disks.
func (o *options) Validate() error {
	for _, kind := range o.Only {
		if !slices.Contains(schedule.Kinds, kind) {
			return fmt.Errorf("--only: %q is none of %v", kind, schedule.Kinds)
		}
	}
	switch {
	case o.Runs < 1 || o.Parallel < 1:
		return errors.New("--runs and --parallel must be at least 1")
	case o.Faults < 1 || o.Faults > 100:
		return errors.New("--faults must be from 1 to 100")
	case o.Interval < 5*time.Millisecond:
		return errors.New("--interval must be at least 5ms")
	case o.Patience <= 0:
		return errors.New("--patience must be positive")
	}
	return nil
}

func (o *options) faultSchedule() []schedule.Round {
	if len(o.Only) == 0 {
		return schedule.GenerateRounds(o.Seed, o.Faults, schedule.Kinds)
	}
	return schedule.GenerateRounds(o.Seed, o.Faults, o.Only)
}

func main() {
	if err := runAsParentOrChild(); err != nil {
		fmt.Fprintln(os.Stderr, "faultcheck:", err)
		os.Exit(1)
	}
}

func runAsParentOrChild() error {
	if slices.Equal(os.Args[1:], []string{runArgument}) {
		return runAsChild(os.Stdin, os.Stdout)
	}
	var o options
	kong.Parse(&o, kong.Name("faultcheck"), kong.Description("Break real Millrace clusters under load, and check that they keep their promises. Needs Linux and root."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return runSeries(ctx, o)
}
