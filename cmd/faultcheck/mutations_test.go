package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// mutation is a deliberate bug in the broker: text, which must occur exactly once
// in file, is replaced when the broker is built.
type mutation struct{ file, text, replacement string }

// apply returns the absolute path of the mutation's file, and its changed contents.
func (m mutation) apply(t *testing.T) (path string, mutant []byte) {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "..", m.file))
	must(t, err)
	source, err := os.ReadFile(path)
	must(t, err)
	if n := bytes.Count(source, []byte(m.text)); n != 1 {
		t.Fatalf("%s has %q %d times; bring the mutation up to date", m.file, m.text, n)
	}
	return path, bytes.Replace(source, []byte(m.text), []byte(m.replacement), 1)
}

// buildWith builds a program that has the mutations, each of which must be in another file. The source
// files are not changed.
func buildWith(t *testing.T, program string, mutations ...mutation) (binary string) {
	t.Helper()
	dir, mutants := t.TempDir(), map[string]string{}
	for i, m := range mutations {
		path, mutant := m.apply(t)
		mutants[path] = filepath.Join(dir, fmt.Sprintf("mutant%d.go", i))
		must(t, os.WriteFile(mutants[path], mutant, 0o600))
	}
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mutant")
	replacements, err := json.Marshal(map[string]any{"Replace": mutants})
	must(t, err)
	must(t, os.WriteFile(overlay, replacements, 0o600))
	if output, err := exec.Command("go", "build", "-overlay", overlay, "-ldflags=-s", "-o", binary, program).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return binary
}

var (
	withoutFsync      = mutation{"store/internal/disk/disk.go", "return h.Sync()", `if filepath.Ext(path) == ".log" { return nil }; return h.Sync()`}
	withoutTruncation = mutation{"cluster/internal/replica/diverge.go", "case epoch != f.LastEpoch || end < f.End:", "case end < 0:"}
)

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

// brokenRule is a rule on which a promise depends, with a mutation that breaks it.
type brokenRule struct {
	name string
	mutation
	// caughtAs is a regular expression for the kinds of anomaly that show the breach.
	caughtAs string
	// only is the value of --only, which names the kinds of fault that can expose the breach.
	only string
}

const dataLoss = "lost|conflict|replicas-differ|end-went-back"

