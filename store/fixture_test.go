package store

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
	"github.com/millrace-mq/millrace/store/memfs"
)

func TestMain(m *testing.M) {
	// The fuzzing engine starts the goroutine that is ignored here.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

// tester has the methods that testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

const (
	dataPath = "/data"
	logPath  = dataPath + "/orders-0"
)

var orders = PartitionID{Topic: "orders", TopicID: "first", Partition: 0}

// fixture is one log on an in-memory file system that can inject errors, with a clock that the test
// controls.
type fixture struct {
	t       tester
	fs      *memfs.FS
	clock   atomic.Int64 // clock is the current time in epoch milliseconds.
	options Options
	policy  Policy
	dir     *Dir
	log     *Log
	// journaled sends small writes to the journal although only one log is written.
	journaled bool
}

func newFixture(t tester, p Policy) *fixture {
	t.Helper()
	r := unopenedFixture(t, p)
	r.open()
	return r
}

func unopenedFixture(t tester, p Policy) *fixture {
	r := &fixture{t: t, fs: memfs.New(), policy: p}
	r.clock.Store(1_800_000_000_000)
	return r
}

func (r *fixture) now() time.Time { return time.UnixMilli(r.clock.Load()) }

func (r *fixture) tryOpenDir() (err error) {
	r.options.FS, r.options.Now = r.fs, r.now
	if r.dir, err = openDir(dataPath, r.options); err == nil && r.journaled {
		r.dir.journal.roundsLeft.Store(math.MaxInt64)
	}
	return err
}

func (r *fixture) tryOpen() (err error) {
	if err = r.tryOpenDir(); err == nil {
		r.log, err = r.dir.Open(orders, r.policy)
	}
	return err
}

func (r *fixture) open()  { r.t.Helper(); must(r.t, r.tryOpen()) }
func (r *fixture) close() { r.t.Helper(); must(r.t, r.dir.Close()) }

func (r *fixture) restart() {
	r.t.Helper()
	r.close()
	r.open()
}

// crash simulates a power loss that drops everything unsynced, and then opens the log again.
func (r *fixture) crash() {
	r.t.Helper()
	r.fs.SetHook(nil)
	r.fs.PowerLoss(0)
	r.open()
}

// advance moves the clock forward by d and runs one round of maintenance.
func (r *fixture) advance(d time.Duration) {
	r.clock.Add(d.Milliseconds())
	r.dir.maintain()
}

func (r *fixture) append(b Batch) Span {
	r.t.Helper()
	span, err := r.log.Append(b, max(0, r.log.State().LastEpoch), AnyOffset)
	must(r.t, err)
	return span
}

// fill appends and commits n batches of two records and about size bytes, and returns them.
func (r *fixture) fill(n, size int) []Batch {
	r.t.Helper()
	batches := make([]Batch, n)
	for i := range batches {
		batches[i] = batchOf("", fmt.Sprintf("%06d", i), strings.Repeat("x", size))
		r.log.Commit(r.append(batches[i]).Next)
	}
	return batches
}

// failOperation makes every file operation with this name fail on paths that end in suffix.
func (r *fixture) failOperation(name, suffix string) {
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Name == name && strings.HasSuffix(op.Path, suffix) {
			return syscall.EIO
		}
		return nil
	})
}

// traceOps calls do and returns the file operations that it caused.
func (r *fixture) traceOps(do func()) trace {
	var mu sync.Mutex
	var ops trace
	r.fs.SetHook(func(op memfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		ops = append(ops, op)
		return nil
	})
	defer r.fs.SetHook(nil)
	do()
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(ops)
}

type trace []memfs.Op

// total counts the operations of that name on paths with the suffix, and their bytes.
func (ops trace) total(name, suffix string) (calls, size int) {
	for _, op := range ops {
		if op.Name == name && strings.HasSuffix(op.Path, suffix) {
			calls, size = calls+1, size+op.Bytes
		}
	}
	return calls, size
}

