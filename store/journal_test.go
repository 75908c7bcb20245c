package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/journal"
	"github.com/millrace-mq/millrace/store/memfs"
)

const journalPath = dataPath + "/" + journal.FolderName

// newJournaledFixture returns a fixture whose small writes go to the journal, even those to a single log.
func newJournaledFixture(t tester, p Policy) *fixture {
	r := unopenedFixture(t, p)
	r.journaled = true
	r.open()
	return r
}

func (r *fixture) journalFiles() (paths []string) {
	entries, _ := r.fs.List(journalPath) // The folder need not exist.
	for _, e := range entries {
		paths = append(paths, filepath.Join(journalPath, e.Name))
	}
	return paths
}

// openLogs opens n partitions of the topic, of which the first is r.log.
func (r *fixture) openLogs(n int) (logs []*Log) {
	for id := orders; id.Partition < n; id.Partition++ {
		l, err := r.dir.Open(id, r.policy)
		must(r.t, err)
		logs = append(logs, l)
	}
	return logs
}

// appendToAll appends a batch with the value to each of the logs, as one AppendSet.
func appendToAll(t tester, logs []*Log, value string) (errs []error) {
	var set AppendSet
	pending := make([]PendingAppend, len(logs))
	for i, l := range logs {
		var ok bool
		pending[i], ok = set.TryAppend(l, batchOf("", value), AppendOptions{ExpectedOffset: AnyOffset})
		equal(t, "the batch was added", ok, true)
	}
	set.Flush()
	for _, p := range pending {
		_, err := p.Wait()
		errs = append(errs, err)
	}
	return errs
}

func valuesIn(t tester, l *Log) string {
	data, damage := readAll(t, l)
	var values []string
	for b := range Batches(data) {
		for record := range b.Records() {
			values = append(values, string(record.Value))
		}
	}
	if len(damage) > 0 {
		values = append(values, fmt.Sprint("damage", damage))
	}
	return strings.Join(values, " ")
}

// inspect returns the batches and the damage that Inspect finds at path.
func (r *fixture) inspect(path string) (data []byte, damage []Finding) {
	findings, err := InspectFS(r.fs, path, func(_ string, _ int64, b Batch) error {
		data = append(data, b...)
		return nil
	})
	must(r.t, err)
	return data, slices.DeleteFunc(findings, func(f Finding) bool { return f.TornTail })
}

func TestManyLogsShareOneFsyncWithinTheLimitOfOpenFiles(t *testing.T) {
	r := unopenedFixture(t, Policy{})
	r.options.maxOpenFiles = 4
	r.open()
	logs := r.openLogs(200)
	appendToAll(t, logs, "a")
	ops := r.traceOps(func() { appendToAll(t, logs, "b") })
	syncs, _ := ops.total("sync", "")
	equal(t, "fsyncs", syncs, 1)
	equal(t, "the fsyncs that the journal counts", r.dir.JournalStats().Syncs, 2)
	equal(t, "values before the write-back", valuesIn(t, logs[199]), "a b")
	r.crash()
	for _, l := range r.openLogs(200) {
		equal(t, "values", valuesIn(t, l), "a b")
	}
	equal(t, "journal files after the replay", len(r.journalFiles()), 0)
	_, peak := r.fs.OpenFiles()
	atMost(t, "open files", peak, 4)
}

func TestFewLogsAndLargeWritesDoNotUseTheJournal(t *testing.T) {
	r := newFixture(t, Policy{})
	logs := r.openLogs(8)
	appendToAll(t, logs, strings.Repeat("x", maxJournaledWriteBytes))
	appendToAll(t, logs[:1], "small")
	equal(t, "journal", r.dir.JournalStats(), JournalStats{})

	appendToAll(t, logs, "small")
	r.fill(2*sharingRounds, 1)
	equal(t, "fsyncs of the journal", r.dir.JournalStats().Syncs, 1+sharingRounds)
}

func TestTheFormatIsRaisedOnlyWhileTheJournalHasFiles(t *testing.T) {
	r := newJournaledFixture(t, Policy{})
	before := r.readFile(dataPath + "/" + identityName)
	expectRaised := func(want bool) {
		t.Helper()
		now := r.readFile(dataPath + "/" + identityName)
		equal(t, "raised", bytes.Contains(now, []byte(`"format": 2`)), want)
		equal(t, "unchanged", bytes.Equal(now, before), !want)
		equal(t, "has journal files", len(r.journalFiles()) > 0, want)
		equal(t, "format", r.dir.Format(), 1)
	}
	r.fill(1, 1)
	r.fs.PowerLoss(0)
	expectRaised(true)
	r.open()
	r.fill(2, 1)
	expectRaised(true)
	must(t, r.dir.writeBack())
	must(t, r.dir.writeBack())
	expectRaised(false)
	equal(t, "operations of an idle folder", len(r.traceOps(func() { must(t, r.dir.writeBack()) })), 0)
	r.fill(1, 1)
	r.close()
	r.fs.PowerLoss(0)
	expectRaised(false)

	r.open()
	r.fill(2, 1)
	must(t, r.dir.RaiseFormat())
	r.restart()
	equal(t, "format", r.dir.Format(), 2)
}

