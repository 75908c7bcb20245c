package ingest

import (
	"fmt"

	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/rawjson"
)

// DecodeEnvelope decodes a body of the form {"records":[…]}, which this package calls an
// envelope. A blank body has no records.
func (r *Request) DecodeEnvelope(body []byte) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	if isBlank(body) {
		return nil
	}
	s := &r.scanner
	s.reset(body)
	hasRecords, err := r.openEnvelope()
	if err == nil && hasRecords {
		if err := r.readAndAddRecords(); err != nil {
			return err
		}
	}
	if err == nil {
		err = r.closeEnvelope()
	}
	if err != nil {
		return r.withBodyLine(err, "", s.tokenPositionFrom(s.offset), envelopeHint)
	}
	return nil
}

// DecodeBase64Envelope is like DecodeEnvelope, but each key and value that is not null is base64,
// and is stored as bytes.
func (r *Request) DecodeBase64Envelope(body []byte) error {
	r.allPlain, r.base64Fields = false, true
	return r.DecodeEnvelope(body)
}

// openEnvelope reads the body up to the first record. If the body has no array of records, it
// stops before the closing brace and returns false.
func (r *Request) openEnvelope() (hasRecords bool, err error) {
	s := &r.scanner
	if !s.consumeOpener('{') {
		return false, s.wrongTypeOrSyntaxError(errInvalid("not a JSON object; %s", envelopeHint))
	}
	if byteAt(s.input, s.nextTokenPosition()) == '}' {
		return false, nil
	}
	if name, err := r.readFieldName(); err != nil {
		return false, err
	} else if string(name) != "records" {
		return false, errInvalid("unknown field %.60q; %s", name, envelopeHint)
	}
	if byteAt(s.input, s.nextTokenPosition()) == 'n' {
		return false, s.read(new(jsonValue))
	}
	if !s.consumeOpener('[') {
		return false, s.wrongTypeOrSyntaxError(errInvalid("records is not an array; %s", envelopeHint))
	}
	return true, nil
}

func (r *Request) closeEnvelope() error {
	hasNext, err := r.scanner.consumeCommaOrCloser('}')
	if hasNext {
		var name []byte
		if name, err = r.readFieldName(); err == nil {
			err = errInvalid("unexpected field %.60q after records; %s", name, envelopeHint)
		}
	}
	if err == nil && !r.scanner.atEnd() {
		err = errInvalid("there is more after the closing brace; %s", envelopeHint)
	}
	return err
}

func (r *Request) readAndAddRecords() error {
	for {
		start := r.scanner.offset
		hasNext, err := r.scanner.consumeCommaOrCloser(']')
		if hasNext {
			err = r.readAndAddRecord()
		}
		if err != nil {
			return r.withBodyLine(err, fmt.Sprintf("records[%d]", len(r.recordPartitions)), r.scanner.tokenPositionFrom(start), envelopeHint)
		}
		if !hasNext {
			return nil
		}
	}
}

// DecodeRecordLines decodes NDJSON in which each line is a whole record.
func (r *Request) DecodeRecordLines(body []byte) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	for r.scanner.reset(body); !r.scanner.atEnd(); {
		start := r.scanner.offset
		if err := r.readAndAddRecord(); err != nil {
			return r.withBodyLine(err, fmt.Sprintf("record %d", len(r.recordPartitions)), r.scanner.tokenPositionFrom(start), recordHint)
		}
	}
	return nil
}

// readFieldName returns a member's name, which is valid until r.text is next used.
func (r *Request) readFieldName() ([]byte, error) {
	// The most common fields are matched without scanning.
	if name := r.scanner.consumeName(`"value":`); name != nil {
		return name, nil
	}
	if name := r.scanner.consumeName(`"key":`); name != nil {
		return name, nil
	}
	if name := r.scanner.consumeName(`"source":`); name != nil {
		return name, nil
	}
	if name := r.scanner.consumeName(`"sequence":`); name != nil {
		return name, nil
	}
	quoted, err := r.scanner.readMemberName()
	if err != nil {
		return nil, err
	}
	return rawjson.Unquote(quoted, &r.text), nil
}

// recordFields holds the JSON text of each field of a record. A field that the record lacks is
// nil.
type recordFields struct {
	key, keyBase64, value, valueBase64, headers, timestamp, partition, offset, delay, deliverAt, source, sequence, deleted []byte

	valueTraits rawjson.Traits
}

