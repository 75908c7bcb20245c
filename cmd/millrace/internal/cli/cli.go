// Package cli implements the millrace command line. Each command is a struct: its
// field tags declare the flags, and its Run method executes the command.
//
// Results go to standard output, and everything else to standard error. Text from
// users and brokers is escaped wherever a terminal could interpret it as control
// sequences.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// These are the exit statuses of the millrace command.
const (
	exitFailure = 1
	exitUsage   = 2
)

const dryRunNote = "dry run: nothing was changed"

type rootCmd struct {
	Serve    serveCmd    `cmd:"" help:"Run a broker."`
	Dev      devCmd      `cmd:"" help:"Run a whole cluster in one process."`
	Topic    topicCmd    `cmd:"" help:"Manage topics."`
	Produce  produceCmd  `cmd:"" help:"Send files or standard input to a topic."`
	Consume  consumeCmd  `cmd:"" help:"Print a topic's records."`
	Key      keyCmd      `cmd:"" help:"Read and write single keys of a compacted topic."`
	Group    groupCmd    `cmd:"" help:"Manage consumer groups."`
	Queue    queueCmd    `cmd:"" help:"Manage work queues."`
	Work     workCmd     `cmd:"" help:"Run a command for each record of a work queue."`
	Bench    benchCmd    `cmd:"" help:"Measure a cluster under load, on a topic of its own."`
	Cluster  clusterCmd  `cmd:"" help:"Start and check a cluster, and add and remove brokers."`
	Ready    readyCmd    `cmd:"" help:"Exit with 0 if a broker is serving."`
	Log      logCmd      `cmd:"" help:"Read segment files, with no broker running."`
	Metadata metadataCmd `cmd:"" help:"Back up or move topics, placement and group offsets."`
	Token    tokenCmd    `cmd:"" help:"Manage a file of tokens."`
	Version  versionCmd  `cmd:"" help:"Print the version."`
}

// Main runs the command that args name, and returns the exit status.
func Main(args []string) int {
	unsetInheritedRecordVariables()
	command, err := newParser(&rootCmd{}).Parse(rewriteHelpAndVersionArgs(args))
	if err != nil {
		printToStderr("%v (see --help)", err)
		return exitUsage
	}
	var second forcedExitHook
	command.BindTo(cancelOnSignalExitOnSecond(&second), (*context.Context)(nil))
	if err := command.Run(&second); err != nil {
		printToStderr("%v", err)
		if apierr.Is(err, apierr.Unauthorized) {
			printToStderr("commands take a token's secret from MILLRACE_TOKEN or --token")
		}
		return exitFailure
	}
	return 0
}

// rewriteHelpAndVersionArgs rewrites the common alternative spellings of two commands. No
// arguments, or "help COMMAND", becomes --help, and --version becomes "version".
func rewriteHelpAndVersionArgs(args []string) []string {
	switch {
	case len(args) == 0:
		return []string{"--help"}
	case args[0] == "help":
		return slices.Concat(args[1:], []string{"--help"})
	case args[0] == "--version":
		return slices.Concat([]string{"version"}, args[1:])
	}
	return args
}

func newParser(c *rootCmd) *kong.Kong {
	return kong.Must(c,
		kong.Name("millrace"),
		kong.Description("A partitioned, replicated log that speaks JSON over HTTP."),
		kong.DefaultEnvars("MILLRACE"),
		kong.WithHyphenPrefixedParameters(true),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	)
}

// forcedExitHook lets a command clean up before a second signal ends the process.
type forcedExitHook struct{ cleanup atomic.Pointer[func()] }

func (s *forcedExitHook) setCleanup(cleanup func()) { s.cleanup.Store(&cleanup) }

// cancelOnSignalExitOnSecond returns a context that is cancelled by the first SIGINT or
// SIGTERM. A second signal exits the process, as soon as any cleanup has returned.
func cancelOnSignalExitOnSecond(beforeExit *forcedExitHook) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		cancel(fmt.Errorf("stopped by signal: %v", <-signals))
		<-signals
		if cleanup := beforeExit.cleanup.Load(); cleanup != nil {
			(*cleanup)()
		}
		os.Exit(exitFailure)
	}()
	return ctx
}

// printToStderr prints a message to standard error, with the prefix "millrace:" and with
// control characters escaped.
func printToStderr(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "millrace:", escapeControlCharacters(fmt.Sprintf(format, args...)))
}

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Printf("millrace %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

// version returns the module version that the Go toolchain recorded in the binary,
// or "(devel)" if there is none.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
