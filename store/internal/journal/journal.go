// Package journal stores the files through which small writes to many logs share one fsync.
//
// An entry holds bytes and their place in a segment file, so replaying it twice does no harm. The package
// knows nothing else about logs. Its caller decides which entries to replay, and when a file may be deleted.
package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/iolock"
)

// FolderName is the name of the journal's folder in a data folder.
const FolderName = "journal"

// ErrNotWritten means that Append failed before it wrote anything.
var ErrNotWritten = errors.New("the journal is not taking writes")

// Journal is a sequence of numbered files, of which the last takes appends. It is safe for concurrent use,
// but only one caller at a time may use Seal and Drop.
type Journal struct {
	disk     *disk.Disk
	dir      string
	setInUse func(bool) error
	size     atomic.Int64

	mu     iolock.Mutex
	sealed []file
	active file
	memory arena
	buffer []byte // buffer is reused for encoding blocks.
	// started is true if the active file may exist, and failed is true if it may have bytes after its size.
	started, failed bool
	hasFolder       bool
}

type file struct {
	number    uint64
	size      int64
	plainSize int64    // plainSize is the size without compression. For a file that Open found, it equals size.
	chunks    [][]byte // chunks holds the memory of a sealed file's batches.
}

// Open reads the journal in the folder dir, which need not exist. The files that it finds are sealed.
// setInUse(true) is called before a file is created, and setInUse(false) by Seal while there is none.
func Open(d *disk.Disk, dir string, setInUse func(bool) error) (*Journal, Contents, error) {
	listing, err := d.List(dir)
	if err != nil {
		return nil, Contents{}, err
	}
	j, numbers := &Journal{disk: d, dir: dir, setInUse: setInUse}, fileNumbers(listing)
	contents, err := Read(dir, listing, func(path string) ([]byte, error) {
		size, err := d.Size(path)
		if err != nil {
			return nil, err
		}
		number := numbers[len(j.sealed)]
		// One number is left out, because a file with the next number says that this one has no torn block.
		j.sealed, j.active.number = append(j.sealed, file{number: number, size: size, plainSize: size}), number+2
		j.size.Add(size)
		data := make([]byte, size)
		return data, d.ReadAt(path, data, 0)
	})
	return j, contents, err
}

// Size returns the total size of the files without compression. It never waits for I/O.
func (j *Journal) Size() int64 { return j.size.Load() }

// Append stores the writes with one write and one fsync. After an error that does not match ErrNotWritten,
// a crash may leave them in the journal until Trim has succeeded.
func (j *Journal) Append(writes []Write) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.prepareActiveFile(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotWritten, err)
	}
	block, plainBytes := encodeBlock(j.buffer, j.active.number, j.active.size, writes, &j.memory)
	if cap(block) <= chunkBytes {
		j.buffer = block
	}
	if err := j.disk.WriteAt(j.activePath(), block, j.active.size); err != nil {
		j.failed = true
		return err
	}
	j.active.size += int64(len(block))
	j.active.plainSize += plainBytes
	j.size.Add(plainBytes)
	return nil
}

func (j *Journal) activePath() string { return filePath(j.dir, j.active.number) }

// prepareActiveFile makes sure that the active file durably exists and ends with an intact block, if any.
func (j *Journal) prepareActiveFile() error {
	if err := j.trim(); err != nil || j.active.size > 0 {
		return err
	}
	if err := j.setInUse(true); err != nil {
		return err
	}
	if !j.hasFolder || j.started { // If the file was started before, that attempt has failed.
		if err := errors.Join(j.disk.Mkdir(j.dir), j.disk.SyncDir(filepath.Dir(j.dir))); err != nil {
			return err
		}
	}
	j.hasFolder, j.started = true, true
	if err := j.disk.Create(j.activePath()); err != nil {
		return err
	}
	return j.disk.SyncDir(j.dir)
}

// Trim durably removes what a failed Append has left. It needs no free space.
func (j *Journal) Trim() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.trim()
}

func (j *Journal) trim() error {
	if !j.failed {
		return nil
	}
	err := j.disk.Truncate(j.activePath(), j.active.size)
	j.failed = err != nil
	return err
}

// Seal makes later appends go to a new file, and reports whether there are files to drop.
func (j *Journal) Seal() (hasFiles bool, _ error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.trim(); err != nil {
		return false, err
	}
	if j.started {
		j.active.chunks = j.memory.takeUsed()
		j.sealed, j.active, j.started = append(j.sealed, j.active), file{number: j.active.number + 1}, false
	}
	if len(j.sealed) == 0 {
		j.memory, j.buffer = arena{}, nil
		return false, j.setInUse(false)
	}
	return true, nil
}

// Drop durably deletes the sealed files. Every entry in them must be void or fsynced in its segment, and
// the Data of their writes must no longer be in use.
func (j *Journal) Drop() error {
	j.mu.Lock()
	files := slices.Clone(j.sealed)
	j.mu.Unlock()
	var size int64
	var chunks [][]byte
	for _, f := range files {
		if err := j.disk.Remove(filePath(j.dir, f.number)); err != nil {
			return err
		}
		size, chunks = size+f.plainSize, append(chunks, f.chunks...)
	}
	if err := j.disk.SyncDir(j.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealed = nil
	j.memory.reuse(chunks)
	j.size.Add(-size)
	return nil
}
