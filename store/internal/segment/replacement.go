package segment

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/scan"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// These are the suffixes of the files that exist while segments are replaced.
const (
	rewriteSuffix = ".rewrite" // This is the new segment, before it is renamed over the first old one.
	joinSuffix    = ".join"    // This is an empty file, named after the offsets of the old segments.
)

// Replacement builds one sealed segment that takes the place of consecutive ones.
//
// A single rename makes it take effect. If there are several old segments, a .join file is created before
// that rename and deleted after the other old segments. So a .join file without its .rewrite file says that
// the segments which begin inside its range are left over. With its .rewrite file it says nothing.
type Replacement struct {
	old     []*Segment
	folder  *Folder
	path    string
	written int64
}

// StartReplacement does no I/O. The folder must have no files of an earlier replacement.
func StartReplacement(old []*Segment) *Replacement {
	f := old[0].folder
	return &Replacement{old: old, folder: f, path: Path(f.dir, old[0].base, rewriteSuffix)}
}

func (r *Replacement) next() int64 { return r.old[len(r.old)-1].Next() }

func (r *Replacement) joinPath() string {
	return RangePath(r.folder.dir, r.old[0].base, r.next(), joinSuffix)
}

// Write durably appends batches to the new file.
func (r *Replacement) Write(batches []byte) error {
	position := r.written
	r.written += int64(len(batches))
	return r.folder.disk.WriteAt(r.path, batches, position)
}

// Result reads the finished file back, and returns the Segment to use after Install. It fails unless the
// file covers exactly the old segments' offsets with intact batches.
func (r *Replacement) Result() (*Segment, error) {
	result := r.old[0].withEmptyIndex()
	if _, err := result.scanIntoIndex(r.path, r.written, scan.SealedAt(r.next())); err != nil {
		return nil, err
	}
	if len(result.gaps) > 0 {
		return nil, fmt.Errorf("%s does not read back: %w", r.path, result.gaps[0].Cause)
	}
	result.Seal()
	return result, nil
}

// Prepare must be called before Install. It changes nothing that a reader uses.
func (r *Replacement) Prepare() error {
	if len(r.old) == 1 {
		return nil
	}
	d := r.folder.disk
	if err := d.SyncDir(r.folder.dir); err != nil { // The .join file must never exist without the .rewrite file.
		return err
	}
	if err := d.Create(r.joinPath()); err != nil {
		return err
	}
	return d.SyncDir(r.folder.dir)
}

// Install renames the new file over the first old segment's. The caller must call RemoveReplaced next.
func (r *Replacement) Install(result *Segment) error { return result.renameFrom(r.path) }

// RemoveReplaced makes the rename durable, and deletes the other old segments.
func (r *Replacement) RemoveReplaced() error {
	if err := r.folder.disk.SyncDir(r.folder.dir); err != nil || len(r.old) == 1 {
		return err
	}
	for _, s := range r.old[1:] {
		if err := s.RemoveFiles(); err != nil {
			return err
		}
	}
	return r.folder.RemoveJoinFiles()
}

// WithoutReplaced removes from bases the segments that a replacement has left over, according to a
// folder's listing.
func WithoutReplaced(bases []int64, entries []vfs.Entry) []int64 {
	for _, e := range entries {
		first, next, ok := ParseRangeName(e.Name, joinSuffix)
		if ok && !slices.Contains(entries, vfs.Entry{Name: Path("", first, rewriteSuffix)}) {
			bases = slices.DeleteFunc(bases, func(base int64) bool { return first < base && base < next })
		}
	}
	return bases
}

// IsJoinFile reports whether the entry is a .join file. While a folder has one, the folder must be synced
// before a segment is deleted, and RemoveJoinFiles must be called before one is created.
func IsJoinFile(e vfs.Entry) bool {
	_, _, ok := ParseRangeName(e.Name, joinSuffix)
	return ok
}

// IsRewriteFile reports whether the entry is an unfinished replacement.
func IsRewriteFile(e vfs.Entry) bool {
	_, suffix, ok := SplitName(e.Name)
	return ok && suffix == rewriteSuffix
}

// RemoveJoinFiles durably deletes the folder's .join files. The segments that they mark as left over must
// have been deleted.
func (f *Folder) RemoveJoinFiles() error { return f.removeDurably(IsJoinFile) }

// RemoveUnfinishedReplacements durably deletes the files of the replacements that have not taken effect.
// The folder must have no .join file of one that has.
func (f *Folder) RemoveUnfinishedReplacements() error {
	if err := f.RemoveJoinFiles(); err != nil {
		return err
	}
	return f.removeDurably(IsRewriteFile)
}

// removeDurably deletes the files that match. It syncs the folder first, so that a crash cannot keep these
// deletions and lose earlier changes.
func (f *Folder) removeDurably(match func(vfs.Entry) bool) error {
	entries, err := f.disk.List(f.dir)
	if err != nil || !slices.ContainsFunc(entries, match) {
		return err
	}
	if err := f.disk.SyncDir(f.dir); err != nil {
		return err
	}
	for _, e := range entries {
		if match(e) {
			if err := f.disk.Remove(filepath.Join(f.dir, e.Name)); err != nil {
				return err
			}
		}
	}
	return f.disk.SyncDir(f.dir)
}
