package meta

import (
	"strconv"
	"strings"
)

// The kinds of key under <prefix>/state/, which every broker watches.
const (
	kindBrokers    = "brokers"    // /<id>: Broker
	kindLive       = "live"       // /<id>: Live, on the broker's lease
	kindController = "controller" // Controller, on the broker's lease
	kindTopics     = "topics"     // /<name in lower case>: Topic
	kindPartitions = "partitions" // /<topic id>/<index>: Partition
	kindDrafts     = "drafts"     // /<topic id>: a creation under way, on a lease
	kindDeleted    = "deleted"    // /<topic id>: Deletion
)

// keys is the cluster's prefix, without a closing slash.
type keys string

func (k keys) cluster() string { return string(k) + "/cluster" }
func (k keys) state() string   { return string(k) + "/state/" }

// groups lies outside state, so that commits do not wake every broker.
func (k keys) groups() string { return string(k) + "/groups/" }

func (k keys) broker(id int) string          { return k.state() + kindBrokers + "/" + strconv.Itoa(id) }
func (k keys) live(id int) string            { return k.state() + kindLive + "/" + strconv.Itoa(id) }
func (k keys) controller() string            { return k.state() + kindController }
func (k keys) draft(topicID string) string   { return k.state() + kindDrafts + "/" + topicID }
func (k keys) deleted(topicID string) string { return k.state() + kindDeleted + "/" + topicID }

// topic folds case, so that two names that would share a folder on a
// case-insensitive disk compete for one key.
func (k keys) topic(name string) string { return k.state() + kindTopics + "/" + strings.ToLower(name) }

func (k keys) partitions(topicID string) string {
	return k.state() + kindPartitions + "/" + topicID + "/"
}

func (k keys) partition(key PartitionKey) string {
	return k.partitions(key.TopicID) + strconv.Itoa(key.Index)
}
