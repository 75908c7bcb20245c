package meta

import (
	"fmt"
	"iter"
	"maps"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// View is the metadata as it stood at one revision. It never changes.
type View struct {
	Revision   int64
	Brokers    map[int]Broker
	Live       map[int]Live
	Controller Controller
	// Topics is keyed by name in lower case.
	Topics map[string]Topic
	// Deleted is keyed by topic id.
	Deleted map[string]Deletion

	partitions map[string]map[int]Partition // by topic id, then index
	drafts     map[string]struct{}
}

// Placed is a partition with its topic.
type Placed struct {
	Key   PartitionKey
	Topic Topic
	Partition
}

// Quorum returns the fewest copies that may stand behind an acknowledgement
// in the partition.
func (p Placed) Quorum() int { return p.Topic.QuorumOf(len(p.Replicas) - len(p.Adding)) }

// Topic looks a topic up by its exact name.
func (v *View) Topic(name string) (Topic, bool) {
	topic, ok := v.Topics[strings.ToLower(name)]
	return topic, ok && topic.Name == name
}

// Partition returns a partition's record, or the zero one.
func (v *View) Partition(key PartitionKey) Partition { return v.partitions[key.TopicID][key.Index] }

// Partitions yields every partition of every topic.
func (v *View) Partitions() iter.Seq[Placed] { return v.PartitionsOf(maps.Values(v.Topics)) }

// PartitionsOf yields the partitions of these topics, in order.
func (v *View) PartitionsOf(topics iter.Seq[Topic]) iter.Seq[Placed] {
	return func(yield func(Placed) bool) {
		for topic := range topics {
			partitions := v.partitions[topic.ID]
			for index := range topic.Partitions {
				if !yield(Placed{PartitionKey{topic.ID, index}, topic, partitions[index]}) {
					return
				}
			}
		}
	}
}

// Leader returns p's leader, or 0 if it has none or the registration under
// which it was elected has ended.
func (v *View) Leader(p Partition) int {
	if v.Live[p.Leader].Registration != p.LeaderRegistration {
		return 0
	}
	return p.Leader
}

// LiveInSync counts the members of p's in-sync set that are live.
func (v *View) LiveInSync(p Partition) (n int) {
	for _, id := range p.ISR {
		if _, live := v.Live[id]; live {
			n++
		}
	}
	return n
}

// Abandoned returns the ids of topics whose creation stopped halfway and can
// no longer commit.
func (v *View) Abandoned() []string {
	unclaimed := maps.Clone(v.partitions)
	for _, topic := range v.Topics {
		delete(unclaimed, topic.ID)
	}
	var ids []string
	for id := range unclaimed {
		if _, underWay := v.drafts[id]; !underWay {
			ids = append(ids, id)
		}
	}
	return ids
}

// editor builds the next View, copying a topic's partitions only if it
// changes them.
type editor struct {
	next   *View
	copied map[string]bool
}

func edit(v *View) *editor {
	return &editor{copied: map[string]bool{}, next: &View{
		Brokers:    clone(v.Brokers),
		Live:       clone(v.Live),
		Controller: v.Controller,
		Topics:     clone(v.Topics),
		Deleted:    clone(v.Deleted),
		partitions: clone(v.partitions),
		drafts:     clone(v.drafts),
	}}
}

// clone differs from maps.Clone in never returning nil.
func clone[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

// apply takes in one key, given without the state prefix; kv is nil if the
// key was deleted. Kinds that it does not know are passed over.
func (e *editor) apply(key string, kv *mvccpb.KeyValue) error {
	kind, name, _ := strings.Cut(key, "/")
	var err error
	switch v := e.next; kind {
	case kindBrokers:
		err = setByID(v.Brokers, name, kv, func(b *Broker) { b.Revision = kv.ModRevision })
	case kindLive:
		err = setByID(v.Live, name, kv, func(l *Live) { l.Registration, l.Revision = Registration(kv.Lease), kv.ModRevision })
	case kindController:
		v.Controller = Controller{}
		if kv != nil {
			v.Controller = Controller{Registration: Registration(kv.Lease), Term: kv.CreateRevision}
			err = json.Unmarshal(kv.Value, &v.Controller)
		}
	case kindTopics:
		err = set(v.Topics, name, kv, func(t *Topic) { t.Revision = kv.ModRevision })
	case kindPartitions:
		err = e.setPartition(name, kv)
	case kindDrafts:
		err = set(v.drafts, name, kv, func(*struct{}) {})
	case kindDeleted:
		err = set(v.Deleted, name, kv, func(*Deletion) {})
	}
	if err != nil {
		return fmt.Errorf("etcd key %q: %w", key, err)
	}
	return nil
}

func (e *editor) setPartition(name string, kv *mvccpb.KeyValue) error {
	topicID, index, _ := strings.Cut(name, "/")
	partitions := e.next.partitions[topicID]
	if !e.copied[topicID] || partitions == nil {
		partitions, e.copied[topicID] = clone(partitions), true
		e.next.partitions[topicID] = partitions
	}
	err := setByID(partitions, index, kv, func(p *Partition) { p.Revision = kv.ModRevision })
	if len(partitions) == 0 {
		delete(e.next.partitions, topicID)
	}
	return err
}

// set decodes kv into m[key], letting stamp add what etcd knows of the key.
func set[K comparable, V any](m map[K]V, key K, kv *mvccpb.KeyValue, stamp func(*V)) error {
	if kv == nil {
		delete(m, key)
		return nil
	}
	var value V
	if err := json.Unmarshal(kv.Value, &value); err != nil {
		return err
	}
	stamp(&value)
	m[key] = value
	return nil
}

func setByID[V any](m map[int]V, name string, kv *mvccpb.KeyValue, stamp func(*V)) error {
	id, err := strconv.Atoi(name)
	if err != nil {
		return err
	}
	return set(m, id, kv, stamp)
}