var brokenRules = []brokenRule{
	{"only what is fsynced is acknowledged", withoutFsync, dataLoss, "power-loss-all"},
	{"a failed fsync stops a log's writes", mutation{"store/internal/disk/disk.go", "return h.Sync()", "_ = h.Sync(); return nil"}, dataLoss + "|damaged", "disk-errors,power-loss-all"},
	{"the journal is fsynced", mutation{"store/internal/disk/disk.go", "return h.Sync()", `if filepath.Ext(path) == ".journal" { return nil }; return h.Sync()`}, dataLoss + "|damaged", "power-loss-all"},
	{"the journal is dropped only after its segments are fsynced", mutation{
		"store/journal_writeback.go", "forEachConcurrently(holders, (*Log).writeBack)", "forEachConcurrently(holders[:0], (*Log).writeBack)",
	}, dataLoss + "|damaged", "power-loss-all"},
	{"reads verify checksums", mutation{"store/internal/frame/frame.go", "le.Uint32(f[bodyChecksumAt:]) != Checksum(f[HeaderBytes:]) || ", ""}, "phantom|conflict", "flip-bit"},
	{"a partition's record changes by compare-and-swap", mutation{
		"cluster/internal/metastore/partitions.go", "conditions(Unchanged(key, change.Next.Revision))", "conditions()",
	}, dataLoss + "|no-progress", "etcd-timeouts,etcd-lag,cut-etcd,cut-peers,terminate"},
	{"a commit waits for every in-sync replica", mutation{"cluster/internal/isr/leader.go", "least = min(least, f.end)", "continue"}, dataLoss, "isolate,power-loss"},
	{"leaders come from the in-sync set", mutation{
		"cluster/internal/isr/review.go", "l.state.InSync(id) && cluster.Live[id].Available() && !l.followers[id].faulty", "l.followers[id] != nil && cluster.Live[id].Available()",
	}, dataLoss, "cut-peers,cut-pair,terminate,slow-disk"},
	{"followers truncate by epoch", withoutTruncation, dataLoss, "isolate"},
	{"a follower joins only when it has every committed record", mutation{
		"cluster/internal/isr/join.go", " || l.followers[id].end < l.CommitBound() || !l.followerKeepsUp(id, cluster)", "",
	}, dataLoss, "cut-peers,isolate,slow-network,terminate,kill"},
	{"a replica that lost its data is not elected", mutation{
		"cluster/internal/replica/startup_check.go", "return folderReplaced || missing[key]", "return false",
	}, dataLoss, "wipe,power-loss-all,isolate,terminate"},
	{"the end offset never goes back", mutation{"cluster/internal/isr/leader.go", "l.watermark < l.epochStart || (", "("}, "end-went-back", "slow-network,terminate,kill"},
	{"a leader confirms its registration before it shows its end", mutation{
		"cluster/internal/replica/registration_check.go", "for len(successors) > 0 {", "for false {",
	}, "end-went-back", "refuse-isolate"},
	{"a write that may be in a log is never called rejected", mutation{
		"cluster/internal/topicio/produce.go", "outcome.Uncertain = outcome.Uncertain || results[i].Uncertain", "",
	}, "rejected-read", "cut-peers,terminate"},
	{"idempotency keys are rebuilt from the log", mutation{"store/keys_load.go", "if before.unloadedBelow == 0 {", "if true { l.mu.Lock(); t.unloadedBelow = 0; l.mu.Unlock()"}, "duplicate", "kill,lost-replies"},
	{"a group's commit compares the claim", mutation{
		"cluster/internal/group/commit.go", " || now.Number != e.claim.Number || now.Resets != e.claim.Resets", "",
	}, "ack-after-reset", "kill"},
	{"a queue commits before it replies", mutation{
		"cluster/internal/queue/loop.go", "started := time.Now()\n", "started := time.Now(); l.answerWaitingCalls(nil)\n",
	}, "after-ack|double-lease", "isolate,power-loss"},
	{"a lease outlasts a change of owner", mutation{
		"cluster/internal/queue/loop.go", "s.Resume(o.log.leader.Epoch(), o.Now().UnixMilli())", "s.Resume(o.log.leader.Epoch(), 0); s.Advance(o.Now().UnixMilli() + 20_000)",
	}, "double-lease", "kill"},
	{"a queue skips no record", queueMutations["queue-lost"], "queue-lost", "kill"},
	{"a leader confirms that it still leads before it reads a key", mutation{
		"cluster/internal/replica/confirm.go", "round := r.beginRound(l)", "round := uint64(0)",
	}, "not-linearizable", "isolate,etcd-expiry"},
	{"marks go back when a log is cut", mutation{"store/flush.go", "l.keys, l.marks.table = l.newKeyTables(), nil", "l.keys = l.newKeyTables()"}, "lost|pipe-lost", "cut-peers,disk-errors,terminate"},
	{"marks outlive their records", mutation{"store/marks_files.go", "return l.writeBaseSnapshot(table)\n}\n\n// initMarks", "_, err = l.writeBaseSnapshot(&sources.Table{Offset: table.Offset}); return baseSnapshot{}, err\n}\n\n// initMarks"}, "duplicate", "kill"},
	{"a duplicate is answered only once its first copy is committed", mutation{"store/append.go", "a.DependsOn = marks.Offset", "a.DependsOn = 0"}, "lost|pipe-lost", "cut-peers,isolate,slow-network,etcd-expiry"},
}

func TestEveryMutationStillApplies(t *testing.T) {
	for _, rule := range brokenRules {
		rule.apply(t)
	}
}
