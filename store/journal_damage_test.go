package store

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/journal"
	"github.com/millrace-mq/millrace/store/memfs"
)

// A replica must know of its damage before it leads or confirms, and not only when the offsets are read.
func TestALostBlockOfTheJournalIsDamageAsSoonAsTheLogOpens(t *testing.T) {
	prepare := func() (*fixture, []Batch) {
		r := newJournaledFixture(t, Policy{})
		batches := r.fill(1, index.ChunkBytes)
		firstBlockBytes := len(r.readFile(r.journalFiles()[0]))
		batches = append(batches, r.fill(2, index.ChunkBytes)...)
		must(t, r.log.flushIndexes())
		r.fs.PowerLoss(0)
		r.edit(r.journalFiles()[0], func(data []byte) []byte { clear(data[:firstBlockBytes]); return data })
		return r, batches
	}
	r, _ := prepare()
	for n := range len(r.traceOps(r.open)) {
		r, batches := prepare()
		r.failFrom(n)
		_ = r.tryOpenDir()
		r.crash()
		equal(t, "damaged before any read", r.log.State().Damaged, true)
		r.expect(batches[1:], Span{0, 2})
	}
}

// blockAt returns a block with one entry that is valid at this position of a journal's first file.
func blockAt(t tester, position int, e journal.Entry) []byte {
	write := func(sizes ...int) []byte {
		r := &fixture{t: t, fs: memfs.New()}
		j, _, err := journal.Open(disk.New(r.fs, 1), "/journal", func(bool) error { return nil })
		must(t, err)
		for _, size := range sizes {
			must(t, j.Append([]journal.Write{{Entry: e, Batches: []frame.Frame{make([]byte, size)}}}))
		}
		return r.readFile("/journal/00000000000000000000.journal")
	}
	return write(position-len(write(0)), 1)[position:]
}

func TestAValueThatLooksLikeABlockOfTheJournalHidesNoEntry(t *testing.T) {
	entry := journal.Entry{Folder: orders.folderName(), Next: 1}
	write := func(value string) (r *fixture, acknowledged []Batch, tornAt int64) {
		r = newJournaledFixture(t, Policy{})
		acknowledged, tornAt = r.fill(2, 50), r.dir.JournalStats().SizeBytes
		r.append(batchOf("", value))
		r.fs.PowerLoss(0)
		return r, acknowledged, tornAt
	}
	placeholder := strings.Repeat("?", len(blockAt(t, 1000, entry)))
	r, _, _ := write(placeholder)
	position := bytes.Index(r.readFile(r.journalFiles()[0]), []byte(placeholder))

	r, acknowledged, tornAt := write(string(blockAt(t, position, entry)))
	r.edit(r.journalFiles()[0], func(data []byte) []byte { clear(data[tornAt:position]); return data })
	r.open()
	r.expect(acknowledged)
}

func TestInspectFindsTheJournalFromInsideAPartitionsFolder(t *testing.T) {
	r := newJournaledFixture(t, Policy{})
	want := join(r.fill(2, 50))
	r.dir.maintain()
	data := t.TempDir()
	must(t, os.CopyFS(data, r.fs.Snapshot(dataPath)))
	t.Chdir(filepath.Join(data, orders.folderName()))
	for _, path := range []string{".", filepath.Base(segmentPath(0))} {
		var got []byte
		findings, err := Inspect(path, func(_ string, _ int64, b Batch) error { got = append(got, b...); return nil })
		must(t, err)
		if len(findings) > 0 || !slices.Equal(got, want) {
			t.Fatalf("%s: found %+v and the batches %v", path, findings, spansOf(got))
		}
	}
}
