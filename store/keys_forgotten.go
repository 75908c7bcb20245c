package store

import (
	"time"

	"github.com/millrace-mq/millrace/store/internal/index"
)

// forgottenKeysLogInterval is the least time between two of a log's warnings about keys forgotten early.
const forgottenKeysLogInterval = time.Minute

// forgottenKeys counts the clients' keys that a log has forgotten within their window, since it last
// warned of that.
type forgottenKeys struct {
	byLimit     int   // byLimit counts the keys that made room for newer ones.
	byRetention int   // byRetention counts the keys whose batches retention removed.
	warnedAt    int64 // warnedAt is the time of the last warning, in epoch milliseconds.
}

// KeysForgottenEarly returns how many of clients' idempotency keys the folder's logs have forgotten
// within their window, since the folder was opened. A log forgets a key early if it has more than
// MaxIdempotencyKeys, or if retention removes the key's batch.
func (d *Dir) KeysForgottenEarly() int64 { return d.keysForgottenEarly.Load() }

// countKeyForgottenEarly adds 1 to a count in l.forgotten, if t holds clients' keys. The caller must hold
// mu.
func (l *Log) countKeyForgottenEarly(t *idempotencyKeyTable, count *int) {
	if t.kind == index.ClientKeys {
		*count++
		l.keysForgottenEarly.Add(1)
	}
}

// expireKeys removes the keys that the log no longer remembers, and warns if any were forgotten early.
func (l *Log) expireKeys(now int64) {
	l.mu.Lock()
	l.trimKeyTable(&l.keys.client, now)
	l.trimKeyTable(&l.keys.retry, now)
	forgotten := l.forgotten
	warn := forgotten.byLimit+forgotten.byRetention > 0 && now-forgotten.warnedAt >= forgottenKeysLogInterval.Milliseconds()
	if warn {
		l.forgotten = forgottenKeys{warnedAt: now}
	}
	l.mu.Unlock()
	if warn {
		l.logger.Warn("idempotency keys were forgotten before the end of idempotency_window, so a repeat of their requests is stored again",
			"topic", l.id.Topic, "partition", l.id.Partition, "over_the_limit", forgotten.byLimit, "removed_by_retention", forgotten.byRetention)
	}
}
