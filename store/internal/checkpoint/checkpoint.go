// Package checkpoint stores a partition's checkpoint file, which records up to which offset its log is
// known to be fsynced.
//
// The file has two slots, which are overwritten alternately. A torn write therefore leaves the other
// slot intact, and saving needs no new disk space. Readers use the valid slot with the higher sequence
// number.
package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
)

const (
	// Name is the file's name in a partition's folder.
	Name = "checkpoint"
	// FileBytes is the file's length.
	FileBytes = 2 * slotBytes
	// MaxTopicIDBytes is the length of the longest topic id that a slot can hold.
	MaxTopicIDBytes = 64

	slotBytes     = 512 // A slot is one disk sector, which is the smallest unit that a disk writes atomically.
	checksumBytes = 4
	version       = 1
)

// State is the content of a checkpoint file: the topic's id, and the offsets of the log when it was
// saved.
type State struct {
	TopicID string
	LogState
	Marks    Marks
	Rewrites Rewrites
	// Generation is a random number. Only the journal's entries that have the same one belong to the log.
	Generation uint64
}

// Marks says what a log needs in order to know the marks of its sources. The order of its fields is
// part of the file format.
type Marks struct {
	Used    bool // Used means that the log has held sources, so damaged batches may have set marks.
	HasBase bool // HasBase means that the log must have a snapshot of the marks as of Start.
}

// LogState is the fixed-size part of a State. The order of its fields is part of the file format.
type LogState struct {
	Start, End, Committed int64
	LastAppend            int64 // LastAppend is the latest append time, in epoch milliseconds.
	LastEpoch             int32
	Partition             int32
	// Resetting means that the log is empty at Start, and that any segment files are left over and must
	// be deleted.
	Resetting bool
}

// slot is the layout of one slot on disk. It is preceded by a checksum of the slot's remaining bytes.
type slot struct {
	Version  uint32
	Sequence uint64
	LogState
	TopicID    [MaxTopicIDBytes]byte
	Marks      Marks
	Rewrites   Rewrites
	Generation uint64
}

func encode(s State, sequence uint64) []byte {
	stored := slot{Version: version, Sequence: sequence, LogState: s.LogState, Marks: s.Marks, Rewrites: s.Rewrites, Generation: s.Generation}
	copy(stored.TopicID[:], s.TopicID)
	buf := make([]byte, slotBytes)
	// Encode cannot fail, because buf is large enough.
	_, _ = binary.Encode(buf[checksumBytes:], binary.LittleEndian, &stored)
	binary.LittleEndian.PutUint32(buf, frame.Checksum(buf[checksumBytes:]))
	return buf
}

func decode(buf []byte) (s slot, ok bool) {
	_, err := binary.Decode(buf[checksumBytes:], binary.LittleEndian, &s)
	return s, err == nil && binary.LittleEndian.Uint32(buf) == frame.Checksum(buf[checksumBytes:]) &&
		s.Version == version && 0 <= s.Start && s.Start <= s.Committed && s.Committed <= s.End
}

// Parse returns the newest valid state in the contents of a checkpoint file. sequence is 0 if neither
// slot is valid.
func Parse(data []byte) (s State, sequence uint64) {
	for at := 0; at+slotBytes <= min(len(data), FileBytes); at += slotBytes {
		if found, ok := decode(data[at : at+slotBytes]); ok && found.Sequence > sequence {
			s = State{TopicID: string(bytes.TrimRight(found.TopicID[:], "\x00")), LogState: found.LogState, Marks: found.Marks, Rewrites: found.Rewrites, Generation: found.Generation}
			sequence = found.Sequence
		}
	}
	return s, sequence
}

// File is one partition's checkpoint. It is not safe for concurrent use.
type File struct {
	disk     *disk.Disk
	path     string
	saved    State
	sequence uint64 // sequence is the sequence number of saved. Even numbers use slot 0, and odd ones slot 1.
}

// Load reads the checkpoint in dir. A missing or corrupt checkpoint is not an error: Saved then reports
// that there is none.
func Load(d *disk.Disk, dir string) (*File, error) {
	f := &File{disk: d, path: filepath.Join(dir, Name)}
	data := make([]byte, FileBytes)
	err := d.ReadAt(f.path, data, 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
		return nil, err
	}
	f.saved, f.sequence = Parse(data)
	return f, nil
}

// Saved returns the state last loaded or saved, if there is one.
func (f *File) Saved() (State, bool) { return f.saved, f.sequence > 0 }

// Save durably writes s to the older slot. If that slot is later lost, recovery uses the previous
// state, so that state must still be true. Use Replace when it is not. After the first Save the caller
// must sync the folder.
func (f *File) Save(s State) error {
	sequence := f.sequence + 1
	data, position := encode(s, sequence), int64(sequence%2)*slotBytes
	if f.sequence == 0 {
		data, position = append(data, data...), 0
	}
	if err := f.disk.WriteAt(f.path, data, position); err != nil {
		return err
	}
	f.saved, f.sequence = s, sequence
	return nil
}

// Replace durably writes s to both slots, so that recovery cannot use an earlier state.
func (f *File) Replace(s State) error {
	if f.sequence > 0 {
		if err := f.Save(s); err != nil {
			return err
		}
	}
	return f.Save(s)
}