func TestReplayBringsBackNothingThatWasRemoved(t *testing.T) {
	recreate := func(r *fixture, id PartitionID) {
		var err error
		r.log, err = r.dir.Open(id, r.policy)
		must(r.t, err)
	}
	for name, c := range map[string]struct {
		remove func(*fixture)
		kept   int
	}{
		"truncation": {kept: 1, remove: func(r *fixture) { must(r.t, r.log.Truncate(2)) }},
		"reset":      {remove: func(r *fixture) { must(r.t, r.log.Reset(0)) }},
		"deletion":   {remove: func(r *fixture) { must(r.t, r.dir.Remove(orders)); recreate(r, orders) }},
		"moving aside": {remove: func(r *fixture) {
			_, err := r.dir.SetAside(orders)
			must(r.t, err)
			recreate(r, orders)
		}},
	} {
		for _, laterBytes := range []int{0, 1, maxJournaledWriteBytes} {
			t.Run(fmt.Sprint(name, ", then ", laterBytes), func(t *testing.T) {
				r := newJournaledFixture(t, Policy{})
				want := r.fill(3, 50)[:c.kept]
				c.remove(r)
				if laterBytes > 0 {
					want = append(want, r.fill(1, laterBytes)...)
				}
				r.fs.PowerLoss(0)
				equal(t, "journal files", len(r.journalFiles()), 1)
				data, damage := r.inspect(dataPath)
				equal(t, "Inspect agrees", bytes.Equal(data, join(want)) && len(damage) == 0, true)
				r.open()
				r.expect(want)
			})
		}
	}
}

func TestReplayDoesNotRecreateAFolderThatAnOperatorDeleted(t *testing.T) {
	r := newJournaledFixture(t, Policy{})
	r.fill(3, 50)
	r.fs.Kill()
	must(t, r.dir.disk.RemoveAll(logPath))
	must(t, r.tryOpenDir())
	r.expectHoldings(Holding{PartitionID: orders, Missing: true})
	equal(t, "journal files", len(r.journalFiles()), 0)
}

func TestReplayWithoutACheckpointOnlyContinuesTheSegment(t *testing.T) {
	r := newJournaledFixture(t, Policy{})
	batches := r.fill(3, 50)
	for range 2 {
		r.fs.PowerLoss(0)
		r.edit(logPath+"/checkpoint", deleted)
		r.open()
		r.expect(batches)
		r.fill(3, 50)
		must(t, r.log.Truncate(batches[len(batches)-1].NextOffset()))
		batches = append(batches, r.fill(1, maxJournaledWriteBytes)...)
	}
}

func TestAFailedWriteOfTheJournalIsNeverReplayedOverLaterBatches(t *testing.T) {
	r := newJournaledFixture(t, Policy{})
	batches := r.fill(1, 50)
	r.failOperation("sync", ".journal")
	_, err := r.log.Append(batchOf("", "uncertain"), 0, AnyOffset)
	wantError(t, err, ErrUncertain)
	r.dir.maintain()
	equal(t, "failed while the journal cannot be trimmed", r.log.State().Failed, true)
	r.fs.SetHook(nil)
	r.dir.maintain()
	batches = append(batches, r.fill(1, maxJournaledWriteBytes)...)
	r.fs.Kill()
	r.open()
	r.expect(batches)
}

func TestAPartitionThatCannotBeWrittenBackKeepsTheJournalAndStopsNoOther(t *testing.T) {
	r := newFixture(t, Policy{})
	logs := r.openLogs(5)
	appendToAll(t, logs, "a")
	r.failOperation("sync", segmentPath(0))
	wantError(t, r.dir.writeBack(), syscall.EIO)
	equal(t, "failed", r.log.State().Failed, true)
	equal(t, "values", valuesIn(t, r.log), "a")
	appendToAll(t, logs[1:], "b")
	wantError(t, r.dir.Close(), syscall.EIO)

	r.fs.PowerLoss(0)
	wantError(t, r.tryOpen(), syscall.EIO)
	other, err := r.dir.Open(logs[1].id, r.policy)
	must(t, err)
	equal(t, "values", valuesIn(t, other), "a b")
	r.fs.SetHook(nil)
	equal(t, "values", valuesIn(t, r.openLogs(1)[0]), "a")
	must(t, r.dir.writeBack())
	equal(t, "journal files", len(r.journalFiles()), 0)
}

