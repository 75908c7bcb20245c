package main_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// heldJob is a shell script that runs until the file "finish" appears in the folder $0, or the
// folder is removed.
const heldJob = `echo "start $MILLRACE_OFFSET attempt $MILLRACE_ATTEMPT"
while [ -d "$0" ] && [ ! -e "$0/finish" ]; do sleep 0.05; done`

// workTest is a "millrace work" process on the queue "q" of the topic "jobs", which has three
// records. The process leads a process group, as a terminal's foreground job does.
type workTest struct {
	*testing.T
	cluster *testbed.Cluster
	api     *client.Client
	dir     string
	worker  *exec.Cmd
}

func startWorkTest(t *testing.T, brokers int, script string, flags ...string) *workTest {
	t.Parallel()
	w := &workTest{T: t, cluster: startBrokers(t, brokers), dir: t.TempDir()}
	w.api = connect(t, w.cluster.URLs()...)
	_, err := w.api.CreateTopic(t.Context(), "jobs", openapi.TopicSettings{Partitions: new(1)})
	must(t, err)
	_, err = w.api.ProduceValues(t.Context(), "jobs", []byte("0 1 2"), client.ValuesOptions{})
	must(t, err)
	output, err := os.Create(filepath.Join(w.dir, "output"))
	must(t, err)
	args := append([]string{"work", "jobs", "q", "--create", "--concurrency=2", "--url", strings.Join(w.cluster.URLs(), ",")}, flags...)
	w.worker = exec.CommandContext(within(t, testTimeout), millraceBinary(t), append(args, "--", "sh", "-c", script, w.dir)...)
	w.worker.Stdout, w.worker.Stderr, w.worker.SysProcAttr = output, output, &syscall.SysProcAttr{Setpgid: true}
	must(t, w.worker.Start())
	must(t, output.Close())
	t.Cleanup(func() { _ = w.worker.Wait() })
	w.awaitOutput("start 0 attempt 1")
	w.awaitOutput("start 1 attempt 1")
	return w
}

func (w *workTest) output() string {
	text, err := os.ReadFile(filepath.Join(w.dir, "output"))
	must(w, err)
	return string(text)
}

func (w *workTest) awaitOutput(want string) {
	w.Helper()
	must(w, testbed.PollUntilOK(within(w, testTimeout), func() error {
		if got := w.output(); !strings.Contains(got, want) {
			return fmt.Errorf("no %q in:\n%s", want, got)
		}
		return nil
	}))
}

// awaitCounts waits until the queue has these counts and no leases.
func (w *workTest) awaitCounts(backlog, done int64) {
	w.Helper()
	must(w, testbed.PollUntilOK(within(w, testTimeout), func() error {
		q, err := w.api.Queue(w.Context(), "jobs", "q")
		if err != nil || q.Done == nil {
			return fmt.Errorf("got %+v, %w", q, err)
		}
		if *q.Backlog != backlog || *q.Leased != 0 || *q.Done != done {
			return fmt.Errorf("got backlog %d, leased %d and done %d after:\n%s", *q.Backlog, *q.Leased, *q.Done, w.output())
		}
		return nil
	}))
}

// awaitLeasesOutlived waits until both running jobs have had their leases extended after the
// time at which they end now.
func (w *workTest) awaitLeasesOutlived(leaseMS int64) {
	w.Helper()
	var target int64
	must(w, testbed.PollUntilOK(within(w, testTimeout), func() error {
		page, err := w.api.QueueRecords(w.Context(), "jobs", "q", client.QueueRecordsQuery{State: "leased"})
		if err != nil || len(page.Records) != 2 {
			return fmt.Errorf("got %+v, %w", page, err)
		}
		a, b := page.Records[0].LeaseExpires, page.Records[1].LeaseExpires
		if target == 0 {
			target = max(a, b) + leaseMS
		}
		if min(a, b) <= target {
			return fmt.Errorf("the leases end at %d and %d, not after %d", a, b, target)
		}
		return nil
	}))
}

func (w *workTest) finishJobs() { must(w, os.WriteFile(filepath.Join(w.dir, "finish"), nil, 0o600)) }

// signalGroup signals the worker's whole process group, as a terminal does.
func (w *workTest) signalGroup(s syscall.Signal) { must(w, syscall.Kill(-w.worker.Process.Pid, s)) }

func (w *workTest) expectExit(status, starts int) {
	w.Helper()
	err := w.worker.Wait()
	if output := w.output(); w.worker.ProcessState.ExitCode() != status || strings.Count(output, "start ") != starts {
		w.Fatalf("want status %d after %d jobs, got %v after:\n%s", status, starts, err, output)
	}
}

func TestWorkFinishesItsRunningCommandsAfterASignal(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			w := startWorkTest(t, 1, heldJob)
			w.signalGroup(signal)
			w.awaitOutput("taking no more records")
			w.finishJobs()
			w.expectExit(0, 2)
			w.awaitCounts(1, 2)
		})
	}
}

func TestWorkKillsItsCommandsAfterASecondSignal(t *testing.T) {
	manual.SkipIfShort(t, "takes several seconds")
	w := startWorkTest(t, 1, `trap "" TERM; `+heldJob, "--lease=1h")
	w.signalGroup(syscall.SIGINT)
	w.awaitOutput("taking no more records")
	w.signalGroup(syscall.SIGINT)
	w.expectExit(1, 2)
	w.awaitCounts(3, 0)
}

func TestWorkStopsACommandWhoseLeaseIsLost(t *testing.T) {
	w := startWorkTest(t, 1, `trap 'echo "stopped $MILLRACE_OFFSET"; exit' TERM; `+heldJob, "--lease=3s")
	_, err := w.api.ResetQueue(t.Context(), "jobs", "q", openapi.ResetRequest{To: openapi.Latest})
	must(t, err)
	w.awaitOutput("stopped 0")
	w.awaitOutput("stopped 1")
	w.signalGroup(syscall.SIGTERM)
	w.expectExit(0, 2)
}

func TestWorkAcknowledgesACommandThatLeavesAChildRunning(t *testing.T) {
	manual.SkipIfShort(t, "takes several seconds")
	w := startWorkTest(t, 1, "("+heldJob+") &")
	w.awaitCounts(0, 3)
}

func TestWorkKeepsItsLeasesWhenTheOwnerIsKilled(t *testing.T) {
	for name, brokers := range map[string]int{"restart": 1, "failover": 3} {
		t.Run(name, func(t *testing.T) {
			manual.SkipIfShort(t, "waits for a lease's length")
			w := startWorkTest(t, brokers, heldJob, "--lease=4s")
			q, err := w.api.Queue(t.Context(), "jobs", "q")
			must(t, err)
			owner := w.cluster.Broker(*q.Owner)
			if owner.Kill(); brokers == 1 {
				must(t, owner.Start())
			}
			w.awaitLeasesOutlived(4000)
			w.finishJobs()
			w.awaitCounts(0, 3)
			w.signalGroup(syscall.SIGTERM)
			w.expectExit(0, 3)
		})
	}
}
