package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// lookup returns the offsets stored under b's key, or the zero Span if the key is not found.
func (r *fixture) lookup(b Batch) Span {
	r.t.Helper()
	span, found, err := r.log.Lookup(b)
	must(r.t, err)
	equal(r.t, "found", found, span != Span{})
	return span
}

// replicateMany stores n one-record batches with a single Replicate call.
func (r *fixture) replicateMany(n int, batch func(i int) Batch) {
	r.t.Helper()
	var data []byte
	for i, end := 0, r.log.State().End; i < n; i++ {
		b := batch(i)
		frame.Frame(b).SetLeaderFields(end+int64(i), 0, r.clock.Load())
		data = append(data, b...)
	}
	must(r.t, r.log.Replicate(data))
}

func TestKeysSurviveRestartTruncationAndFailover(t *testing.T) {
	for name, event := range map[string]func(r *fixture){
		"clean restart":            (*fixture).restart,
		"power loss":               (*fixture).crash,
		"truncation after the key": func(r *fixture) { must(r.t, r.log.Truncate(5)) },
		"failover": func(r *fixture) {
			data, _ := readAll(r.t, r.log)
			must(r.t, r.dir.Remove(orders))
			r.restart()
			must(r.t, r.log.Replicate(data))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, Policy{SegmentBytes: 4096})
			r.fill(1, 3000)
			r.append(batchOf("key", "a", "b"))
			r.append(retryBatch(1, "c"))
			r.fill(3, 3000)
			event(r)
			end := r.log.State().End
			equal(t, "client's duplicate", r.append(batchOf("key", "a", "b")), Span{2, 4})
			equal(t, "broker's duplicate", r.append(retryBatch(1, "c")), Span{4, 5})
			wantError(t, (<-r.appendAsync(batchOf("key", "other"))).err, ErrKeyMismatch)
			_, _, err := r.log.Lookup(batchOf("key", "other"))
			wantError(t, err, ErrKeyMismatch)
			equal(t, "end", r.log.State().End, end)
		})
	}
}

func TestKeysAreForgottenWhenTheyExpireOrTheirRecordsAreRemoved(t *testing.T) {
	for name, event := range map[string]func(r *fixture){
		"truncated":   func(r *fixture) { must(r.t, r.log.Truncate(0)) },
		"reset":       func(r *fixture) { must(r.t, r.log.Reset(0)) },
		"retention":   func(r *fixture) { r.log.SetPolicy(Policy{RetentionBytes: 1}); r.advance(0) },
		"ten minutes": func(r *fixture) { r.clock.Add(DefaultIdempotencyWindow.Milliseconds() + 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, Policy{SegmentBytes: 4096})
			r.append(batchOf("key", "v"))
			r.fill(2, 3000)
			event(r)
			end := r.log.State().End
			equal(t, "span", r.append(batchOf("key", "other")), Span{end, end + 1})
		})
	}
}

func TestKeysAreRememberedForTheLogsWindow(t *testing.T) {
	r := newFixture(t, Policy{IdempotencyWindow: time.Hour})
	r.append(batchOf("old", "v"))
	r.advance(time.Hour)
	r.append(batchOf("new", "v"))
	equal(t, "at the end of the window", r.lookup(batchOf("old", "v")), Span{0, 1})
	r.advance(time.Millisecond)
	equal(t, "after the window", r.lookup(batchOf("old", "v")), Span{})

	r.log.SetPolicy(Policy{IdempotencyWindow: 2 * time.Hour})
	equal(t, "in a longer window", r.lookup(batchOf("old", "v")), Span{0, 1})
	equal(t, "the newer key", r.lookup(batchOf("new", "v")), Span{1, 2})
	equal(t, "keys forgotten early", r.dir.KeysForgottenEarly(), 0)
}

