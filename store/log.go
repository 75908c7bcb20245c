package store

import (
	"log/slog"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
	"github.com/millrace-mq/millrace/store/internal/reserve"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/iolock"
)

// NoEpoch is the epoch of a log that holds no batch.
const NoEpoch int32 = index.NoEpoch

// Span is the range of offsets from First up to, but not including, Next.
type Span struct{ First, Next int64 }

// State describes a log at one moment.
type State struct {
	Start     int64 // Start is the first offset in the log.
	End       int64 // End is the offset after the last fsynced record.
	Committed int64 // Committed is the high watermark. It lies between Start and End.
	SizeBytes int64
	LastEpoch int32 // LastEpoch is the leader epoch of the last batch, or NoEpoch if the log is empty.
	Damaged   bool  // Damaged is true if offsets or marks are known to be lost. See Log.Damage and Log.BaseMarks.
	Failed    bool  // Failed is true if a write or fsync failed and the log has not yet recovered.
}

// Segment describes one of a log's files.
type Segment struct {
	BaseOffset int64
	SizeBytes  int64
	LastAppend int64 // LastAppend is the latest append time in epoch milliseconds, or 0 if there is no batch.
}

// dirResources holds what all the logs of a data folder share.
type dirResources struct {
	disk        *disk.Disk
	reserve     *reserve.Reserve
	logger      *slog.Logger
	onSync      func(time.Duration) // onSync may be nil.
	now         func() time.Time
	journal     journalFlusher
	format      atomic.Int32 // format is the data folder's format, apart from the journal.
	raiseFormat func() error // raiseFormat is the data folder's RaiseFormat.
	// raiseFormatForOpenLog is raiseFormat for a caller that holds a lock for which closing the log waits.
	raiseFormatForOpenLog func() error
	codec                 frame.CachingCodec
	rewriteLimiter        *rate.Limiter
	wakeRewriter          chan struct{} // A value on wakeRewriter ends the background job's pause.
	counters              rewriteCounters
	indexedKeys           atomic.Int64 // indexedKeys counts the keys that the key indexes hold in memory.
	// keysForgottenEarly is the count that Dir.KeysForgottenEarly returns.
	keysForgottenEarly atomic.Int64
}

// Log is one partition's log. It is safe for concurrent use, and has no goroutine of its own.
//
// Truncate and Reset update the fields in memory first, and reconcile then changes the files to match.
// If that fails, the log refuses writes until a later reconcile succeeds.
type Log struct {
	*dirResources
	id         PartitionID
	dir        string
	folderName string // folderName and topicSum name the log in the journal.
	topicSum   uint32
	folder     *segment.Folder
	keyFolder  keyindex.Folder

	// Locks are taken in the order of the fields below.
	repairMu     iolock.Mutex // repairMu allows one Repair at a time.
	rewriteMu    iolock.Mutex // The background job holds rewriteMu while it works on the log. See stopRewrites.
	keyIndexMu   iolock.Mutex // Lookups hold keyIndexMu for reading. Changing keyIndex holds it for writing.
	adminMu      iolock.Mutex // adminMu is held to replace or drop segments, or to write an index.
	writeMu      iolock.Mutex // writeMu is held to write to the active (last) segment or to add a segment.
	readMu       iolock.Mutex // Reads hold readMu for reading. Removing or replacing a segment holds it for writing.
	checkpointMu iolock.Mutex
	mu           sync.Mutex // mu guards policy and the fields after it. It is never held during I/O.

	keyIndex     *keyindex.Index  // keyIndex is nil until it is needed.
	checkpoint   *checkpoint.File // checkpoint is guarded by checkpointMu.
	folderSynced bool             // folderSynced is set by syncCheckpointAndFolderOnce and guarded by writeMu.
	// holder is true if the active segment may have a tail, and journalFailed if the journal may have a
	// failed write of this log. Both are guarded by writeMu.
	holder, journalFailed bool
	// generation tells the log's entries in the journal from void ones. Changing it takes writeMu and mu.
	generation uint64
	// usedJournal is set by each write through the journal, and cleared by maintenance. indexDelay, which
	// adminMu guards, counts the rounds in a row in which maintenance has put off the indexes.
	usedJournal atomic.Bool
	indexDelay  int
	// markSnapshots holds, in order, the offsets of the snapshots of the marks, apart from the base
	// snapshot. It is guarded by adminMu.
	markSnapshots []int64

	policy Policy
	// segments is never empty. Snapshots share it, so its elements are never overwritten.
	segments    []*segment.Segment
	sealedBytes int64 // sealedBytes is the total size of all segments except the active one.
	damage      []CorruptError
	synced      logEnd // synced is the end of the fsynced batches.
	queued      logEnd // queued is the end of all batches that have offsets, fsynced or not.
	committed   int64  // committed is the high watermark.
	lastAppend  int64  // lastAppend is the latest append time assigned, in epoch milliseconds.
	// waiting is the flush group that new writes join, and flushing is the one being written.
	// Either may be nil.
	waiting      *flushGroup
	flushing     *flushGroup
	keys         *idempotencyKeyTables
	forgotten    forgottenKeys
	marks        marksState
	compaction   Compaction
	rewrites     rewriteState
	check        checkpoint.Check
	indexPending bool  // indexPending is true if a segment may have index entries that are not on disk yet.
	resetting    bool  // resetting is true while Reset has not yet deleted the old segment files.
	failure      error // failure is the reason why the log refuses writes, or nil.
	closing      bool  // closing is true once close has begun. The high watermark is then final.
	closed       bool
}

