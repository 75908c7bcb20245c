// Package checkpoint keeps a partition's record of how far its log is known to be synced.
//
// The file has two slots that are overwritten in turn, so a torn write leaves the other slot and
// a full disk does not stand in the way. The valid slot with the higher sequence number counts.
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
	// MaxTopicIDBytes is the longest topic id that fits.
	MaxTopicIDBytes = 64

	slotBytes = 512 // a sector, the least that a disk writes whole
	sumBytes  = 4
	version   = 1
)

// State is what a checkpoint says.
type State struct {
	TopicID string
	Position
}

// Position is the fixed-size part of a State, in the order of its stored fields.
type Position struct {
	Start, End, Committed int64
	LastAppend            int64 // epoch milliseconds
	LastEpoch             int32
	Partition             int32
	// Resetting means that whatever segments exist are void: the log is empty, at Start.
	Resetting bool
}

// slot is the stored form. It follows a checksum of the rest of its slotBytes.
type slot struct {
	Version  uint32
	Sequence uint64
	Position
	TopicID [MaxTopicIDBytes]byte
}

func encode(s State, sequence uint64) []byte {
	stored := slot{Version: version, Sequence: sequence, Position: s.Position}
	copy(stored.TopicID[:], s.TopicID)
	buf := make([]byte, slotBytes)
	_, _ = binary.Encode(buf[sumBytes:], binary.LittleEndian, &stored) // A slot always fits.
	binary.LittleEndian.PutUint32(buf, frame.Checksum(buf[sumBytes:]))
	return buf
}

func decode(buf []byte) (s slot, ok bool) {
	_, err := binary.Decode(buf[sumBytes:], binary.LittleEndian, &s)
	return s, err == nil && binary.LittleEndian.Uint32(buf) == frame.Checksum(buf[sumBytes:]) &&
		s.Version == version && 0 <= s.Start && s.Start <= s.Committed && s.Committed <= s.End
}

// Parse returns the newest state in a file's contents. Its sequence number is 0 if there is none.
func Parse(data []byte) (s State, sequence uint64) {
	for at := 0; at+slotBytes <= min(len(data), FileBytes); at += slotBytes {
		if found, ok := decode(data[at : at+slotBytes]); ok && found.Sequence > sequence {
			s = State{TopicID: string(bytes.TrimRight(found.TopicID[:], "\x00")), Position: found.Position}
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
	sequence uint64 // of saved; its parity picks the slot
}

// Load reads the checkpoint in dir. One that is missing or scrambled is not an error.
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

// Save durably records s, which must not take back anything that the last state promised: should
// the new slot be lost, the older one counts again. After a first save the caller syncs the folder.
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

// Replace durably records s and leaves no earlier state to fall back on.
func (f *File) Replace(s State) error {
	if f.sequence > 0 {
		if err := f.Save(s); err != nil {
			return err
		}
	}
	return f.Save(s)
}
