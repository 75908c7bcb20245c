package simetcd

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// noEnd, as the end of a range, means every key from the range's first one on.
const noEnd = "\x00"

// keyRange is the keys from first up to but not including end, or only first if end is empty.
type keyRange struct{ first, end string }

var allKeys = keyRange{"", noEnd}

func rangeOf(request interface {
	GetKey() []byte
	GetRangeEnd() []byte
}) keyRange {
	return keyRange{string(request.GetKey()), string(request.GetRangeEnd())}
}

func (r keyRange) contains(key string) bool {
	if r.end == "" {
		return key == r.first
	}
	return key >= r.first && (r.end == noEnd || key < r.end)
}

// store holds the keys and their history since the last compaction. A KeyValue or Event is never
// changed once it is stored, so replies share them.
type store struct {
	// revision includes the transaction in progress as soon as that has changed a key.
	revision, compacted int64
	// keys lists the keys of versions in order.
	keys []string
	// versions holds each key's values, oldest first. One whose Version is 0 marks a deletion.
	versions map[string][]*mvccpb.KeyValue
	// history holds the committed events, and uncommitted those of the transaction in progress.
	history, uncommitted []*mvccpb.Event
}

func newStore() store {
	return store{revision: 1, compacted: -1, versions: map[string][]*mvccpb.KeyValue{}}
}

func (s *store) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: s.revision} }

// valueAt returns a key's value at a revision, or nil if it had none.
func (s *store) valueAt(key string, revision int64) *mvccpb.KeyValue {
	for _, kv := range slices.Backward(s.versions[key]) {
		if kv.ModRevision > revision {
			continue
		}
		if kv.Version == 0 {
			return nil
		}
		return kv
	}
	return nil
}

// read returns the values in a range at a revision, in the order of their keys.
func (s *store) read(r keyRange, revision int64) (kvs []*mvccpb.KeyValue) {
	i, _ := slices.BinarySearch(s.keys, r.first)
	for ; i < len(s.keys) && r.contains(s.keys[i]); i++ {
		if kv := s.valueAt(s.keys[i], revision); kv != nil {
			kvs = append(kvs, kv)
		}
	}
	return kvs
}

// put stores a value and returns the one that it replaces, if any.
func (s *store) put(key, value []byte, leaseID int64) (previous *mvccpb.KeyValue) {
	previous = s.valueAt(string(key), s.revision)
	kv := &mvccpb.KeyValue{Key: key, Value: value, Lease: leaseID, Version: previous.GetVersion() + 1}
	s.record(&mvccpb.Event{Type: mvccpb.Event_PUT, Kv: kv})
	if kv.CreateRevision = previous.GetCreateRevision(); previous == nil {
		kv.CreateRevision = s.revision
	}
	return previous
}

func (s *store) delete(kv *mvccpb.KeyValue) {
	s.record(&mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: kv.Key}})
}

// record adds a change to the transaction in progress, and gives it that transaction's revision.
func (s *store) record(event *mvccpb.Event) {
	if len(s.uncommitted) == 0 {
		s.revision++
	}
	event.Kv.ModRevision = s.revision
	s.uncommitted = append(s.uncommitted, event)
	key := string(event.Kv.Key)
	if i, found := slices.BinarySearch(s.keys, key); !found {
		s.keys = slices.Insert(s.keys, i, key)
	}
	s.versions[key] = append(s.versions[key], event.Kv)
}

// commit ends the transaction in progress and returns its events.
func (s *store) commit() []*mvccpb.Event {
	events := s.uncommitted
	s.history, s.uncommitted = append(s.history, events...), nil
	return events
}

// compact discards what no read or watch from revision on can see.
func (s *store) compact(revision int64) {
	s.compacted = revision
	s.history = slices.DeleteFunc(s.history, func(e *mvccpb.Event) bool { return e.Kv.ModRevision < revision })
	s.keys = slices.DeleteFunc(s.keys, func(key string) bool {
		visible := s.valueAt(key, revision)
		s.versions[key] = slices.DeleteFunc(s.versions[key], func(kv *mvccpb.KeyValue) bool {
			return kv.ModRevision <= revision && kv != visible
		})
		if len(s.versions[key]) > 0 {
			return false
		}
		delete(s.versions, key)
		return true
	})
}
