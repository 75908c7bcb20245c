package main

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/suite"
)

// repository is the path of Millrace's module, relative to this one.
const repository = "../.."

// buildServersAndRecordConditions builds the servers that the run needs, and records the command,
// hardware and versions in the report.
func (o *options) buildServersAndRecordConditions(ctx context.Context) (err error) {
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	log.Print("building")
	replicated := slices.ContainsFunc(o.workloads, func(w suite.Workload) bool { return w.NeedsEtcd })
	for _, p := range []struct {
		path                *string
		name, module, entry string
		needed              bool
	}{
		{&o.Millrace, "millrace", repository, "./cmd/millrace", true},
		{&o.Etcd, "etcd", repository, "go.etcd.io/etcd/server/v3", replicated},
		{&o.NATS, "nats-server", ".", "github.com/nats-io/nats-server/v2", o.Peers},
		{&o.Floor, "floor", ".", "./floor", o.Peers},
	} {
		if *p.path = filepath.Join(o.Dir, p.name); !p.needed {
			continue
		}
		if output, err := exec.CommandContext(ctx, "go", "-C", p.module, "build", "-o", *p.path, p.entry).CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", p.name, err, output)
		}
	}
	versions, err := o.findRedisAndDescribeVersions(ctx)
	if err != nil {
		return err
	}
	hardware, err := proc.DescribeHardware(o.Dir)
	o.Report.Conditions = []string{
		fmt.Sprintf("- Command: `%s`", o.command),
		fmt.Sprintf("- Machine: %s", hardware),
		fmt.Sprintf("- Versions: %s", versions),
		fmt.Sprintf("- Rounds: %d, of %v each, at scale %g", o.Rounds, o.Window, o.Scale),
	}
	return err
}

// findRedisAndDescribeVersions returns the versions of Go and of the other servers. It also sets
// o.Redis to the path of redis-server.
func (o *options) findRedisAndDescribeVersions(ctx context.Context) (text string, err error) {
	if !o.Peers {
		return runtime.Version(), nil
	}
	if o.Redis, err = exec.LookPath("redis-server"); err != nil {
		return "", fmt.Errorf("install Redis, or give -peers=false: %w", err)
	}
	text = runtime.Version()
	for _, program := range []string{o.Redis, o.NATS} {
		output, err := exec.CommandContext(ctx, program, "--version").Output()
		if err != nil {
			return "", fmt.Errorf("%s --version: %w", program, err)
		}
		text += fmt.Sprintf(", %s %s", filepath.Base(program), regexp.MustCompile(`\d+(\.\d+)+`).Find(output))
	}
	return text, nil
}
