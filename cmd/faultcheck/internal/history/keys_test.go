package history

import (
	"strings"
	"testing"
	"time"
)

func TestCheckKeys(t *testing.T) {
	op := func(second time.Duration, result KeyResult, value string, condition ...string) KeyOperation {
		o := KeyOperation{Call: at("client", second), Key: "k", Result: result, Value: value}
		if len(condition) > 0 {
			o.If = &condition[0]
		}
		return o
	}
	put, deletion := op(1, KeyWritten, "a"), op(2, KeyWritten, "")
	for name, c := range map[string]struct {
		ops []KeyOperation
		// impossible is the second at which the first call without an explanation was made, or "".
		impossible string
	}{
		"a read follows a write":             {[]KeyOperation{put, op(2, KeyRead, "a")}, ""},
		"a read overlaps a write":            {[]KeyOperation{put, op(1, KeyRead, "")}, ""},
		"an unknown write never happens":     {[]KeyOperation{put, op(2, KeyUnknown, "b"), op(3, KeyRead, "a")}, ""},
		"an unknown write happens late":      {[]KeyOperation{op(0, KeyUnknown, "b"), put, op(2, KeyRead, "a"), op(3, KeyRead, "b")}, ""},
		"one of two conditional writes wins": {[]KeyOperation{put, op(2, KeyWritten, "b", "a"), op(2, KeyRefused, "c", "a")}, ""},
		"a read is stale":                    {[]KeyOperation{put, op(2, KeyWritten, "b"), op(3, KeyRead, "a"), op(4, KeyRead, "b")}, "3"},
		"a deleted value returns":            {[]KeyOperation{put, deletion, op(3, KeyRead, ""), op(4, KeyRead, "a")}, "4"},
		"both conditional writes win":        {[]KeyOperation{put, op(2, KeyWritten, "b", "a"), op(2, KeyWritten, "c", "a")}, "2"},
		"a true condition is refused":        {[]KeyOperation{put, deletion, op(3, KeyRefused, "b", "")}, "3"},
	} {
		t.Run(name, func(t *testing.T) {
			h := validHistory()
			if h.Keys = c.ops; c.impossible == "" {
				expectKinds(t, h, nil)
				return
			}
			expectKinds(t, h, []AnomalyKind{NotLinearizable})
			if a := FindAnomalies(h)[0]; !strings.Contains(a.First, " at "+c.impossible+".000") || len(a.Events) < 3 {
				t.Errorf("got %v with the events %q", a, a.Events)
			}
		})
	}
}
