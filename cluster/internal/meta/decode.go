package meta

import (
	"fmt"
	"maps"
	"path"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
)

// These are the kinds of etcd key under <prefix>/state/, which every broker watches. The comment on
// each gives the rest of the key and the type of its value.
const (
	KindBrokers    = "brokers"    // /<id>: Broker
	KindLive       = "live"       // /<id>: Live, attached to the broker's etcd lease
	KindController = "controller" // Controller, attached to the broker's etcd lease
	KindTopics     = "topics"     // /<name in lower case>: Topic
	KindPartitions = "partitions" // /<topic id>/<index>: Partition
	KindDrafts     = "drafts"     // /<topic id>: marks a topic that is being created, attached to an etcd lease
	KindDeleted    = "deleted"    // /<topic id>: Deletion
	KindQueues     = "queues"     // /<topic id>/<name>: Queue
)

// These are the keys under <prefix>/groups/<topic id>/<group>/. Waiting polls watch only the
// keys under GroupMembership. Offset commits never write those keys, so they wake no poll.
const (
	GroupMembership = "roster/"
	GroupStartKey   = GroupMembership + "charter" // GroupStart
	GroupLive       = GroupMembership + "live/"   // <member>: LiveMember, attached to the member's etcd lease
	GroupMembers    = "members/"                  // <member>: Member
	GroupClaims     = "claims/"                   // <partition>: Claim
)

// EtcdValue is the value of one etcd key, with the key's revisions and its etcd lease.
type EtcdValue struct {
	Value                       []byte
	Lease                       int64
	CreateRevision, ModRevision int64
}

// ViewEditor builds the next View, copying a topic's partitions only if it
// changes them.
type ViewEditor struct {
	next   *View
	copied map[string]bool
}

// Edit begins a new view as a copy of v.
func Edit(v *View) *ViewEditor {
	return &ViewEditor{copied: map[string]bool{}, next: &View{
		Level:      max(v.Level, Level1),
		Brokers:    clone(v.Brokers),
		Live:       clone(v.Live),
		Controller: v.Controller,
		Topics:     clone(v.Topics),
		Deleted:    clone(v.Deleted),
		partitions: clone(v.partitions),
		drafts:     clone(v.drafts),
		queues:     clone(v.queues),
	}}
}

// clone differs from maps.Clone in never returning nil.
func clone[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

// Apply updates the view with one changed key, given without the state prefix. kv is nil if the
// key was deleted. Unknown kinds of key are ignored.
func (e *ViewEditor) Apply(key string, kv *EtcdValue) error {
	if key == LevelKey {
		return e.setLevel(kv)
	}
	kind, name, _ := strings.Cut(key, "/")
	var err error
	switch v := e.next; kind {
	case KindBrokers:
		err = decodeOrDeleteByID(v.Brokers, name, kv, func(b *Broker) { b.Revision = kv.ModRevision })
	case KindLive:
		err = decodeOrDeleteByID(v.Live, name, kv, func(l *Live) {
			l.Level, l.Registration, l.Revision = max(l.Level, Level1), Registration(kv.Lease), kv.ModRevision
		})
	case KindController:
		v.Controller = Controller{}
		if kv != nil {
			v.Controller = Controller{Registration: Registration(kv.Lease), Term: kv.CreateRevision}
			err = json.Unmarshal(kv.Value, &v.Controller)
		}
	case KindTopics:
		err = decodeOrDelete(v.Topics, name, kv, func(t *Topic) { t.Revision = kv.ModRevision })
	case KindPartitions:
		err = editPerTopicRecord(e, v.partitions, key, func(partitions map[int]Partition, index string) error {
			return decodeOrDeleteByID(partitions, index, kv, func(p *Partition) { p.Revision = kv.ModRevision })
		})
	case KindQueues:
		err = editPerTopicRecord(e, v.queues, key, func(queues map[string]Queue, name string) error {
			return decodeOrDelete(queues, name, kv, func(q *Queue) { q.Revision = kv.ModRevision })
		})
	case KindDrafts:
		err = decodeOrDelete(v.drafts, name, kv, func(*struct{}) {})
	case KindDeleted:
		err = decodeOrDelete(v.Deleted, name, kv, func(*Deletion) {})
	}
	if err != nil {
		return fmt.Errorf("etcd key %q: %w", key, err)
	}
	return nil
}

// editPerTopicRecord handles a key of the form <kind>/<topic id>/<name>. It calls edit with the name
// and with a map of the topic's records of that kind that no earlier view shares.
func editPerTopicRecord[K comparable, V any](e *ViewEditor, byTopic map[string]map[K]V, key string, edit func(map[K]V, string) error) error {
	folder, name := path.Split(key)
	topicID := path.Base(folder)
	records := byTopic[topicID]
	if !e.copied[folder] || records == nil {
		records, e.copied[folder] = clone(records), true
		byTopic[topicID] = records
	}
	err := edit(records, name)
	if len(records) == 0 {
		delete(byTopic, topicID)
	}
	return err
}

// decodeOrDelete decodes kv into m[key], or deletes the entry if kv is nil. It calls stamp on the
// decoded value to fill in the fields that come from etcd, such as the revision.
func decodeOrDelete[K comparable, V any](m map[K]V, key K, kv *EtcdValue, stamp func(*V)) error {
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

func decodeOrDeleteByID[V any](m map[int]V, name string, kv *EtcdValue, stamp func(*V)) error {
	id, err := strconv.Atoi(name)
	if err != nil {
		return err
	}
	return decodeOrDelete(m, id, kv, stamp)
}

// Apply adds one key to the group, given without the group's prefix. Unknown kinds of key are
// ignored.
func (g *Group) Apply(key string, kv *EtcdValue) error {
	if key == GroupStartKey {
		g.Start = GroupStart{CreateRevision: kv.CreateRevision, Revision: kv.ModRevision}
		return json.Unmarshal(kv.Value, &g.Start)
	}
	switch cut := strings.LastIndexByte(key, '/') + 1; key[:cut] {
	case GroupLive:
		return decodeOrDelete(g.Live, key[cut:], kv, func(p *LiveMember) { p.Lease, p.Revision = Registration(kv.Lease), kv.ModRevision })
	case GroupMembers:
		return decodeOrDelete(g.Members, key[cut:], kv, func(m *Member) { m.Revision = kv.ModRevision })
	case GroupClaims:
		return decodeOrDeleteByID(g.Claims, key[cut:], kv, func(c *Claim) { c.Revision = kv.ModRevision })
	}
	return nil
}

// Finish returns the edited view as of the revision. The editor must not be used afterwards.
func (e *ViewEditor) Finish(revision int64) *View {
	e.next.Revision = revision
	e.next.markBrokersBelowClusterLevel()
	return e.next
}
