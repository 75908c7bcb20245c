package ingest

import (
	"unicode/utf8"

	"github.com/millrace-mq/millrace/store"
)

// This file has what compacted topics add: tombstones, the rule that a key decides its record's
// partition, and the records of the key routes.

const oneValueHint = "the body must be one JSON value, with quotes if it is a string, or bytes under Content-Type: application/octet-stream"

// DecodeJSONOfKey makes one record of a key and a body that holds one JSON value.
func (r *Request) DecodeJSONOfKey(key, body []byte) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	s := &r.scanner
	if s.reset(body); s.atEnd() {
		return errInvalid("the body is empty; %s", oneValueHint)
	}
	var v jsonValue
	if err := s.readTopLevel(&v); err != nil {
		return r.withBodyLine(err, "", 0, oneValueHint)
	}
	if !s.atEnd() {
		return errInvalid("line %d: there is more after the first value; %s", r.lineAt(s.tokenPositionFrom(s.offset)), oneValueHint)
	}
	if err := r.setValue(v.text, v.Traits); err != nil {
		return err
	}
	return r.addWithKey(key)
}

// DecodeBinaryOfKey makes one record of a key and the whole body.
func (r *Request) DecodeBinaryOfKey(key, body []byte) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	r.record.Binary, r.record.Value = true, body
	return r.addWithKey(key)
}

// AddTombstone makes a tombstone for a key. It counts as the Request's decoding method.
func (r *Request) AddTombstone(key []byte) error {
	r.beginDecoding(nil)
	defer r.endDecoding()
	r.record.Deleted = true
	return r.addWithKey(key)
}

// addWithKey adds r.record under a key, which is stored as text if it is valid UTF-8.
func (r *Request) addWithKey(key []byte) error {
	if r.record.KeyKind, r.record.Key = store.TextKey, key; !utf8.Valid(key) {
		r.record.KeyKind = store.BinaryKey
	}
	return r.addRecordToBatch(AnyPartition)
}

// setValueOrTombstone is setValueFromFields for a record that has the field deleted.
func (r *Request) setValueOrTombstone(f *recordFields) error {
	switch deleted := string(f.deleted); {
	case deleted == "false" || deleted == "null":
		return r.setValueFromFields(f)
	case deleted != "true":
		return errInvalid("deleted must be true or false, not %.40s", f.deleted)
	case isPresentAndNotNull(f.value) || isPresentAndNotNull(f.valueBase64):
		return errInvalid("a tombstone has no value; leave out either deleted or the value")
	case !isPresentAndNotNull(f.key) && !isPresentAndNotNull(f.keyBase64):
		return errInvalid("a tombstone needs key or key_base64")
	}
	r.record.Deleted = true
	return nil
}

// partitionInCompactedTopic returns the partition of r.record's key. It refuses a record that has no
// key or that asks for another partition, since compaction compares keys only within a partition.
func (r *Request) partitionInCompactedTopic(asked int) (int, error) {
	if r.record.KeyKind == store.NoKey {
		return 0, errInvalid("the topic is compacted, so every record needs a key")
	}
	partition := r.pickPartition()
	if asked != AnyPartition && asked != partition {
		return 0, errInvalid("the topic is compacted, so key %.60q must go to partition %d, not %d; leave the partition out", r.record.Key, partition, asked)
	}
	return partition, nil
}
