package store

import (
	"path/filepath"
	"slices"
	"strconv"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
	"github.com/millrace-mq/millrace/store/internal/scan"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// logLayout describes a log as far as its file names and its checkpoint tell, before any segment is
// read.
type logLayout struct {
	bases         []int64 // bases holds the base offsets of the log's segments. It is never empty.
	saved         checkpoint.LogState
	marks         checkpoint.Marks
	rewrites      checkpoint.Rewrites
	generation    uint64
	hasCheckpoint bool // hasCheckpoint is false if there is no usable checkpoint. saved then holds defaults.
}

func layoutOf(entries []vfs.Entry, state checkpoint.State, hasCheckpoint bool) logLayout {
	bases, saved, marks := segment.WithoutReplaced(segment.BaseOffsets(entries), entries), state.LogState, state.Marks
	if !hasCheckpoint {
		state.Rewrites = checkpoint.Rewrites{}
		hasBase := len(snapshotOffsets(entries, baseSuffix)) > 0
		marks = checkpoint.Marks{Used: hasBase, HasBase: hasBase}
		saved = checkpoint.LogState{End: scan.Unknown, LastEpoch: NoEpoch}
		if len(bases) > 0 {
			saved.Start = bases[0]
		}
	}
	// Segments below the start offset are left over from an interrupted deletion, and are ignored. The
	// segment at the start offset is always listed, even if its file is missing.
	bases = slices.DeleteFunc(bases, func(base int64) bool { return saved.Resetting || base <= saved.Start })
	return logLayout{bases: slices.Insert(bases, 0, saved.Start), saved: saved, marks: marks, rewrites: state.Rewrites, generation: state.Generation, hasCheckpoint: hasCheckpoint}
}

// segmentBounds returns what the checkpoint and the next segment's name tell about the offsets of
// segment i.
func (files logLayout) segmentBounds(i int) scan.KnownOffsets {
	if i+1 < len(files.bases) {
		return scan.SealedAt(files.bases[i+1])
	}
	return scan.KnownOffsets{Limit: scan.Unknown, Synced: files.saved.End}
}

func newLog(e *dirResources, id PartitionID, f partitionFolderState, p Policy) *Log {
	l := &Log{dirResources: e, id: id, dir: f.path, folderName: id.folderName(), topicSum: topicSumOf(id.TopicID), checkpoint: f.checkpoint}
	partition := id.TopicID + "/" + strconv.Itoa(id.Partition)
	l.folder = segment.NewFolder(e.disk, &e.codec, f.path, partition)
	l.keyFolder = keyindex.Folder{Disk: e.disk, Dir: f.path, Partition: partition, TableKeys: &e.indexedKeys, CheckRoom: e.checkRoomForRewrite}
	l.SetPolicy(p)
	return l
}

// initState sets the log's fields from its segments and its checkpoint. It takes no lock, because no
// other goroutine has the log yet.
func (l *Log) initState(segments []*segment.Segment, saved checkpoint.LogState) {
	l.setSegments(segments)
	l.synced = logEnd{l.activeSegment().Next(), lastEpoch(segments)}
	// If the last synced batch is damaged, only the checkpoint still has its epoch.
	if l.snapshot().endBeforeDamage(saved.End) < saved.End {
		l.synced.epoch = max(l.synced.epoch, saved.LastEpoch)
	}
	l.committed, l.lastAppend, l.resetting = max(saved.Committed, l.startOffset()), saved.LastAppend, saved.Resetting
	for _, s := range segments {
		l.lastAppend = max(l.lastAppend, s.Summary().LastAppend)
	}
	l.discardUnsynced(nil)
}

// create durably creates an empty log in a folder that has no segment and no checkpoint.
func (l *Log) create() error {
	l.initState([]*segment.Segment{l.folder.New(0)}, checkpoint.LogState{})
	if err := l.disk.Mkdir(l.dir); err != nil {
		return err
	}
	// The checkpoint records the topic id, so it must be durable before the first segment is created.
	if err := l.syncCheckpointAndFolderOnce(); err != nil {
		return err
	}
	if err := l.reconcileSegmentFiles(l.snapshot(), true); err != nil {
		return err
	}
	return l.disk.SyncDir(l.dir)
}

// loadAndRecover recovers the log from its folder, and scans only the bytes that the indexes do not
// cover. If the files can be read but not cleaned up, as on a full disk, the call succeeds and the
// log is marked as failed.
func (l *Log) loadAndRecover(entries []vfs.Entry) error {
	state, hasCheckpoint := l.checkpoint.Saved()
	files := layoutOf(entries, state, hasCheckpoint && int(state.Partition) == l.id.Partition)
	segments, tornBytes, err := l.loadSegments(files)
	if err != nil {
		return err
	}
	l.initState(segments, files.saved)
	l.generation = files.generation
	l.initRewrites(files, entries)
	if err := l.initMarks(entries, files.marks); err != nil {
		return err
	}
	active := l.activeSegment()
	if tornBytes > 0 {
		l.logger.Warn("dropping the torn tail of a log", "file", active.Path(), "position", active.Size(), "bytes", tornBytes)
	}
	if err := l.removeRepairFiles(entries); err != nil {
		return err
	}
	clean := files.hasCheckpoint && !files.saved.Resetting && tornBytes == 0 && !active.HasStaleIndex() &&
		!l.snapshot().hasStrayFiles(entries) && len(segment.BaseOffsets(entries)) == len(segments) && len(l.straySnapshots(entries)) == 0
	// The errors below can be ignored, because both calls mark the log as failed, and maintenance then
	// recovers it.
	if !clean {
		_ = l.reconcile()
	}
	if active.EndsInGap() {
		// The new segment's file name records the next offset, so the damaged offsets are never
		// assigned again.
		_ = l.rollIfActive(active)
	}
	return nil
}

func (l *Log) loadSegments(files logLayout) (segments []*segment.Segment, tornBytes int64, err error) {
	if files.saved.Resetting {
		return []*segment.Segment{l.folder.New(files.saved.Start)}, 0, nil
	}
	segments = make([]*segment.Segment, len(files.bases))
	for i, base := range files.bases {
		if segments[i], tornBytes, err = l.folder.Load(base, files.segmentBounds(i)); err != nil {
			return nil, 0, err
		}
		l.logDamage(segments[i])
	}
	return segments, tornBytes, nil
}

// removeRepairFiles deletes the .repair files that interrupted repairs left behind.
func (l *Log) removeRepairFiles(entries []vfs.Entry) error {
	for _, e := range entries {
		if _, suffix, ok := segment.ParseName(e.Name); ok && suffix == segment.RepairSuffix {
			if err := l.disk.Remove(filepath.Join(l.dir, e.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}