func TestAHungSegmentDelaysNoOtherLogAndTheJournalStaysBounded(t *testing.T) {
	const maxBytes = 100_000
	r := newFixture(t, Policy{})
	r.dir.journal.maxBytes = maxBytes
	logs := r.openLogs(9)
	appendToAll(t, logs[:1], "direct")
	r.dir.journal.roundsLeft.Store(1)
	appendToAll(t, logs[:1], "journaled")
	reached, result := r.pauseNext("sync")
	var hung sync.WaitGroup
	hung.Go(func() { r.dir.writeBackOrWarn() })
	<-reached
	hung.Go(func() { appendToAll(t, logs[:1], "waits") })
	value := strings.Repeat("x", 1000)
	for range 2 * maxBytes / len(value) / 8 {
		must(t, appendToAll(t, logs[1:], value)[0])
	}
	atMost(t, "journal size", int(r.dir.JournalStats().SizeBytes), maxBytes+2000)
	result <- nil
	hung.Wait()
	equal(t, "values", valuesIn(t, logs[0]), "direct journaled waits")
}

func TestAFullDiskKeepsTheJournalUntilADeletionFreesSpace(t *testing.T) {
	r := newFixture(t, Policy{})
	logs := r.openLogs(5)
	appendToAll(t, logs[4:], strings.Repeat("x", maxJournaledWriteBytes))
	appendToAll(t, logs, "a")
	r.fs.SetFree(0)
	wantError(t, r.dir.writeBack(), ErrFull)
	r.dir.maintain()
	equal(t, "failed", r.log.State().Failed, false)
	equal(t, "values", valuesIn(t, r.log), "a")
	must(t, r.dir.Remove(logs[4].id))
	must(t, r.dir.writeBack())
	r.crash()
	equal(t, "values", valuesIn(t, r.log), "a")
}

func TestAFlippedBitInTheJournalIsHarmlessOrDamagesOneBatch(t *testing.T) {
	prepare := func() *fixture {
		r := newFixture(t, Policy{})
		logs := r.openLogs(4)
		appendToAll(t, logs, "a")
		appendToAll(t, logs, "b")
		r.fs.PowerLoss(0)
		return r
	}
	r, damaged := prepare(), 0
	for position := 0; position < len(r.readFile(r.journalFiles()[0]))/2; position += 5 {
		r := prepare()
		r.edit(r.journalFiles()[0], flipped(position))
		_, findings := r.inspect(dataPath)
		r.open()
		var values []string
		for _, l := range r.openLogs(4) {
			values = append(values, valuesIn(t, l))
		}
		want := slices.Repeat([]string{"a b"}, 4)
		for _, f := range findings {
			id, _ := parseFolderName(filepath.Base(filepath.Dir(f.File)))
			want[id.Partition] = "b damage[{0 1}]"
			damaged++
		}
		if len(findings) > 1 || !slices.Equal(values, want) {
			t.Fatalf("byte %d: the logs hold %q, and Inspect found %+v", position, values, findings)
		}
	}
	atMost(t, "cases with damage, against the fewest expected", 4*len(batchOf("", "a"))/5-1, damaged)
}

func TestALostJournalIsDamageBelowTheCheckpoint(t *testing.T) {
	r := newJournaledFixture(t, Policy{})
	r.fill(2, 50)
	r.dir.maintain()
	r.fs.PowerLoss(0)
	r.edit(r.journalFiles()[0], deleted)
	r.open()
	r.expect(nil, Span{0, 4})
}

func TestCompactionHasTheJournalEmptiedOfADroppedValue(t *testing.T) {
	r := newJournaledFixture(t, Policy{Compact: true, CompactWithin: time.Second})
	for _, value := range []string{"secret", "public"} {
		var b Builder
		b.Add(&Record{KeyKind: TextKey, Key: []byte("k"), Value: []byte(value)})
		r.log.Commit(r.append(b.Finish("")).Next)
	}
	r.clock.Add(500)
	must(t, r.log.rewrite(t.Context()))
	equal(t, "requests for a write-back", len(r.dir.journal.wakeWriteBack), 1)
	r.fs.Kill() // Replay must not write the old batches over the rewritten segment.
	r.open()
	equal(t, "values", valuesIn(t, r.log), "public")
	files := r.fs.Snapshot(dataPath)
	must(t, fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := fs.ReadFile(files, path) // A folder has no data.
		equal(t, path+" has the value", bytes.Contains(data, []byte("secret")), false)
		return err
	}))
}

