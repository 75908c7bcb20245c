package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
)

var breakRules = flag.Bool("break-rules", false, "run TestSimulationCatchesBrokenRules, which builds and simulates a broker for each broken rule")

// commonRarePaths are the rare paths that the fixed seeds reach many times each, so that missing one
// means that the faults or the count have stopped working.
var commonRarePaths = []string{"early revocation", "deposed leader's write", "truncation by epoch", "follower empties its log", "torn tail", "repair of batches", "journal replayed"}

// TestSimulation runs fixed seeds. The files of a failing run stay in the system's temporary folder.
func TestSimulation(t *testing.T) {
	t.Parallel()
	args, paths := []string{"--runs", "20", "--parallel", "2"}, commonRarePaths
	if testing.Short() {
		args, paths = []string{"--faults", "10"}, nil
	}
	output, err := faultcheck(append(args, "--simulate")...).CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
	for _, path := range paths {
		if !regexp.MustCompile(` [1-9]\d* ` + path).Match(output) {
			t.Errorf("no run reached the path %q", path)
		}
	}
}

func TestAFailedSimulationPrintsItsSeedAndKeepsItsFiles(t *testing.T) {
	t.Parallel()
	output, err := faultcheck("--simulate", "--seed", "7", "--patience", "1ms", "--dir", t.TempDir()).CombinedOutput()
	kept := regexp.MustCompile(`(?s)^seed 7: .*\n  no-progress \(.*\n  schedule:\n.*its files are in (\S+)`).FindSubmatch(output)
	if err == nil || kept == nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, name := range []string{"history.json", "schedule.json", "brokers.log", "broker1/identity.json"} {
		_, err := os.Stat(filepath.Join(string(kept[1]), name))
		must(t, err)
	}
}

// TestSimulationCatchesBrokenRules tries one seed after another on each broken broker. It then repeats
// the first seed that showed the breach, to measure how often a failing seed fails again.
func TestSimulationCatchesBrokenRules(t *testing.T) {
	if !*breakRules {
		t.Skip("takes about ten minutes; give -break-rules")
	}
	const maxRuns, repeats = 40, 4
	for _, rule := range brokenRules {
		t.Run(rule.name, func(t *testing.T) {
			t.Parallel()
			broken, caught := buildWith(t, ".", rule.mutation), regexp.MustCompile(fmt.Sprintf(`(?m)^  (%s) \(.*`, rule.caughtAs))
			simulate := func(seed int) (anomaly []byte) {
				args := []string{"--simulate", "--seed", strconv.Itoa(seed), "--faults", "25", "--interval", "200ms", "--patience", "20s", "--dir", t.TempDir(), "--only", rule.only}
				output, _ := exec.Command(broken, args...).Output() // A failure is what is wanted.
				return bytes.TrimSpace(caught.Find(output))
			}
			for seed := 2; seed <= 2*maxRuns; seed += 2 { // These seeds have three brokers.
				if anomaly := simulate(seed); anomaly != nil {
					again := 0
					for range repeats {
						if simulate(seed) != nil {
							again++
						}
					}
					t.Logf("caught by seed %d, and again in %d of %d repeats: %s", seed, again, repeats, anomaly)
					return
				}
			}
			t.Errorf("%d seeds did not catch it", maxRuns)
		})
	}
}
