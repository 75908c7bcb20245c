package store

import (
	"log/slog"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/reserve"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// NoEpoch is the epoch of a log that holds no batch.
const NoEpoch int32 = index.NoEpoch

const defaultSegmentBytes = 256 << 20

// Policy says when a log starts a new segment and drops old ones.
type Policy struct {
	SegmentBytes   int64         // 0: 256 MiB
	Retention      time.Duration // by append time; 0: forever
	RetentionBytes int64         // 0: no limit
}

// Span is the offsets [First, Next).
type Span struct{ First, Next int64 }

// State is a log's figures at one moment.
type State struct {
	Start     int64 // the first offset held
	End       int64 // the offset after the last that is fsynced
	Committed int64 // the high watermark, from Start to End
	SizeBytes int64
	LastEpoch int32 // of the batch before End; NoEpoch if the log holds none
	Damaged   bool  // Damage is not empty
	Failed    bool  // a write or sync failed, and the log has not yet recovered
}

// Segment describes one of a log's files.
type Segment struct {
	BaseOffset int64
	SizeBytes  int64
	LastAppend int64 // epoch milliseconds; 0 if it holds no batch
}

// env is what the logs of a data folder share.
type env struct {
	disk        *disk.Disk
	reserve     *reserve.Reserve
	logger      *slog.Logger
	onSync      func(time.Duration) // may be nil
	now         func() time.Time
	raiseFormat func() error // raiseFormat is the data folder's RaiseFormat.
}

// Log is one partition's log. It is safe for concurrent use, and has no goroutine of its own.
//
// Memory leads and the files follow: a cut or a reset first changes the fields, and conform then
// makes the folder match them. A log whose folder may not match takes no writes until it does.
type Log struct {
	*env
	id     PartitionID
	dir    string
	folder *segment.Folder

	// The locks, in the order in which they are taken.
	repairMu     sync.Mutex   // one Repair at a time
	adminMu      sync.Mutex   // held to replace or drop segments, or to write an index
	writeMu      sync.Mutex   // held to write to the last segment or to add one
	readMu       sync.RWMutex // shared by reads; exclusive while a segment leaves the list
	checkpointMu sync.Mutex
	mu           sync.Mutex // guards the last group of fields; never held during I/O

	checkpoint *checkpoint.File // under checkpointMu
	anchored   bool             // under writeMu: this process has synced the folder and the checkpoint

	policy       Policy
	segments     []*segment.Segment // never empty; elements are never overwritten
	sealedBytes  int64              // the size of all segments but the last
	damage       []CorruptError
	synced       tip   // the end of what is fsynced
	queued       tip   // the end of what has been given offsets
	committed    int64 // the high watermark
	lastAppend   int64 // the latest append time given out, in epoch milliseconds
	waiting      *group
	flushing     *group
	keys         *keyTables
	indexPending bool  // some segment may have index entries to store
	resetting    bool  // the segment files are void
	failure      error // why the log takes no writes
	closing      bool  // close has begun, so the high watermark is final
	closed       bool
}

// tip is where a log ends.
type tip struct {
	offset int64
	epoch  int32
}

// SetPolicy changes the policy. Retention follows it within about a second.
func (l *Log) SetPolicy(p Policy) {
	if p.SegmentBytes <= 0 {
		p.SegmentBytes = defaultSegmentBytes
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.policy = p
}

// State returns the log's figures. It never waits for I/O.
func (l *Log) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return State{
		Start: l.start(), End: l.synced.offset, Committed: l.committed, SizeBytes: l.sizeBytes(),
		LastEpoch: l.synced.epoch, Damaged: len(l.damage) > 0, Failed: l.failure != nil,
	}
}

// Faults returns State's Damaged and Failed alone, for callers that ask of every log, often.
func (l *Log) Faults() (damaged, failed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.damage) > 0, l.failure != nil
}

// Commit raises the high watermark, at most to End. It never waits for I/O: the next checkpoint
// carries the value. Retention drops nothing at or past the watermark. Once the log has begun to
// close, Commit does nothing, because no checkpoint would store the new value.
func (l *Log) Commit(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing {
		l.committed = max(l.committed, min(offset, l.synced.offset))
	}
}

// Segments describes the log's files, oldest first.
func (l *Log) Segments() []Segment {
	segments := l.view().segments
	infos := make([]Segment, len(segments))
	for i, s := range segments {
		infos[i] = Segment{BaseOffset: s.Base(), SizeBytes: s.Size(), LastAppend: s.Summary().LastAppend}
	}
	return infos
}

// start, active, sizeBytes and setSegments need mu.

func (l *Log) start() int64             { return l.segments[0].Base() }
func (l *Log) active() *segment.Segment { return l.segments[len(l.segments)-1] }
func (l *Log) sizeBytes() int64         { return l.sealedBytes + l.active().Size() }

// setSegments installs a list that no view shares, and all that follows from it.
func (l *Log) setSegments(segments []*segment.Segment) {
	l.segments, l.damage, l.indexPending = segments, damageIn(segments), true
	l.sealedBytes = 0
	for _, s := range segments[:len(segments)-1] {
		l.sealedBytes += s.Size()
	}
}

// view is a log as it stood at one moment. Its segments can be read for as long as readMu or
// adminMu has been held since.
type view struct {
	segments []*segment.Segment
	damage   []CorruptError
	end      tip
	closed   bool
}

func (l *Log) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return view{segments: l.segments, damage: l.damage, end: l.synced, closed: l.closed}
}

func (v view) start() int64             { return v.segments[0].Base() }
func (v view) active() *segment.Segment { return v.segments[len(v.segments)-1] }

// locate returns the number of the segment that holds offset, which is not below the start.
func (v view) locate(offset int64) int {
	return sort.Search(len(v.segments), func(i int) bool { return v.segments[i].Base() > offset }) - 1
}

func (v view) holds(s *segment.Segment) bool {
	return !v.closed && s.Base() >= v.start() && v.segments[v.locate(s.Base())] == s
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