// pauseNext blocks the next operation with this name on a .log file. reached is closed when the
// operation begins. The operation then waits for a value on result, and fails if that is not nil.
func (r *fixture) pauseNext(name string) (reached <-chan struct{}, result chan<- error) {
	begun, outcome := make(chan struct{}), make(chan error)
	var taken atomic.Bool
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Name != name || !strings.HasSuffix(op.Path, segment.LogSuffix) || taken.Swap(true) {
			return nil
		}
		close(begun)
		return <-outcome
	})
	return begun, outcome
}

func segmentPath(base int64) string { return segment.Path(logPath, base, segment.LogSuffix) }

func (r *fixture) files(suffix string) (paths []string) {
	r.t.Helper()
	entries, err := r.fs.List(logPath)
	must(r.t, err)
	for _, e := range entries {
		if strings.HasSuffix(e.Name, suffix) {
			paths = append(paths, filepath.Join(logPath, e.Name))
		}
	}
	return paths
}

func (r *fixture) readFile(path string) []byte {
	r.t.Helper()
	data, err := (&inspection{fs: r.fs}).readFileStart(path, math.MaxInt64)
	must(r.t, err)
	return data
}

// edit durably replaces a file's contents with the result of change, and creates the file if it is
// missing. If change returns nil, edit deletes the file.
func (r *fixture) edit(path string, change func([]byte) []byte) {
	r.t.Helper()
	if data := change(r.readFile(path)); data == nil {
		must(r.t, r.fs.Remove(path))
	} else {
		f, err := r.fs.Open(path, vfs.Create)
		must(r.t, err)
		_, err = f.WriteAt(data, 0)
		must(r.t, errors.Join(err, f.Truncate(int64(len(data))), f.Sync(), f.Close()))
	}
	must(r.t, r.fs.SyncDir(filepath.Dir(path)))
}

func deleted([]byte) []byte { return nil }

func flipped(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 0x10
		return data
	}
}

func batchOf(key string, values ...string) Batch {
	var b Builder
	for _, v := range values {
		b.Add(&Record{Value: []byte(v)})
	}
	return b.Finish(key)
}

func retryBatch(key byte, values ...string) Batch {
	b := batchOf("", values...)
	b.SetRetryKey([16]byte{key})
	return b
}

func join(batches []Batch) []byte { return slices.Concat(batches...) }

// readAll returns every readable batch of the log, and the damaged ranges that the reads reported.
func readAll(t tester, l *Log) (data []byte, damage []Span) {
	t.Helper()
	for state, next := l.State(), l.State().Start; next < state.End; {
		var err error
		data, next, err = l.Read(data, Query{From: next, To: state.End, MaxBytes: 50_000, Window: AllTime})
		if corrupt, ok := errors.AsType[*CorruptError](err); ok {
			damage, next, err = append(damage, Span{corrupt.From, corrupt.To}), corrupt.To, nil
		}
		must(t, err)
	}
	return data, damage
}

// expect checks that the log holds exactly these batches and exactly these damaged ranges.
func (r *fixture) expect(batches []Batch, damage ...Span) {
	r.t.Helper()
	data, met := readAll(r.t, r.log)
	if !slices.Equal(met, damage) || !slices.Equal(r.log.Damage(), damage) {
		r.t.Fatalf("reads met damage %v and the log reports %v, want %v", met, r.log.Damage(), damage)
	}
	if !bytes.Equal(data, join(batches)) {
		r.t.Fatalf("the log holds %v, want %v", spansOf(data), spansOf(join(batches)))
	}
}

func spansOf(data []byte) (spans []Span) {
	for b := range Batches(data) {
		spans = append(spans, Span{b.BaseOffset(), b.NextOffset()})
	}
	return spans
}

// fetchFrom returns a fetch function for Repair that serves the given batches, two at a time.
func fetchFrom(batches []Batch) func(int64) ([]byte, error) {
	return func(from int64) ([]byte, error) {
		i := slices.IndexFunc(batches, func(b Batch) bool { return b.NextOffset() > from })
		return join(batches[i:min(i+2, len(batches))]), nil
	}
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func atMost(t tester, what string, got, limit int) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: got %d, want at most %d", what, got, limit)
	}
}

func wantError(t tester, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func wantMessage(t tester, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one that says %q", err, part)
	}
}

func eventually(t tester, what string, done func() bool) {
	t.Helper()
	poll := time.NewTicker(time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(30 * time.Second); !done(); <-poll.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