func TestKeysThatAreForgottenEarlyAreCountedAndLogged(t *testing.T) {
	var logged bytes.Buffer
	r := unopenedFixture(t, Policy{SegmentBytes: 1})
	r.options.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	r.open()
	r.log.keys.client.maxKeys = 3
	for i := range 5 {
		r.log.Commit(r.append(batchOf(strconv.Itoa(i), "v")).Next)
	}
	equal(t, "a key over the limit", r.lookup(batchOf("1", "v")), Span{})
	equal(t, "the next key", r.lookup(batchOf("2", "v")), Span{2, 3})
	must(t, r.log.DropBefore(3))
	r.advance(time.Second)
	r.advance(time.Hour)
	equal(t, "keys forgotten early", r.dir.KeysForgottenEarly(), 3)
	equal(t, "warnings", strings.Count(logged.String(), "topic=orders partition=0 over_the_limit=2 removed_by_retention=1"), 1)
}

func TestRememberedKeyCanIgnoreOtherRecords(t *testing.T) {
	r := newFixture(t, Policy{})
	r.append(batchOf("key", "a", "b"))
	appended, err := r.log.AppendWith(batchOf("key", "other"), AppendOptions{ExpectedOffset: AnyOffset, IgnoreKeyMismatch: true})
	equal(t, "outcome", appendResult{appended.Span, err}, appendResult{span: Span{0, 2}})
	equal(t, "end", r.log.State().End, 2)
}

func TestKeyIsLookedUpBeforeAnyOtherCheck(t *testing.T) {
	r := newFixture(t, Policy{})
	_, err := r.log.Append(batchOf("key", "v"), 3, 0)
	must(t, err)
	r.fs.SetFree(0)
	r.advance(time.Second)
	span, err := r.log.Append(batchOf("key", "v"), 2, 0)
	equal(t, "outcome on a full disk, in an old epoch, at a stale offset", appendResult{span, err}, appendResult{span: Span{0, 1}})
}

func TestDuplicateGetsTheResultOfAnUnsyncedFirstCopy(t *testing.T) {
	for result, want := range map[error]error{nil: nil, syscall.EIO: ErrUncertain} {
		r := newFixture(t, Policy{})
		reached, release := r.pauseNext("sync")
		first := r.appendAsync(batchOf("key", "v"))
		<-reached
		r.log.mu.Lock()
		duplicate := frame.Frame(batchOf("key", "v"))
		entry, _ := r.log.findBatchWithSameKey(duplicate, r.clock.Load())
		pending := r.log.pendingWriteFor(entry.Next())
		r.log.mu.Unlock()
		equal(t, "the duplicate's place", Span{entry.First, entry.Next()}, Span{0, 1})
		release <- result
		_, err := r.log.describeFirstCopy(duplicate, entry, pending, AppendOptions{})
		wantError(t, err, want)
		wantError(t, (<-first).err, want)
	}
}

func TestRetryKeysNeverEvictClientKeys(t *testing.T) {
	if testing.Short() {
		t.Skip("this test writes 100,000 batches")
	}
	r := newFixture(t, Policy{})
	retry := func(i int) Batch {
		b, key := batchOf("", "v"), [16]byte{}
		binary.LittleEndian.PutUint64(key[:], uint64(i))
		b.SetRetryKey(key)
		return b
	}
	r.append(batchOf("key", "v"))
	r.replicateMany(maxRetryKeys+1, retry)
	for range 2 {
		equal(t, "the client's key", r.lookup(batchOf("key", "v")), Span{0, 1})
		equal(t, "the broker's oldest key", r.lookup(retry(0)), Span{})
		equal(t, "the broker's next key", r.lookup(retry(1)), Span{2, 3})
		r.restart()
	}
}

func TestLoadingKeysReadsOnlyRecentChunksThatHaveKeys(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 1 << 20})
	r.replicateMany(20_000, func(i int) Batch { return batchOf(strconv.Itoa(i), "old") })
	r.advance(time.Hour)
	want := r.append(batchOf("key", "v"))
	r.replicateMany(20_000, func(i int) Batch { return retryBatch(byte(i), fmt.Sprint(i)) })
	r.restart()
	_, size := r.traceOps(func() { equal(t, "span", r.lookup(batchOf("key", "v")), want) }).total("read", ".log")
	atMost(t, "bytes read", size, 20_000)
}
