package store

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// delayedBatch returns a batch of one record that has a delay of one minute.
func delayedBatch(key string) Batch {
	var b Builder
	b.Add(&Record{Value: []byte("1"), DelayMS: 60_000})
	return b.Finish(key)
}

func TestDeliveryTimeIsEncodedAndReadBack(t *testing.T) {
	const appendTime = 1000
	for _, c := range []struct {
		name                       string
		deliverAt, delay           int64
		wantBody                   string
		wantDeliverAt, wantDelayMS int64
	}{
		{"neither", 0, 0, "000000", 0, 0},
		{"negative delay", 0, -1, "000000", 0, 0},
		{"time", 5, 0, "20000a00", 5, 0},
		{"delay", 0, 5, "40000500", 1005, 5},
		{"both", 5, 7, "20000a00", 5, 0},
		{"delay that overflows", 0, math.MaxInt64, "4000ffffffffffffffff7f00", math.MaxInt64, math.MaxInt64},
	} {
		t.Run(c.name, func(t *testing.T) {
			var builder Builder
			builder.Add(&Record{DeliverAt: c.deliverAt, DelayMS: c.delay})
			size, b := builder.Size(), builder.Finish("")
			frame.Frame(b).SetLeaderFields(0, 0, appendTime)
			equal(t, "size", size, len(b))
			equal(t, "body", fmt.Sprintf("%x", frame.Frame(b).Body()), c.wantBody)
			equal(t, "flag", b.HasDeliveryTimes(), c.wantDeliverAt != 0)
			var got [3]int64
			for r := range b.Records() {
				got = [3]int64{r.DeliverAt, r.DelayMS, r.AppendTime}
			}
			equal(t, "DeliverAt, DelayMS and AppendTime", got, [3]int64{c.wantDeliverAt, c.wantDelayMS, appendTime})

			builder.Reset()
			builder.Add(&Record{})
			equal(t, "flag of the builder's next batch", builder.Finish("").HasDeliveryTimes(), false)
		})
	}
}

func TestRepeatWithTheSameDelayIsADuplicate(t *testing.T) {
	r := newFixture(t, Policy{})
	first := delayedBatch("key")
	span := r.append(first)
	r.advance(time.Minute)
	equal(t, "span of the repeat", r.append(delayedBatch("key")), span)
	_, err := r.log.Append(batchOf("key", "1"), 0, AnyOffset)
	wantError(t, err, ErrKeyMismatch)
	r.expect([]Batch{first})
}

func TestBatchWithADelayIsRefusedUntilTheFormatCanBeRaised(t *testing.T) {
	r := newFixture(t, Policy{})
	r.failOperation("rename", identityName+".new")
	_, err := r.log.Append(delayedBatch(""), 0, AnyOffset)
	wantError(t, err, ErrFailed)
	wantError(t, r.log.Replicate(delayedBatch("")), ErrFailed)
	batches := r.fill(1, 10)
	r.expect(batches)

	r.fs.SetHook(nil)
	r.append(delayedBatch(""))
	equal(t, "format", r.dir.Format(), 2)
}

func TestRepairRaisesTheFormatBeforeItWritesADelay(t *testing.T) {
	r := newFixture(t, Policy{})
	lost := batchOf("", "1")
	r.append(lost)
	rest := r.fill(1, 10)
	r.close()
	r.edit(segmentPath(0), flipped(frame.HeaderBytes))
	r.open()
	r.expect(rest, Span{0, 1})
	delayed := delayedBatch("")
	frame.Frame(delayed).SetLeaderFields(0, 0, lost.AppendTime())
	batches := append([]Batch{delayed}, rest...)

	r.failOperation("rename", identityName+".new")
	wantError(t, r.log.Repair(Span{0, 1}, fetchFrom(batches)), ErrFailed)
	r.expect(rest, Span{0, 1})

	r.fs.SetHook(nil)
	must(t, r.log.Repair(Span{0, 1}, fetchFrom(batches)))
	r.crash()
	r.expect(batches)
	equal(t, "format", r.dir.Format(), 2)
}
