package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func putIf(l *Log, idempotencyKey, change string, expected KeyVersion) (Appended, error) {
	key, _, _ := strings.Cut(change, "=")
	return l.AppendWith(tableBatch(idempotencyKey, change), AppendOptions{
		Epoch: max(0, l.State().LastEpoch), ExpectedOffset: AnyOffset,
		Condition: &Condition{Key: []byte(key), Holds: func(latest KeyVersion) bool { return latest == expected }},
	})
}

func wantRefusal(t tester, err error, want ConditionError) {
	t.Helper()
	refusal, ok := errors.AsType[*ConditionError](err)
	if !ok || *refusal != want {
		t.Fatalf("got error %#v, want %+v", err, want)
	}
}

func TestConditionSeesUncommittedAndQueuedRecords(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	r.put("a=1")
	r.append(tableBatch("", "x=1 a=2"))
	_, err := putIf(r.log, "", "a=3", KeyVersion{Exists: true})
	wantRefusal(t, err, ConditionError{Latest: KeyVersion{Exists: true, Offset: 2}, DependsOn: 3})
	b, err := r.log.ReadKey([]byte("a"), 3)
	must(t, err)
	equal(t, "a below a given offset", describeAll(b), "2:a=2")

	reached, result := r.pauseNext("sync")
	var writers sync.WaitGroup
	writers.Go(func() { r.append(tableBatch("", "a=")) })
	<-reached
	checked := make(chan struct{})
	writers.Go(func() {
		_, err = r.log.AppendWith(tableBatch("", "a=3"), AppendOptions{ExpectedOffset: AnyOffset, Condition: &Condition{
			Key: []byte("a"), Holds: func(latest KeyVersion) bool { close(checked); return latest.Exists },
		}})
	})
	<-checked
	result <- nil
	writers.Wait()
	wantRefusal(t, err, ConditionError{Latest: KeyVersion{Offset: 3}, DependsOn: 4})
}

func TestIdempotencyKeyIsLookedUpBeforeTheCondition(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	_, err := r.log.Append(tableBatch("", "x=1"), 3, AnyOffset)
	must(t, err)
	created, err := putIf(r.log, "key", "a=1", KeyVersion{})
	must(t, err)
	equal(t, "result", created, Appended{Span: Span{1, 2}, DependsOn: 2, Epoch: 3})
	_, err = r.log.Append(tableBatch("", "a=2"), 4, AnyOffset)
	must(t, err)
	repeated, err := putIf(r.log, "key", "a=1", KeyVersion{})
	must(t, err)
	equal(t, "repeat", repeated, created)
}

func TestConditionalIncrementsLoseNothingDuringCompaction(t *testing.T) {
	t.Parallel()
	const writers, increments = 4, 100
	r := newFixture(t, Policy{Compact: true, Compress: true})
	r.put("n=0")
	increment := func() error {
		b, err := r.log.ReadKey([]byte("n"), 0)
		if err != nil || b == nil {
			return fmt.Errorf("the key is missing: %w", err)
		}
		n, _ := strconv.Atoi(string(valuesOf(b)[0]))
		appended, err := putIf(r.log, "", fmt.Sprint("n=", n+1), KeyVersion{Exists: true, Offset: b.BaseOffset()})
		r.log.Commit(appended.Next)
		return err
	}
	ctx, stop := context.WithCancel(t.Context())
	var clients, compactor sync.WaitGroup
	compactor.Go(func() {
		for ctx.Err() == nil {
			if err := r.tryCompact(); err != nil {
				t.Error(err)
			}
		}
	})
	for range writers {
		clients.Go(func() {
			for done := 0; done < increments; {
				err := increment()
				if refusal, refused := errors.AsType[*ConditionError](err); refused {
					r.log.Commit(refusal.DependsOn)
				} else if done++; err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	stop()
	compactor.Wait()
	equal(t, "n", r.get("n"), fmt.Sprintf("%d:n=%[1]d", writers*increments))
}

func TestKeyIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func([]byte) []byte{
		"missing": deleted, "bad header": flipped(10), "bad block": flipped(1100), "short": func(data []byte) []byte { return data[:1500] },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, compacted)
			r.putKeys(0, 20, "1")
			r.compact()
			r.close()
			r.edit(r.files(".keys")[0], change)
			r.open()
			r.put("k3=2")
			r.compact()
			r.compact()
			equal(t, "keys", r.get("k3")+" "+r.get("k4"), "20:k3=2 4:k4=1")
			equal(t, "the old value is in the log", strings.Contains(describeAll(join(r.content().batches)), "k3=1"), false)
		})
	}
}

func TestKeyIndexForgetsTruncatedRecords(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, SegmentBytes: 1})
	r.put("a=1", "b=1")
	r.compact()
	must(t, r.log.Truncate(1))
	r.put("c=1", "d=1")
	r.crash()
	r.log.Commit(3)
	equal(t, "keys", r.get("b")+r.get("c"), "1:c=1")
}

func TestLookupsTakeBoundedMemoryAndFewReads(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	r.dir.indexedKeys.Store(1 << 20) // Other logs have used up the memory for tables.
	r.putKeys(0, 20_000, "1")
	equal(t, "k7", r.get("k7"), "7:k7=1")
	atMost(t, "keys in memory", int(r.dir.indexedKeys.Load()-1<<20), 256)
	r.rewriteAfter(0)
	atMost(t, "reads", first(r.traceOps(func() { equal(t, "k7", r.get("k7"), "7:k7=1") }).total("read", "")), 10)
	for i := 0; i < 20_000; i += 37 {
		equal(t, "key", r.get(fmt.Sprint("k", i)), fmt.Sprintf("%d:k%[1]d=1", i))
	}
}
