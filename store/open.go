package store

import (
	"path/filepath"
	"slices"
	"strconv"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/scan"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// layout is what a partition's file names and checkpoint say of its log.
type layout struct {
	bases   []int64 // of the segments that belong to the log; never empty
	known   checkpoint.Position
	checked bool // there is a checkpoint, which known is
}

func layoutOf(entries []vfs.Entry, known checkpoint.Position, checked bool) layout {
	bases := segment.Bases(entries)
	if !checked {
		known = checkpoint.Position{End: scan.Unknown, LastEpoch: NoEpoch}
		if len(bases) > 0 {
			known.Start = bases[0]
		}
	}
	// Segments below the start are left over from retention. The first may be missing.
	bases = slices.DeleteFunc(bases, func(base int64) bool { return known.Resetting || base <= known.Start })
	return layout{bases: slices.Insert(bases, 0, known.Start), known: known, checked: checked}
}

func (y layout) bounds(i int) scan.Bounds {
	if i+1 < len(y.bases) {
		return scan.Sealed(y.bases[i+1])
	}
	return scan.Bounds{Limit: scan.Unknown, Synced: y.known.End}
}

func newLog(e *env, id PartitionID, f folder, p Policy) *Log {
	l := &Log{env: e, id: id, dir: f.path, checkpoint: f.checkpoint}
	l.folder = segment.NewFolder(e.disk, f.path, id.TopicID+"/"+strconv.Itoa(id.Partition))
	l.SetPolicy(p)
	return l
}

// adopt sets the state of a log that is not yet shared.
func (l *Log) adopt(segments []*segment.Segment, known checkpoint.Position) {
	l.setSegments(segments)
	l.synced = tip{l.active().Next(), lastEpoch(segments)}
	if l.view().intactEnd(known.End) < known.End { // Only the checkpoint knows that batch's epoch.
		l.synced.epoch = max(l.synced.epoch, known.LastEpoch)
	}
	l.committed, l.lastAppend, l.resetting = max(known.Committed, l.start()), known.LastAppend, known.Resetting
	for _, s := range segments {
		l.lastAppend = max(l.lastAppend, s.Summary().LastAppend)
	}
	l.rewind(nil)
}

// create durably makes an empty log in a folder that holds no trace of one.
func (l *Log) create() error {
	l.adopt([]*segment.Segment{l.folder.New(0)}, checkpoint.Position{})
	if err := l.disk.Mkdir(l.dir); err != nil {
		return err
	}
	// The checkpoint names the topic, and so must be there before a segment is.
	if err := l.anchor(); err != nil {
		return err
	}
	if err := l.conformNames(l.view(), true); err != nil {
		return err
	}
	return l.disk.SyncDir(l.dir)
}

// load recovers the log from its folder, reading only what the indexes do not cover. A log that
// can be read but not tidied, as on a full disk, is loaded as failed.
func (l *Log) load(entries []vfs.Entry) error {
	saved, checked := l.checkpoint.Saved()
	y := layoutOf(entries, saved.Position, checked && int(saved.Partition) == l.id.Partition)
	segments, tornBytes, err := l.loadSegments(y)
	if err != nil {
		return err
	}
	l.adopt(segments, y.known)
	active := l.active()
	if tornBytes > 0 {
		l.logger.Warn("dropping the torn tail of a log", "file", active.Path(), "position", active.Size(), "bytes", tornBytes)
	}
	if err := l.removeRepairs(entries); err != nil {
		return err
	}
	tidy := y.checked && !y.known.Resetting && tornBytes == 0 && !active.StaleIndex() &&
		!l.view().hasStrays(entries) && len(segment.Bases(entries)) == len(segments)
	// A failure of either marks the log as failed.
	if !tidy {
		_ = l.conform()
	}
	if active.EndsInGap() {
		_ = l.seal(active) // The new segment's name keeps the damaged offsets from being used again.
	}
	return nil
}

func (l *Log) loadSegments(y layout) (segments []*segment.Segment, tornBytes int64, err error) {
	if y.known.Resetting {
		return []*segment.Segment{l.folder.New(y.known.Start)}, 0, nil
	}
	segments = make([]*segment.Segment, len(y.bases))
	for i, base := range y.bases {
		if segments[i], tornBytes, err = l.folder.Load(base, y.bounds(i)); err != nil {
			return nil, 0, err
		}
		l.reportDamage(segments[i])
	}
	return segments, tornBytes, nil
}

// removeRepairs deletes the copies that interrupted repairs left.
func (l *Log) removeRepairs(entries []vfs.Entry) error {
	for _, e := range entries {
		if _, suffix, ok := segment.ParseName(e.Name); ok && suffix == segment.RepairSuffix {
			if err := l.disk.Remove(filepath.Join(l.dir, e.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}
