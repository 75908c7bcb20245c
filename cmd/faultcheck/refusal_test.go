package main

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
)

var refuseLinks = flag.String("refuse-links", "", "run TestOneRefusedLinkCausesNoElection with this many seeds")

// TestOneRefusedLinkCausesNoElection has a firewall refuse one link between real processes in each run.
func TestOneRefusedLinkCausesNoElection(t *testing.T) {
	if *refuseLinks == "" {
		t.Skip("starts whole clusters; give -refuse-links")
	}
	must(t, lab.CheckPrerequisites())
	dir := t.TempDir()
	output, err := faultcheck("--only", "refuse-link", "--faults", "1", "--runs", *refuseLinks, "--parallel", "2", "--keep", "--dir", dir).CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
	runs, err := filepath.Glob(filepath.Join(dir, "*", "faults.log"))
	must(t, err)
	if len(runs) == 0 {
		t.Fatal("no run kept its files")
	}
	for _, run := range runs {
		var logs []byte
		for _, name := range []string{"broker1.log", "broker2.log", "broker3.log"} {
			log, err := os.ReadFile(filepath.Join(filepath.Dir(run), name))
			must(t, err)
			logs = append(logs, log...)
		}
		// "accepts them again" shows that the link was refused while the brokers ran, and that one of them noticed.
		for line, want := range map[string]int{"elected leaders": 0, "ending its registration early": 0, "accepts them again": 1} {
			if got := bytes.Count(logs, []byte(line)); got != want {
				t.Errorf("%s: %q is logged %d times, want %d", filepath.Dir(run), line, got, want)
			}
		}
	}
}
