package ingest

import (
	"bytes"
	"math"
	"strconv"

	"github.com/millrace-mq/millrace/cluster"
)

// requestSource is what a Request knows about one of the sources that its records name.
type requestSource struct {
	name []byte
	// sequence is that of the source's latest record. The marks are kept by partition, but a
	// sequence may not go down anywhere in a request.
	sequence int64
	// keylessPartition is the partition for the source's records that have no key.
	keylessPartition int
}

// setSourceFromFields checks the record's source and sequence, and sets r.source. At least one of
// the two fields must be set.
func (r *Request) setSourceFromFields(f *recordFields) error {
	switch {
	case !isPresentAndNotNull(f.sequence):
		return errInvalid("source needs sequence too")
	case !isPresentAndNotNull(f.source):
		return errInvalid("sequence needs source too")
	case f.source[0] != '"':
		return errInvalid("source must be a string, not %.40s", f.source)
	}
	sequence, err := strconv.ParseInt(string(f.sequence), 10, 64)
	if err != nil || sequence < 0 {
		return errInvalid("sequence must be a whole number from 0 to %d, not %.40s", int64(math.MaxInt64), f.sequence)
	}
	return r.setSource(r.unquoteIfString(f.source), sequence)
}

// setSource sets r.source. The sequence must not be negative.
func (r *Request) setSource(name []byte, sequence int64) error {
	source, err := r.sourceNamed(name)
	if err != nil {
		return err
	}
	if sequence < source.sequence {
		return errInvalid("sequence %d of source %q follows %d; within a request, a source's sequences may not go down", sequence, source.name, source.sequence)
	}
	source.sequence, r.source, r.lastSource = sequence, source, source
	return nil
}

// sourceNamed returns the request's entry for a source. It checks the name when it first meets it.
func (r *Request) sourceNamed(name []byte) (*requestSource, error) {
	if r.lastSource != nil && bytes.Equal(r.lastSource.name, name) {
		return r.lastSource, nil
	}
	if source := r.sources[string(name)]; source != nil {
		return source, nil
	}
	text := string(name)
	if err := cluster.CheckSourceName(text); err != nil {
		return nil, err
	}
	if r.sources == nil {
		r.sources = map[string]*requestSource{}
	}
	source := &requestSource{name: []byte(text), keylessPartition: PartitionFor(name, r.target.Partitions)}
	r.sources[text] = source
	return source, nil
}