// logEnd is the offset after a log's last batch, together with that batch's leader epoch.
type logEnd struct {
	offset int64
	epoch  int32
}

// State returns the log's current offsets, size and health. It never waits for I/O.
func (l *Log) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return State{
		Start: l.startOffset(), End: l.synced.offset, Committed: l.committed, SizeBytes: l.sizeBytes(),
		LastEpoch: l.synced.epoch, Damaged: l.damaged(), Failed: l.failure != nil,
	}
}

// End returns only the End field of State, and is cheaper.
func (l *Log) End() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.synced.offset
}

// Faults returns only the Damaged and Failed fields of State. It is cheaper than State, for callers
// that poll every log.
func (l *Log) Faults() (damaged, failed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.damaged(), l.failure != nil
}

// Commit raises the high watermark to offset, or to End if that is lower. It never waits for I/O,
// because the value is stored with the next checkpoint. Retention drops nothing at or past the high
// watermark. Once the log has begun to close, Commit does nothing, because no checkpoint would store
// the new value.
func (l *Log) Commit(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing {
		l.committed = max(l.committed, min(offset, l.synced.offset))
	}
}

// Segments describes the log's files, oldest first.
func (l *Log) Segments() []Segment {
	segments := l.snapshot().segments
	infos := make([]Segment, len(segments))
	for i, s := range segments {
		infos[i] = Segment{BaseOffset: s.Base(), SizeBytes: s.Size(), LastAppend: s.Summary().LastAppend}
	}
	return infos
}

// Callers of startOffset, activeSegment, sizeBytes, damaged and setSegments must hold mu.

func (l *Log) startOffset() int64              { return l.segments[0].Base() }
func (l *Log) activeSegment() *segment.Segment { return l.segments[len(l.segments)-1] }
func (l *Log) sizeBytes() int64                { return l.sealedBytes + l.activeSegment().Size() }
func (l *Log) damaged() bool                   { return len(l.damage) > 0 || l.marks.base.lost }

// setSegments replaces the segment list and recomputes the fields that are derived from it. The new
// slice must not share memory with any snapshot.
func (l *Log) setSegments(segments []*segment.Segment) {
	l.segments, l.damage, l.indexPending = segments, damageIn(segments), true
	l.marks.unloadIfIncomplete()
	l.sealedBytes = 0
	for _, s := range segments[:len(segments)-1] {
		l.sealedBytes += s.Size()
	}
}

// logSnapshot is a log's segment list and end at one moment. To read the segments' files, a caller
// must hold readMu or adminMu from before it takes the snapshot until it has finished reading.
type logSnapshot struct {
	segments []*segment.Segment
	damage   []CorruptError
	end      logEnd
	closed   bool
}

func (l *Log) snapshot() logSnapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return logSnapshot{segments: l.segments, damage: l.damage, end: l.synced, closed: l.closed}
}

func (v logSnapshot) start() int64             { return v.segments[0].Base() }
func (v logSnapshot) active() *segment.Segment { return v.segments[len(v.segments)-1] }

// segmentIndexOf returns the index in v.segments of the segment that holds offset, or -1 if offset
// is below the start.
func (v logSnapshot) segmentIndexOf(offset int64) int {
	return sort.Search(len(v.segments), func(i int) bool { return v.segments[i].Base() > offset }) - 1
}

// contains reports whether the log is open and s is one of its segments.
func (v logSnapshot) contains(s *segment.Segment) bool {
	return !v.closed && s.Base() >= v.start() && v.segments[v.segmentIndexOf(s.Base())] == s
}

// lastEpoch is the epoch of the last intact batch.
func lastEpoch(segments []*segment.Segment) int32 {
	for _, s := range slices.Backward(segments) {
		if epoch := s.Summary().Epoch; epoch != NoEpoch {
			return epoch
		}
	}
	return NoEpoch
}
