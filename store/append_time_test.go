package store

import (
	"testing"
	"time"
)

func TestFirstAppendTimeIsThatOfTheFirstRecordLeftInTheRange(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	start := r.clock.Load()
	for _, batch := range []string{"a=1 b=1", "c=1", "b=2 c=2"} {
		r.put(batch)
		r.clock.Add(time.Second.Milliseconds())
	}
	const none = -1
	want := func(from, to, seconds int64) {
		t.Helper()
		at, found, err := r.log.FirstAppendTime(from, to)
		must(t, err)
		if equal(t, "found", found, seconds != none); found {
			equal(t, "append time", at-start, seconds*1000)
		}
	}
	for offset, seconds := range []int64{0, 0, 1, 2, 2, none} {
		want(int64(offset), 5, seconds)
	}
	want(2, 2, none)

	r.roll()
	r.compact()
	r.expectRecords("0:a=1 3:b=2 4:c=2")
	for offset, seconds := range []int64{0, 2, 2, 2, 2, none} {
		want(int64(offset), 5, seconds)
	}
	want(1, 3, none)
}

func TestFirstAppendTimeDoesNotReadTheRecordsOfALargeBatch(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{})
	r.fill(3, 100_000)
	r.restart()
	_, size := r.traceOps(func() {
		_, found, err := r.log.FirstAppendTime(1, 3)
		must(t, err)
		equal(t, "found", found, true)
	}).total("read", ".log")
	equal(t, "something was read", size > 0, true)
	atMost(t, "bytes read", size, 1000)
}
