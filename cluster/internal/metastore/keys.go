package metastore

import (
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// keys builds the names of a cluster's keys. Its value is the cluster's prefix, without a trailing
// slash.
type keys string

func (k keys) cluster() string { return string(k) + "/cluster" }
func (k keys) state() string   { return string(k) + "/state/" }

// groups is outside state, so that a commit does not give every broker a new view.
func (k keys) groups() string { return string(k) + "/groups/" }

func (k keys) broker(id int) string          { return k.state() + meta.KindBrokers + "/" + strconv.Itoa(id) }
func (k keys) live(id int) string            { return k.state() + meta.KindLive + "/" + strconv.Itoa(id) }
func (k keys) controller() string            { return k.state() + meta.KindController }
func (k keys) draft(topicID string) string   { return k.state() + meta.KindDrafts + "/" + topicID }
func (k keys) deleted(topicID string) string { return k.state() + meta.KindDeleted + "/" + topicID }

// topic uses the name in lower case, so two topics cannot differ only in case. They would share a
// folder on a case-insensitive disk.
func (k keys) topic(name string) string {
	return k.state() + meta.KindTopics + "/" + strings.ToLower(name)
}

func (k keys) partitions(topicID string) string {
	return k.state() + meta.KindPartitions + "/" + topicID + "/"
}

func (k keys) partition(key meta.PartitionKey) string {
	return k.partitions(key.TopicID) + strconv.Itoa(key.Index)
}
