package cluster

import (
	"maps"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// earlyDelivery is a testDelivery that lets a poll read while its commit is in flight.
type earlyDelivery struct {
	*testDelivery
	confirm func() error
}

func (d *earlyDelivery) HoldUntil(confirm func() error) { d.confirm = confirm }

// pollEarly polls as member m through broker 1, and fails the test unless the poll reads during its commit.
func (tc *groupCluster) pollEarly(ack string) pollResult {
	tc.Helper()
	d := &earlyDelivery{testDelivery: tc.newDelivery(1)}
	request := PollRequest{Member: "m", Ack: ack, WaitOver: tc.ctxWithTimeout(0).Done()}
	reply, err := d.broker.Poll(tc.ctx(), tc.topic, "g", OriginEarliest, request, d)
	if d.confirm == nil {
		tc.Fatalf("the poll did not read early: %v", err)
	}
	return pollResult{reply, d.testDelivery, err}
}

func TestRecordsReadDuringACommitCountOnlyIfItConfirmsTheirPositions(t *testing.T) {
	tc := newTestCluster(t, 1).withGroup(2, 1)
	tc.produceTo(1, 0, "a")
	p := tc.poll(1, "m", "")

	// Nothing has changed, so one read serves both the acknowledged partition and the other one.
	tc.produceTo(1, 0, "b")
	tc.produceTo(1, 1, "c")
	p = tc.pollEarly(p.Ack)
	tc.wantValues(p, "b c")
	tc.wantInts("reads", []int{int(p.reads.Load())}, 1)
	tc.wantCommitted(1, 1, 0)

	// The commit finds a reset.
	tc.produceTo(1, 0, "d")
	tc.rewind()
	p = tc.pollEarly(p.Ack)
	tc.wantValues(p, "a b d c")
	tc.wantInts("rejected", p.Rejected, 0, 1)

	// The commit finds that the member must give a partition to a new member.
	tc.wantValues(tc.poll(1, "n", ""), "")
	tc.produceTo(1, 0, "e")
	tc.produceTo(1, 1, "f")
	p = tc.pollEarly(p.Ack)
	tc.wantValues(p, "e")
	tc.wantCommitted(1, 3, 1)

	// The commit finds that another process has the member's name.
	tc.wantValues(tc.poll(1, "m", ""), "e")
	wantCode(t, tc.pollEarly(p.Ack).err, apierr.MemberReplaced)
	tc.wantCommitted(1, 3, 1)
}

func TestCommitWritesOnlyTheKeysThatChange(t *testing.T) {
	tc := newTestCluster(t, 1).withGroup(2, 1)
	tc.produceTo(1, 1, "a")
	p := tc.poll(1, "m", "")
	changed := tc.keyRevisions()
	tc.poll(1, "m", p.Ack)
	after := tc.keyRevisions()
	maps.DeleteFunc(changed, func(key string, revision int64) bool { return after[key] == revision })
	for key := range changed {
		if !strings.HasSuffix(key, "/claims/1") {
			t.Errorf("the commit wrote %s", key)
		}
	}
	tc.wantCommitted(1, 0, 1)
}
