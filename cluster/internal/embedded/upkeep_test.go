package embedded

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestADefragmentationMustPay(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		sizeMiB, inUseMiB   int64
		sinceLast, alarmAge time.Duration
		want                bool
	}{
		"a large file is nearly empty":     {500, 5, time.Hour, 0, true},
		"the file is small":                {100, 1, time.Hour, 0, false},
		"the pause would be long":          {1000, 200, time.Hour, 0, false},
		"the last one was recent":          {500, 5, time.Minute, 0, false},
		"the quota is near":                {1900, 5, time.Minute, 0, true},
		"a long pause waits for the alarm": {1900, 200, time.Hour, 0, false},
		"the alarm justifies a long pause": {2048, 200, time.Minute, time.Second, true},
		"compaction may yet free more":     {2048, 1800, time.Hour, time.Second, false},
		"compaction has freed what it can": {2048, 1800, time.Hour, time.Minute, true},
		"nothing is free":                  {2048, 2040, time.Hour, time.Minute, false},
	} {
		space := Space{SizeBytes: c.sizeMiB * mib, InUseBytes: c.inUseMiB * mib, QuotaBytes: DefaultQuotaBytes}
		if got := space.needsDefrag(c.sinceLast, c.alarmAge); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestMembersTakeTurnsToDefragment(t *testing.T) {
	t.Parallel()
	var urls []string
	var turns [3]defragTurn
	var servers [3]*httptest.Server
	for i := range turns {
		turns[i].others = func() []string { return slices.Delete(slices.Clone(urls), i, i+1) }
		servers[i] = httptest.NewServer(turns[i].answerBefore(http.NotFoundHandler()))
		t.Cleanup(servers[i].Close)
		urls = append(urls, servers[i].URL)
	}
	if !turns[0].take(t.Context(), false) || turns[1].take(t.Context(), true) {
		t.Fatal("the first member must get the turn, and the second must wait even if its need is urgent")
	}
	turns[0].release()

	for range 20 {
		var holders atomic.Int32
		var trying sync.WaitGroup
		for i := range turns {
			trying.Go(func() {
				if turns[i].take(t.Context(), true) {
					holders.Add(1)
				}
			})
		}
		if trying.Wait(); holders.Load() > 1 {
			t.Fatalf("%d members have the turn at once", holders.Load())
		}
		for i := range turns {
			turns[i].release()
		}
	}

	servers[2].Close()
	if turns[0].take(t.Context(), false) || !turns[0].take(t.Context(), true) {
		t.Error("a member that does not answer must delay only a defragmentation that is not urgent")
	}
}
