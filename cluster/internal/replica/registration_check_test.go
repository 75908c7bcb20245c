package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// sourceBehaviour is how etcd or a broker answers a registrationCheck.
type sourceBehaviour int

const (
	saysYes sourceBehaviour = iota
	saysNo
	hangs
)

const sourceLatency = time.Millisecond

// withSources runs test on a virtual clock. sources holds the behaviour of etcd and of brokers 1 and 2, and the
// test may change it. read asks for a confirmation, and also returns how long that took.
func withSources(t *testing.T, sources *[3]sourceBehaviour, test func(read func() (bool, time.Duration), asked *[3]atomic.Int64)) {
	synctest.Test(t, func(t *testing.T) {
		var asked [3]atomic.Int64
		c := newRegistrationCheck(func(ctx context.Context, source int, _ meta.Registration) bool {
			asked[source].Add(1)
			behaviour := sources[source]
			if time.Sleep(sourceLatency); behaviour == hangs {
				<-ctx.Done()
			}
			return behaviour == saysYes
		})
		defer c.close()
		test(func() (bool, time.Duration) {
			arrived := time.Now()
			return c.confirm(t.Context(), 7, []int{1, 2}, arrived), time.Since(arrived)
		}, &asked)
	})
}

func TestEitherEtcdOrEverySuccessorConfirmsARegistration(t *testing.T) {
	for name, c := range map[string]struct {
		sources [3]sourceBehaviour
		want    bool
		// first limits the wait of the first read. The next one must not wait at all.
		first time.Duration
	}{
		"etcd is down":              {[3]sourceBehaviour{hangs, saysYes, saysYes}, true, sourceLatency},
		"a successor is down":       {[3]sourceBehaviour{saysYes, saysYes, saysNo}, true, 2 * sourceLatency},
		"a successor hangs":         {[3]sourceBehaviour{saysYes, hangs, saysYes}, true, 2 * successorsWait},
		"the registration is over":  {[3]sourceBehaviour{saysNo, saysNo, saysYes}, false, 2 * sourceLatency},
		"etcd and a successor hang": {[3]sourceBehaviour{hangs, hangs, saysYes}, false, confirmTimeout + 2*successorsWait},
	} {
		withSources(t, &c.sources, func(read func() (bool, time.Duration), _ *[3]atomic.Int64) {
			for _, limit := range []time.Duration{c.first, 0} {
				if got, took := read(); got != c.want || took > limit {
					t.Errorf("%s: got %t after %v, want %t within %v", name, got, took, c.want, limit)
				}
				time.Sleep(reconfirmAfter)
			}
		})
	}
}

func TestSteadyReadsShareConfirmationsThatLastNoLongerThanATakeover(t *testing.T) {
	var sources [3]sourceBehaviour
	withSources(t, &sources, func(read func() (bool, time.Duration), asked *[3]atomic.Int64) {
		read()
		for range 1000 {
			if ok, took := read(); !ok || took > 0 {
				t.Fatalf("got %t after %v", ok, took)
			}
			time.Sleep(time.Millisecond)
		}
		if etcd, broker := asked[0].Load(), asked[1].Load(); etcd > 0 || broker > int64(time.Second/reconfirmAfter)+1 {
			t.Errorf("asked etcd %d times and a broker %d times in a second", etcd, broker)
		}
		read()
		synctest.Wait()
		sources = [3]sourceBehaviour{hangs, hangs, hangs}
		time.Sleep(takeoverWait)
		if ok, _ := read(); ok {
			t.Error("a confirmation outlasted a new leader's wait")
		}
	})
}

func TestReadsUnderTwoRegistrationsDoNotMultiplyTheQuestions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int64
		c := newRegistrationCheck(func(ctx context.Context, _ int, _ meta.Registration) bool {
			asked.Add(1)
			<-ctx.Done()
			return false
		})
		defer c.close()
		var reads sync.WaitGroup
		for _, r := range []meta.Registration{7, 8} {
			reads.Go(func() { c.confirm(t.Context(), r, []int{1}, time.Now()) })
		}
		time.Sleep(confirmTimeout / 2)
		if got := asked.Load(); got != 4 {
			t.Errorf("asked %d questions, want one to the successor and one to etcd for each registration", got)
		}
		reads.Wait()
	})
}
