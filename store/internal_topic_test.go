package store

import (
	"path/filepath"
	"testing"
)

var queueLog = PartitionID{Topic: "_queue.0123456789abcdef", TopicID: "fedcba9876543210.0123456789abcdef"}

func TestInternalTopicIsListedInspectedSetAsideAndRemoved(t *testing.T) {
	path := t.TempDir()
	d := openOnDisk(t, path)
	l, err := d.Open(queueLog, Policy{})
	must(t, err)
	_, err = l.Append(delayedBatch(""), 0, AnyOffset)
	must(t, err)
	must(t, d.Close())

	batches := 0
	findings, err := Inspect(path, func(string, int64, Batch) error { batches++; return nil })
	must(t, err)
	equal(t, "batches and findings", [2]int{batches, len(findings)}, [2]int{1, 0})

	r := &fixture{t: t, dir: openOnDisk(t, path)}
	r.expectHoldings(Holding{PartitionID: queueLog})
	aside, err := r.dir.SetAside(queueLog)
	must(t, err)
	equal(t, "path", aside, filepath.Join(path, "aside", "_queue.0123456789abcdef-0.1"))
	r.expectHoldings()

	_, err = r.dir.Open(queueLog, Policy{})
	must(t, err)
	must(t, r.dir.Remove(queueLog))
	r.expectHoldings()
}

func TestLostPartitionIsReportedWhateverDotsAndHyphensItsNameHas(t *testing.T) {
	for _, id := range []PartitionID{
		queueLog, {"a-0.b", "c", 1}, {"a", "b-1", 0}, {"_a-0.b", "c.d", 1}, {"_a", "1.2", 0},
	} {
		r := unopenedFixture(t, Policy{})
		must(t, r.tryOpenDir())
		_, err := r.dir.Open(id, Policy{})
		must(t, err)
		must(t, r.dir.disk.RemoveAll(filepath.Join(dataPath, id.folderName())))
		r.fs.Kill()
		must(t, r.tryOpenDir())
		r.expectHoldings(Holding{PartitionID: id, Missing: true})
	}
}

func TestInternalTopicIsNeverInAFolderOfFormatOne(t *testing.T) {
	r := newFixture(t, Policy{})
	count := len(r.traceOps(func() {
		_, err := r.dir.Open(queueLog, Policy{})
		must(t, err)
	}))
	eachFault(t, count, func(t *testing.T, n int, failRest bool, recovery func(*fixture)) {
		r := newFixture(t, Policy{})
		r.failNth(n, failRest)
		_, openErr := r.dir.Open(queueLog, Policy{})
		r.fs.SetHook(nil)
		recovery(r)
		if _, err := r.fs.Size(filepath.Join(dataPath, queueLog.folderName())); err == nil || openErr == nil {
			equal(t, "format", r.dir.Format(), 2)
		}
	})
}
