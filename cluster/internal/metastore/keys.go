package metastore

import (
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// etcdKeys builds the names of a cluster's keys. Its value is the cluster's prefix, without a
// trailing slash.
type etcdKeys string

func (k etcdKeys) cluster() string     { return string(k) + "/cluster" }
func (k etcdKeys) statePrefix() string { return string(k) + "/state/" }

// groupsPrefix is the prefix of the etcd keys of all consumer groups. It is outside the prefix that
// every broker watches, so that an offset commit does not give every broker a new view.
func (k etcdKeys) groupsPrefix() string { return string(k) + "/groups/" }

func (k etcdKeys) broker(id int) string {
	return k.statePrefix() + meta.KindBrokers + "/" + strconv.Itoa(id)
}
func (k etcdKeys) liveBroker(id int) string {
	return k.statePrefix() + meta.KindLive + "/" + strconv.Itoa(id)
}
func (k etcdKeys) controller() string { return k.statePrefix() + meta.KindController }
func (k etcdKeys) topicDraft(topicID string) string {
	return k.statePrefix() + meta.KindDrafts + "/" + topicID
}
func (k etcdKeys) topicDeletion(topicID string) string {
	return k.statePrefix() + meta.KindDeleted + "/" + topicID
}

// topic returns the etcd key of a topic. It uses the name in lower case, so two topics cannot
// differ only in case. They would share a folder on a case-insensitive disk.
func (k etcdKeys) topic(name string) string {
	return k.statePrefix() + meta.KindTopics + "/" + strings.ToLower(name)
}

func (k etcdKeys) partitions(topicID string) string {
	return k.statePrefix() + meta.KindPartitions + "/" + topicID + "/"
}

func (k etcdKeys) partition(key meta.PartitionKey) string {
	return k.partitions(key.TopicID) + strconv.Itoa(key.Index)
}
