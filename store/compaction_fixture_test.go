package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

var compacted = Policy{Compact: true}

// tableBatch returns a batch with a record for each of the words in changes. The word "a=1" gives the key a
// the value 1, and "a=" is a tombstone.
func tableBatch(idempotencyKey, changes string) Batch {
	var b Builder
	for word := range strings.FieldsSeq(changes) {
		key, value, _ := strings.Cut(word, "=")
		b.Add(&Record{KeyKind: TextKey, Key: []byte(key), Value: []byte(value), Deleted: value == ""})
	}
	return b.Finish(idempotencyKey)
}

// put appends and commits a batch for each argument.
func (r *fixture) put(batches ...string) {
	r.t.Helper()
	for _, changes := range batches {
		r.log.Commit(r.append(tableBatch("", changes)).Next)
	}
}

// putKeys gives the keys k<from> up to k<to> a value, a hundred in a batch.
func (r *fixture) putKeys(from, to int, value string) {
	r.t.Helper()
	for ; from < to; from += 100 {
		var words []string
		for i := from; i < min(from+100, to); i++ {
			words = append(words, fmt.Sprintf("k%d=%s", i, value))
		}
		r.put(strings.Join(words, " "))
	}
}

// rewriteAfter moves the clock forward and gives the background job one turn.
func (r *fixture) rewriteAfter(d time.Duration) {
	r.t.Helper()
	r.clock.Add(d.Milliseconds())
	must(r.t, r.log.rewrite(context.Background()))
}

func (r *fixture) tryCompact() error {
	r.log.Compact()
	return r.log.rewrite(context.Background())
}

func (r *fixture) compact() { r.t.Helper(); must(r.t, r.tryCompact()) }

// removeTombstones compacts the log, and then lets it remove every tombstone.
func (r *fixture) removeTombstones() {
	r.t.Helper()
	r.compact()
	r.log.AllowTombstoneRemoval(math.MaxInt64)
	r.rewriteAfter(r.policy.TombstoneRetention)
}

func (r *fixture) roll() {
	r.t.Helper()
	r.log.writeMu.Lock()
	defer r.log.writeMu.Unlock()
	must(r.t, r.log.rollIfActive(r.log.snapshot().active()))
}

func describe(r *Record) string {
	if r.Deleted {
		return fmt.Sprintf("%d:%s=", r.Offset, r.Key)
	}
	return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
}

func describeAll(batches []byte) string {
	var words []string
	for b := range Batches(batches) {
		for r := range b.Records() {
			words = append(words, describe(r))
		}
	}
	return strings.Join(words, " ")
}

// expectRecords checks the readable records, which are given in the form "0:a=1 3:b=".
func (r *fixture) expectRecords(want string) {
	r.t.Helper()
	data, _ := readAll(r.t, r.log)
	equal(r.t, "records", describeAll(data), want)
}

// get returns the key's latest committed record, or "" if it has none.
func (r *fixture) get(key string) string {
	r.t.Helper()
	b, err := r.log.ReadKey([]byte(key), 0)
	must(r.t, err)
	return describeAll(b)
}

// secretIsInAFile reports whether any of the log's files has the value "secret".
func (r *fixture) secretIsInAFile() bool {
	r.t.Helper()
	for _, path := range r.files("") {
		if bytes.Contains(r.readFile(path), []byte("secret")) {
			return true
		}
	}
	return false
}

func (r *fixture) expectNoFindings() {
	r.t.Helper()
	findings, err := InspectFS(r.fs, dataPath, nil)
	must(r.t, err)
	if len(findings) > 0 || r.log.State().Damaged {
		r.t.Fatalf("the log has the damage %v, and an inspection finds %+v", r.log.Damage(), findings)
	}
}

// copyFrom replicates the leader's offsets below to, as a follower does.
func (r *fixture) copyFrom(leader *fixture, to int64) error {
	for end := r.log.State().End; end < to; end = r.log.State().End {
		batches, _, err := leader.log.Read(nil, Query{From: end, To: to, Window: AllTime})
		if err = errors.Join(err, r.log.PrepareToCopy(leader.log.Compaction())); err != nil {
			return err
		}
		if err := r.log.Replicate(CutBatches(batches, end, to)); err != nil {
			return err
		}
	}
	r.log.Commit(leader.log.State().Committed)
	return nil
}

func (r *fixture) catchUp(leader *fixture) {
	r.t.Helper()
	must(r.t, r.copyFrom(leader, leader.log.State().End))
}

func (r *fixture) repairFrom(other *fixture) error {
	return r.log.RepairFrom(Span{0, math.MaxInt64}, func(from int64) ([]byte, Compaction, error) {
		batches, _, err := other.log.Read(nil, Query{From: from, To: math.MaxInt64, Window: AllTime})
		return batches, other.log.Compaction(), err
	})
}

// damageSegment spoils the first batch of a segment, and lets a read find that.
func (r *fixture) damageSegment(base int64) {
	r.t.Helper()
	r.edit(segmentPath(base), flipped(86))
	readAll(r.t, r.log)
	equal(r.t, "damaged", r.log.State().Damaged, true)
}

// withValidChecksums sets the lengths and the checksums of a batch to match its bytes.
func withValidChecksums(b []byte) []byte {
	le := binary.LittleEndian
	le.PutUint32(b[8:], uint32(len(b)))
	le.PutUint32(b[len(b)-frame.TrailerBytes:], uint32(len(b))^0xf5c1a97e)
	le.PutUint32(b[12:], frame.Checksum(b[frame.HeaderBytes:]))
	le.PutUint32(b, frame.Checksum(b[4:frame.HeaderBytes]))
	return b
}
