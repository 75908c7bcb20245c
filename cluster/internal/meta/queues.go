package meta

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Queue holds a work queue's settings. Everything else about the queue is in its
// log, which is the only partition of an internal topic.
type Queue struct {
	Name string `json:"name"`
	ID   string `json:"id"`

	LeaseMS      int64  `json:"lease_ms"`
	MaxAttempts  int    `json:"max_attempts"`
	BackoffMinMS int64  `json:"backoff_min_ms"`
	BackoffMaxMS int64  `json:"backoff_max_ms"`
	Ordered      bool   `json:"ordered"`
	Filter       string `json:"filter,omitzero"`
	MaxInFlight  int    `json:"max_in_flight"`
	Paused       bool   `json:"paused,omitzero"`
	// PausedReason says why the queue is paused, if no request paused it.
	PausedReason string `json:"paused_reason,omitzero"`
	// Push is nil unless the queue sends its records to a URL.
	Push *Push `json:"push,omitzero"`

	// Start is where the queue was asked to begin: "earliest", "latest" or an RFC 3339 time.
	Start string `json:"start"`
	// Starts holds the offset at which the queue began in each partition, as worked out from Start.
	// Partitions that began at offset 0 are left out.
	Starts []EpochPosition `json:"starts,omitempty"`

	Revision int64 `json:"-"`
}

// queueSegmentBytes is the segment size of a queue's log. It is small because old entries can only
// be deleted a whole segment at a time.
const queueSegmentBytes = 4 << 20

// LogKey returns the key of the queue's log, given the id of the queue's topic.
func (q Queue) LogKey(topicID string) PartitionKey {
	return PartitionKey{TopicID: topicID + "." + q.ID}
}

// LogTopic returns the internal topic that holds the queue's log. It is not stored
// in etcd: its replicas and min_in_sync always follow those of the queue's topic.
func (q Queue) LogTopic(parent Topic) Topic {
	return Topic{
		Name: "_queue." + q.ID, ID: q.LogKey(parent.ID).TopicID, Partitions: 1,
		Replicas: parent.Replicas, MinInSync: parent.MinInSync, SegmentBytes: queueSegmentBytes,
		Revision: parent.Revision, Queue: q.Name, QueueTopic: parent.Name,
	}
}

// UserTopicID returns the id of the queue's topic if id is that of a queue's log. Otherwise it returns id.
func UserTopicID(id string) string {
	topicID, _, _ := strings.Cut(id, ".")
	return topicID
}

// UserVisibleName returns the name by which users know the topic. For a queue's log, that is the
// name of the queue's topic.
func (t Topic) UserVisibleName() string {
	if t.Queue != "" {
		return t.QueueTopic
	}
	return t.Name
}

// DescribePartition names one of the topic's partitions for a message to a user.
func (t Topic) DescribePartition(index int) string {
	if t.Queue != "" {
		return fmt.Sprintf("the log of queue %q of topic %q", t.Queue, t.QueueTopic)
	}
	return fmt.Sprintf("partition %d of topic %q", index, t.Name)
}

// Queue looks a queue up by its topic's id and its own name.
func (v *View) Queue(topicID, name string) (Queue, bool) {
	q, ok := v.queues[topicID][name]
	return q, ok
}

// Queues returns a topic's queues, sorted by name.
func (v *View) Queues(topicID string) []Queue {
	queues := make([]Queue, 0, len(v.queues[topicID]))
	for _, q := range v.queues[topicID] {
		queues = append(queues, q)
	}
	slices.SortFunc(queues, func(a, b Queue) int { return strings.Compare(a.Name, b.Name) })
	return queues
}

// TopicsAndQueueLogs yields every topic, and the internal topic of every queue.
func (v *View) TopicsAndQueueLogs() iter.Seq[Topic] {
	return func(yield func(Topic) bool) {
		for _, topic := range v.Topics {
			if !yield(topic) {
				return
			}
			for _, q := range v.queues[topic.ID] {
				if !yield(q.LogTopic(topic)) {
					return
				}
			}
		}
	}
}

// DeletionCovers reports whether the deletion order that is stored under orderID covers the
// logs of a topic. The order for a topic also covers the logs of that topic's queues.
func DeletionCovers(orderID, topicID string) bool {
	return orderID == topicID || orderID == UserTopicID(topicID)
}

// DeletionPending reports whether the broker has an order to delete its logs of a topic.
func (v *View) DeletionPending(topicID string, broker int) bool {
	return slices.Contains(v.Deleted[topicID].Pending, broker) || slices.Contains(v.Deleted[UserTopicID(topicID)].Pending, broker)
}