func (f *recordFields) byName(name []byte) *[]byte {
	switch string(name) {
	case "key":
		return &f.key
	case "key_base64":
		return &f.keyBase64
	case "value":
		return &f.value
	case "value_base64":
		return &f.valueBase64
	case "headers":
		return &f.headers
	case "timestamp":
		return &f.timestamp
	case "partition":
		return &f.partition
	case "delay":
		return &f.delay
	case "deliver_at":
		return &f.deliverAt
	case "source":
		return &f.source
	case "sequence":
		return &f.sequence
	case "deleted":
		return &f.deleted
	case "offset": // accepted so that an export can be produced again, but not stored
		return &f.offset
	default:
		return nil
	}
}

func isPresentAndNotNull(field []byte) bool { return field != nil && !isNull(field) }

// beginRecord forgets the previous record.
func (r *Request) beginRecord() {
	r.record, r.source = store.Record{}, nil
	r.useRequestDelivery()
}

func (r *Request) readAndAddRecord() error {
	if r.allPlain {
		var p plainRecord
		if r.allPlain = r.scanner.readPlainRecord(&p); r.allPlain {
			return r.addPlainRecord(&p)
		}
	}
	var f recordFields
	if err := r.readFields(&f); err != nil {
		return err
	}
	r.beginRecord()
	var err error
	if f.deleted == nil {
		err = r.setValueFromFields(&f)
	} else {
		err = r.setValueOrTombstone(&f)
	}
	if err == nil {
		err = r.setKeyFromFields(&f)
	}
	if err == nil && isPresentAndNotNull(f.headers) {
		err = r.setHeaders(f.headers)
	}
	if err == nil && isPresentAndNotNull(f.timestamp) {
		err = r.setTimestamp("timestamp", f.timestamp, timetext.ParseTimestamp)
	}
	if err == nil && (isPresentAndNotNull(f.delay) || isPresentAndNotNull(f.deliverAt)) {
		err = r.setDeliveryFromFields(&f)
	}
	if err == nil && (isPresentAndNotNull(f.source) || isPresentAndNotNull(f.sequence)) {
		err = r.setSourceFromFields(&f)
	}
	partition := r.target.Partition
	if err == nil && isPresentAndNotNull(f.partition) {
		partition, err = r.partitionFromField(f.partition, isPresentAndNotNull(f.offset))
	}
	if err != nil {
		return err
	}
	return r.addRecordToBatch(partition)
}

func (r *Request) readFields(f *recordFields) error {
	s := &r.scanner
	if !s.consumeOpener('{') {
		return s.wrongTypeOrSyntaxError(errInvalid("not a JSON object; %s", recordHint))
	}
	for {
		if hasNext, err := s.consumeCommaOrCloser('}'); !hasNext {
			return err
		}
		name, err := r.readFieldName()
		if err != nil {
			return err
		}
		field := f.byName(name)
		if field == nil {
			return errInvalid("unknown field %.60q; %s", name, recordHint)
		}
		if *field != nil {
			return errInvalid("field %q is given twice", name)
		}
		var v jsonValue
		if err := s.read(&v); err != nil {
			return err
		}
		if *field = v.text; field == &f.value {
			f.valueTraits = v.Traits
		}
	}
}

func (r *Request) setValueFromFields(f *recordFields) (err error) {
	switch binary := isPresentAndNotNull(f.valueBase64); {
	case binary && isPresentAndNotNull(f.value):
		return errInvalid("give value or value_base64, not both")
	case binary:
		r.value, err = r.decodeBase64(r.value, "value_base64", f.valueBase64)
		r.record.Binary, r.record.Value = true, r.value
		return err
	case r.base64Fields && isPresentAndNotNull(f.value):
		r.value, err = r.decodeBase64(r.value, "under this Content-Type, value", f.value)
		r.record.Binary, r.record.Value = true, r.value
		return err
	case f.value == nil:
		return errInvalid("a record needs value or value_base64")
	default:
		return r.setValue(f.value, f.valueTraits)
	}
}

func (r *Request) setKeyFromFields(f *recordFields) (err error) {
	switch binary := isPresentAndNotNull(f.keyBase64); {
	case binary && isPresentAndNotNull(f.key):
		return errInvalid("give key or key_base64, not both")
	case binary:
		r.key, err = r.decodeBase64(r.key, "key_base64", f.keyBase64)
		r.record.KeyKind, r.record.Key = store.BinaryKey, r.key
		return err
	case r.base64Fields && isPresentAndNotNull(f.key):
		r.key, err = r.decodeBase64(r.key, "under this Content-Type, key", f.key)
		r.record.KeyKind, r.record.Key = store.BinaryKey, r.key
		return err
	case isPresentAndNotNull(f.key):
		return r.setKey("key", f.key)
	default:
		return nil
	}
}
