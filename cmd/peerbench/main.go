// Peerbench compares Millrace with Redis Streams, NATS JetStream and a minimal HTTP handler, on
// Linux. docs/performance.md describes the method.
//
// It is a separate module, so that Millrace does not depend on the other systems' code. Run it
// from its folder:
//
//	go -C cmd/peerbench run .
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/suite"
)

type options struct {
	suite.Suite
	workloads   []suite.Workload
	chart, page string
	command     string
}

func main() {
	log.SetFlags(log.Ltime)
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "peerbench:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = o.runWorkloadsAndReport(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "peerbench:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (*options, error) {
	o := &options{command: "go -C cmd/peerbench run ."}
	var names []string
	for _, w := range suite.Workloads {
		names = append(names, w.Name)
	}
	flags := flag.NewFlagSet("peerbench", flag.ExitOnError)
	chosen := flags.String("run", strings.Join(names, ","), "workloads to run, separated by commas; * in a name stands for any text")
	flags.StringVar(&o.Baseline, "baseline", "", "an older Millrace `binary` to run in the same rounds")
	flags.IntVar(&o.Rounds, "rounds", 3, "rounds to take the median of")
	flags.DurationVar(&o.Window, "window", 1500*time.Millisecond, "how long a round is measured for")
	flags.Float64Var(&o.Scale, "scale", 1, "multiplies the amounts of data, partitions and waiting fetches")
	flags.BoolVar(&o.Peers, "peers", true, "run the other sides too")
	flags.StringVar(&o.Dir, "dir", "/var/tmp", "`folder` on the disk to measure")
	flags.StringVar(&o.LogFile, "log", "/var/log/dpkg.log", "text `file` whose lines the compression workload stores")
	flags.StringVar(&o.ProfileDir, "profile", "", "`folder` for Millrace's CPU profiles, one for each round of a comparison")
	flags.StringVar(&o.chart, "chart", "", "SVG `file` to write")
	flags.StringVar(&o.page, "page", "", "Markdown `file` to put the report in, with the charts beside it")
	_ = flags.Parse(args) // flag.ExitOnError exits instead of returning an error
	flags.Visit(func(f *flag.Flag) {
		if f.Name != "baseline" { // the published page shows this command, but no baseline results
			o.command += fmt.Sprintf(" -%s=%s", f.Name, f.Value)
		}
	})
	var wanted []string
	for pattern := range strings.SplitSeq(*chosen, ",") {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			matched, _ := path.Match(pattern, name) // a malformed pattern matches nothing
			return !matched
		})
		if len(matches) == 0 {
			return nil, fmt.Errorf("-run: %q is not one of %s", pattern, strings.Join(names, ", "))
		}
		wanted = append(wanted, matches...)
	}
	o.workloads = slices.DeleteFunc(slices.Clone(suite.Workloads), func(w suite.Workload) bool { return !slices.Contains(wanted, w.Name) })
	if o.Baseline != "" {
		var err error
		if o.Baseline, err = exec.LookPath(o.Baseline); err != nil {
			return nil, fmt.Errorf("-baseline: %w", err)
		}
	}
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected %q; -run picks workloads", flags.Arg(0))
	case o.Rounds < 1 || o.Rounds > 100:
		return nil, errors.New("-rounds is from 1 to 100")
	case o.Window < 10*time.Millisecond || o.Window > time.Minute:
		return nil, errors.New("-window is from 10ms to 1m")
	case !(o.Scale >= 0.001 && o.Scale <= 10):
		return nil, errors.New("-scale is from 0.001 to 10")
	}
	return o, nil
}

// runWorkloadsAndReport runs the workloads and prints the report. If a workload fails, it still
// runs the others and prints their results.
func (o *options) runWorkloadsAndReport(ctx context.Context, out io.Writer) (err error) {
	if err := o.checkOutputPaths(); err != nil {
		return err
	}
	if o.Dir, err = os.MkdirTemp(o.Dir, "peerbench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(o.Dir)) }()
	if err := o.buildServersAndRecordConditions(ctx); err != nil {
		return err
	}
	if err := o.ProbeBaseline(ctx); err != nil {
		return fmt.Errorf("-baseline: %w", err)
	}
	failures := o.Run(ctx, o.workloads)
	_, err = io.WriteString(out, o.Report.Markdown()+o.Report.BaselineMarkdown())
	if err := errors.Join(failures, err); err != nil {
		return err
	}
	return o.writeChartAndPage()
}

// checkOutputPaths checks the output paths, so that a wrong one is found before the run starts.
func (o *options) checkOutputPaths() (err error) {
	if o.page != "" {
		_, err = report.ReadMarkdownPage(o.page)
	}
	if o.chart != "" {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(o.chart), 0o755))
	}
	if o.ProfileDir != "" {
		err = errors.Join(err, os.MkdirAll(o.ProfileDir, 0o755))
	}
	return err
}

func (o *options) writeChartAndPage() error {
	if o.chart != "" {
		if err := os.WriteFile(o.chart, []byte(o.Report.ChartSVG()), 0o644); err != nil {
			return err
		}
	}
	if o.page == "" {
		return nil
	}
	page, err := report.ReadMarkdownPage(o.page)
	if err != nil {
		return err
	}
	return page.WriteReportAndCharts(o.Report)
}
