package queue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/push"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/replica"
)

// Config is what a broker's queues need.
type Config struct {
	Cache *metastore.Cache
	// Client is used only to pause a queue whose push endpoint is gone.
	Client *metastore.Client
	// DialPush opens every connection to a push endpoint.
	DialPush push.DialFunc
	// Source reads the queues' topics.
	Source reader.Source
	// MaxOpenPerQueue and MaxOpenPerBroker limit the open records. At a limit, a queue stops reading its topic.
	MaxOpenPerQueue, MaxOpenPerBroker int64
	Logger                            *slog.Logger
	// Now returns the time of day, by which records become due and leases end.
	Now func() time.Time
}

// Owners runs the queues whose logs one broker leads. It is safe for concurrent use.
type Owners struct {
	Config
	// openRecords is the total over all those queues, as of the end of each one's latest round.
	openRecords atomic.Int64
	// dueScans limits how many searches for the earliest due time of unread records run at once,
	// over all of this broker's queues.
	dueScans *semaphore.Weighted

	mu    sync.RWMutex
	byLog map[meta.PartitionKey]*owner
}

// NewOwners returns an Owners that runs no queue yet.
func NewOwners(c Config) *Owners {
	return &Owners{Config: c, dueScans: semaphore.NewWeighted(parallelDueScans), byLog: map[meta.PartitionKey]*owner{}}
}

// RunIfQueueLog is the hook for replica.Config.OnLead. If the partition is a queue's log, it runs
// that queue until ctx ends.
func (s *Owners) RunIfQueueLog(ctx context.Context, leader *replica.Leader) {
	key := leader.Key()
	topicName, queueName, found := findQueue(s.Cache.View(), key)
	if !found {
		return
	}
	o := newOwner(ctx, s, leader, topicName, queueName)
	s.mu.Lock()
	// RunIfQueueLog may be called for two successive leaderships of the same log in either order. Only the
	// later one's ctx is still live.
	if ctx.Err() == nil {
		s.byLog[key] = o
	}
	s.mu.Unlock()

	o.run(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byLog[key] == o {
		delete(s.byLog, key)
	}
}

func findQueue(view *meta.View, log meta.PartitionKey) (topicName, queueName string, found bool) {
	topicID := meta.UserTopicID(log.TopicID)
	if topicID == log.TopicID {
		return "", "", false
	}
	for _, topic := range view.Topics {
		if topic.ID != topicID {
			continue
		}
		for _, q := range view.Queues(topicID) {
			if q.LogKey(topicID) == log {
				return topic.Name, q.Name, true
			}
		}
	}
	return "", "", false
}

func (s *Owners) owner(log meta.PartitionKey) (*owner, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if o := s.byLog[log]; o != nil {
		return o, nil
	}
	return nil, errNotOwner
}

// A broker divides valueMemoryBytes among its queues, for the records that they have read and not
// yet delivered. The other two constants are the smallest and the largest share that one queue may
// get.
const valueMemoryBytes, minShareBytes, maxShareBytes = 256 << 20, 256 << 10, 16 << 20

func (s *Owners) memoryShareBytes() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return min(max(valueMemoryBytes/max(len(s.byLog), 1), minShareBytes), maxShareBytes)
}
