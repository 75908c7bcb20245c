package produce

import (
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
)

// skipLogInterval is the period in which each topic gets one log line about skipped values.
const skipLogInterval = time.Minute

// reportSkipped makes skipped values visible to operators. Log shippers do not read the reply.
func (a *API) reportSkipped(t cluster.Topic, skipped []openapi.SkippedLine) {
	a.Broker.CountSkipped(t, len(skipped))
	if first := skipped[0]; a.skipLog.allow(t.ID, time.Now()) {
		a.Logger.Warn("a request under on_invalid=skip had values that were not stored",
			"topic", t.Name, "skipped", len(skipped), "first_line", first.Line, "first_reason", first.Message)
	}
}

// skipLog limits the log lines about skipped values. The limit is for each topic, so that one busy
// topic does not hide the others. The zero value is ready to use.
type skipLog struct {
	mu            sync.Mutex
	intervalStart time.Time
	logged        map[string]bool // the ids of the topics that have had their line in this interval
}

func (l *skipLog) allow(topicID string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.intervalStart) >= skipLogInterval {
		l.intervalStart, l.logged = now, map[string]bool{}
	}
	allowed := !l.logged[topicID]
	l.logged[topicID] = true
	return allowed
}
