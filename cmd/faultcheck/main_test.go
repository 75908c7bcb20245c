package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// asCommand is the environment variable that makes the test binary run main
// instead of the tests.
const asCommand = "FAULTCHECK_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

func faultcheck(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	for flag, want := range map[string]string{"--only=flood": `"flood" is none of [kill`, "--runs=0": "at least 1", "--faults=101": "from 1 to 100", "--only=clock-jump": "is none of"} {
		if output, err := faultcheck(flag).CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%s gave %v: %s", flag, err, output)
		}
	}
}

func TestEmbeddedNeedsRealProcesses(t *testing.T) {
	if output, err := faultcheck("--embedded", "--simulate").CombinedOutput(); err == nil || !strings.Contains(string(output), "takes neither --simulate nor --etcd") {
		t.Errorf("got %v: %s", err, output)
	}
}

func TestRuns(t *testing.T) {
	manual.SkipIfShort(t, "injects faults into whole clusters for minutes")
	if err := lab.CheckPrerequisites(); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	etcd := filepath.Join(t.TempDir(), "etcd")
	must(t, testbed.Build(t.Context(), testbed.Etcd, etcd))
	// One broker has all the mutations, because each build is slow. Each shows only under its own faults, or
	// as its own anomaly.
	broken := buildWith(t, testbed.Millrace, append(slices.Collect(maps.Values(queueMutations)), withoutFsync, withoutTruncation)...)
	caught := func(kinds []string, args ...string) func(*testing.T, string) {
		return func(t *testing.T, etcd string) {
			expectAnomalies(t, kinds, append(args, "--etcd", etcd, "--millrace", broken)...)
		}
	}
	for name, test := range map[string]func(*testing.T, string){
		"the broker passes under every kind of fault": testPasses,
		"a broker without fsync is caught":            caught([]string{"lost"}, "--only", "power-loss-all", "--faults", "2"),
		// With this seed, the first fault isolates a leader, which keeps appending records while a new leader is elected.
		"a broker without epoch truncation is caught": caught([]string{"replicas-differ"}, "--only", "isolate", "--faults", "3", "--seed", "0"),
		"a broker with a faulty queue is caught":      caught(slices.Collect(maps.Keys(queueMutations)), "--only", "cut-etcd", "--faults", "4"),
		"an interrupt leaves nothing behind":          testInterrupt,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, etcd)
		})
	}
}

// testPasses checks that the unmodified broker passes a run with every kind of
// fault. If the run fails, its files stay in the system's temporary folder.
func testPasses(t *testing.T, etcd string) {
	output, err := faultcheck("--etcd", etcd, "--faults", strconv.Itoa(len(schedule.Kinds))).CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
	if !bytes.Contains(output, fmt.Appendf(nil, "runs: 1 passed, 0 failed\nfaults: %d ", len(schedule.Kinds))) {
		t.Error("the run fell short")
	}
}

func expectAnomalies(t *testing.T, kinds []string, args ...string) {
	t.Helper()
	output, err := faultcheck(append(args, "--patience", "15s", "--dir", t.TempDir())...).CombinedOutput()
	t.Logf("%s", output)
	kept := regexp.MustCompile(`its files are in (.*)`).FindSubmatch(output)
	for _, kind := range kinds {
		if err == nil || kept == nil || !bytes.Contains(output, fmt.Appendf(nil, "\n  %s (", kind)) {
			t.Fatalf("want a failure with the anomaly %q", kind)
		}
	}
	for _, name := range []string{"history.json", "schedule.json", "faults.log", "broker1.log", "etcd1.log", "broker1/identity.json"} {
		_, err := os.Stat(filepath.Join(string(kept[1]), name))
		must(t, err)
	}
}

func testInterrupt(t *testing.T, etcd string) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	dir := t.TempDir()
	cmd := faultcheck("--etcd", etcd, "--dir", dir)
	must(t, cmd.Start())
	started := testbed.PollUntilOK(ctx, func() error {
		if journals, _ := filepath.Glob(filepath.Join(dir, "*", "faults.log")); len(journals) == 0 {
			return os.ErrNotExist
		}
		return nil
	})
	during := usersOf(dir)
	must(t, cmd.Process.Signal(syscall.SIGINT))
	if err := cmd.Wait(); err == nil || started != nil || len(during) == 0 {
		t.Fatalf("exit: %v; start: %v; in use meanwhile: %v", err, started, during)
	}
	must(t, testbed.PollUntilOK(ctx, func() error {
		files, _ := filepath.Glob(filepath.Join(dir, "*"))
		if left := slices.Concat(files, usersOf(dir)); len(left) > 0 {
			return fmt.Errorf("left behind: %v", left)
		}
		return nil
	}))
}

// usersOf returns the /proc files of the processes and mounts that refer to dir.
func usersOf(dir string) (paths []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range append(processes, "/proc/self/mounts") {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(dir+"/")) {
			paths = append(paths, path)
		}
	}
	return paths
}
