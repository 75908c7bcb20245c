package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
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
	for flag, want := range map[string]string{"--only=flood": `"flood" is none of [kill`, "--runs=0": "at least 1", "--faults=101": "from 1 to 100"} {
		if output, err := faultcheck(flag).CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%s gave %v: %s", flag, err, output)
		}
	}
}

// mutation is a deliberate bug in the broker: text, which must occur exactly once
// in file, is replaced when the broker is built.
type mutation struct{ file, text, replacement string }

// buildWith builds a broker that has the mutations, each of which must be in another file.
func buildWith(t *testing.T, mutations ...mutation) (binary string) {
	t.Helper()
	dir, mutants := t.TempDir(), map[string]string{}
	for i, m := range mutations {
		path, err := filepath.Abs(filepath.Join("..", "..", m.file))
		must(t, err)
		source, err := os.ReadFile(path)
		must(t, err)
		if n := bytes.Count(source, []byte(m.text)); n != 1 {
			t.Fatalf("%s has %q %d times; bring the mutation up to date", m.file, m.text, n)
		}
		mutants[path] = filepath.Join(dir, fmt.Sprintf("mutant%d.go", i))
		must(t, os.WriteFile(mutants[path], bytes.Replace(source, []byte(m.text), []byte(m.replacement), 1), 0o600))
	}
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "millrace")
	replacements, err := json.Marshal(map[string]any{"Replace": mutants})
	must(t, err)
	must(t, os.WriteFile(overlay, replacements, 0o600))
	if output, err := exec.Command("go", "build", "-overlay", overlay, "-o", binary, testbed.Millrace).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return binary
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
	for name, test := range map[string]func(*testing.T, string){
		"the broker passes under every kind of fault": testPasses,
		"a broker without fsync is caught":            testWithoutFsync,
		"a broker without epoch truncation is caught": testWithoutTruncation,
		"a broker with a faulty queue is caught":      testFaultyQueue,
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
	output, err := faultcheck("--etcd", etcd, "--faults", "17").CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
	if !bytes.Contains(output, []byte("runs: 1 passed, 0 failed\nfaults: 17 ")) {
		t.Error("the run fell short")
	}
}

func testWithoutFsync(t *testing.T, etcd string) {
	broken := mutation{"store/internal/disk/disk.go", "return h.Sync()", `if filepath.Ext(path) == ".log" { return nil }; return h.Sync()`}
	expectAnomalies(t, []string{"lost"}, "--etcd", etcd, "--millrace", buildWith(t, broken), "--only", "power-loss-all", "--faults", "2")
}

// testWithoutTruncation checks that a broker that never truncates is caught. With
// this seed, the first fault isolates a leader, which keeps appending records
// while a new leader is elected.
func testWithoutTruncation(t *testing.T, etcd string) {
	broken := mutation{"cluster/internal/replica/diverge.go", "case epoch != f.LastEpoch || end < f.End:", "case end < 0:"}
	expectAnomalies(t, []string{"replicas-differ"}, "--etcd", etcd, "--millrace", buildWith(t, broken), "--only", "isolate", "--faults", "3", "--seed", "0")
}

// queueMutations has a bug for each anomaly of the queue.
var queueMutations = map[string]mutation{
	// The queue passes over one record in a hundred.
	"queue-lost": {"cluster/internal/queue/readahead.go", "if it.sizeBytes == 0 {", "if it.sizeBytes == 0 || it.Offset%100 == 7 {"},
	// Some acks are confirmed but not applied.
	"after-ack": {"cluster/internal/scheduler/outcome.go", "s.logAndApply(&logEntry{kind: kindDone}, r)", "if r.offset%10 != 0 || r.attempts > 1 { s.logAndApply(&logEntry{kind: kindDone}, r) }"},
	// Leases end half a second too soon.
	"double-lease": {"cluster/internal/scheduler/scheduler.go", "r.leaseEnd > now {", "r.leaseEnd-500 > now {"},
	// A record joins its key's line in second place.
	"key-order": {"cluster/internal/scheduler/line.go", "s.lines[r.key] = r", `if last != nil && last.nextInLine != last { last = last.nextInLine } else { s.lines[r.key] = r }`},
	// Delayed records are due half a second too soon.
	"early": {"cluster/internal/scheduler/topic.go", "if r.DeliverAt > now {", "if r.DeliverAt -= 500; r.DeliverAt > now {"},
}

// testFaultyQueue puts all the queue's mutations into one broker, because each build and run is slow.
func testFaultyQueue(t *testing.T, etcd string) {
	broken := buildWith(t, slices.Collect(maps.Values(queueMutations))...)
	expectAnomalies(t, slices.Collect(maps.Keys(queueMutations)), "--etcd", etcd, "--millrace", broken, "--only", "cut-etcd", "--faults", "4")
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