// scriptOutcome holds, for each log, the values that it last confirmed and those that the step that failed
// would have left.
type scriptOutcome struct{ confirmed, attempted [4]string }

// longValue is long enough for the journal to compress it.
var longValue = strings.Repeat("long", 600)

// runJournalScript uses every part of the journal's write path. It stops at the first error.
func runJournalScript(r *fixture, logs []*Log) (o scriptOutcome) {
	add := func(value string) func() error {
		return func() (failure error) {
			for i := range logs {
				o.attempted[i] = strings.TrimSpace(o.confirmed[i] + " " + value)
			}
			for i, err := range appendToAll(r.t, logs, value) {
				if err == nil {
					o.confirmed[i] = o.attempted[i]
				} else {
					failure = err
				}
			}
			return failure
		}
	}
	change := func(i int, result string, do func() error) func() error {
		return func() error { o.attempted[i] = result; return do() }
	}
	maintain := func() error { return slices.Concat(forEachConcurrently(logs, (*Log).maintain), []error{nil})[0] }
	for _, step := range []func() error{
		add("a"), add(longValue), maintain, change(0, "a", func() error { return logs[0].Truncate(1) }), add("c"),
		change(1, "", func() error { return logs[1].Reset(0) }), add("d"), r.dir.writeBack, add(longValue), add("f"),
		change(2, "", func() error { return r.dir.Remove(logs[2].id) }), r.dir.Close,
	} {
		if step() != nil {
			break
		}
		o.confirmed = o.attempted
	}
	return o
}

func TestPowerLossAtEachOperationOfTheJournalLosesNothingAndRevivesNothing(t *testing.T) {
	prepare := func(t *testing.T) (*fixture, []*Log) {
		r := newFixture(t, Policy{SegmentBytes: int64(3*len(batchOf("", "a")) + 2*len(batchOf("", longValue)))})
		return r, r.openLogs(4)
	}
	r, logs := prepare(t)
	count := len(r.traceOps(func() {
		equal(t, "the last log", runJournalScript(r, logs).confirmed[3], "a "+longValue+" c d "+longValue+" f")
	}))
	for n := range count {
		for seed := range uint64(3) {
			r, logs := prepare(t)
			r.failFrom(n)
			o := runJournalScript(r, logs)
			r.fs.PowerLoss(seed * uint64(n+1))
			r.failFrom(n % 40) // The replay is interrupted too.
			_ = r.tryOpenDir()
			r.fs.SetHook(nil)
			r.fs.PowerLoss(seed)
			r.open()
			for i, l := range r.openLogs(4) {
				if got := valuesIn(t, l); got != o.confirmed[i] && got != o.attempted[i] {
					t.Fatalf("operation %d, seed %d: log %d holds %q, want %q or %q", n, seed, i, got, o.confirmed[i], o.attempted[i])
				}
			}
		}
	}
}

// failFrom fails the nth file operation from now and all after it, from whichever goroutines they come.
func (r *fixture) failFrom(n int) {
	var mu sync.Mutex
	r.fs.SetHook(func(memfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if n--; n < 0 {
			return syscall.EIO
		}
		return nil
	})
}

func TestReadersAndWritersOfManyLogsRunBesideWriteBack(t *testing.T) {
	const writers, requests = 3, 40
	r := newFixture(t, Policy{SegmentBytes: 300_000})
	logs, value := r.openLogs(8), strings.Repeat("v", 4100) // The blocks are large enough for reused memory.
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for range requests {
				if err := errors.Join(appendToAll(t, logs, value)...); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Go(func() {
		for r.log.State().End < writers*requests && !t.Failed() {
			if _, _, err := r.log.Read(nil, Query{From: max(0, r.log.State().End-5), To: math.MaxInt64, MaxBytes: 1 << 20, Window: AllTime}); err != nil {
				t.Error(err)
			}
		}
	})
	for logs[7].State().End < writers*requests && !t.Failed() {
		must(t, r.dir.writeBack())
		runtime.Gosched()
	}
	running.Wait()
	r.crash()
	for _, l := range r.openLogs(8) {
		equal(t, "all values are there", valuesIn(t, l)+" " == strings.Repeat(value+" ", writers*requests), true)
	}
}
