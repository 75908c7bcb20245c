package history

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"
	"slices"
	"testing/fstest"

	"github.com/klauspost/compress/snappy"
)

// These are the byte positions and sizes in version 1 of the journal and of the checkpoint, taken from
// docs/internals/storage.md.
const (
	blockHeaderBytes, listLengthAt, dataLengthAt, listChecksumAt    = 36, 24, 28, 32
	entrySegmentAt, entryPositionAt, entryLengthAt, entryChecksumAt = 8, 16, 40, 44
	entryNameLengthAt                                               = 48
	slotBytes, slotSequenceAt, slotGenerationAt                     = 512, 8, 307
)

// entryCompressed is the bit of an entry's length which says that its batches are one Snappy block.
const entryCompressed = 1 << 31

// LogFolder returns the segment files of the log with this name in a data folder, as they will be once the
// journal has been replayed.
func LogFolder(data fs.FS, name string) (fs.FS, error) {
	// The journal is read first, because a running broker deletes it only after it has written the segments.
	var journal [][]byte
	files, _ := fs.Glob(data, "journal/*.journal") // The only error is a bad pattern.
	for _, file := range files {
		content, _ := fs.ReadFile(data, file) // If it is unreadable, its records are reported as lost.
		journal = append(journal, content)
	}
	folder := fstest.MapFS{}
	segments, _ := fs.Glob(data, name+"/*.log")
	for _, file := range segments {
		content, err := fs.ReadFile(data, file)
		if err != nil {
			return nil, err
		}
		folder[path.Base(file)] = &fstest.MapFile{Data: content}
	}
	if len(segments) == 0 {
		return folder, nil
	}
	checkpoint, _ := fs.ReadFile(data, name+"/checkpoint") // Without it, no entry counts.
	generation, last := generationIn(checkpoint), path.Base(segments[len(segments)-1])
	for _, content := range journal {
		walkJournal(content, func(entry []byte, folderName string, batches []byte) {
			if folderName != name || le.Uint64(entry) != generation || fmt.Sprintf("%020d.log", le.Uint64(entry[entrySegmentAt:])) != last {
				return
			}
			file, position := folder[last], int(le.Uint64(entry[entryPositionAt:]))
			file.Data = append(file.Data, make([]byte, max(0, position+len(batches)-len(file.Data)))...)
			copy(file.Data[position:], batches)
		})
	}
	return folder, nil
}

// generationIn returns the generation in the newest intact slot of a checkpoint.
func generationIn(checkpoint []byte) (generation uint64) {
	var newest uint64
	for slot := range slices.Chunk(checkpoint, slotBytes) {
		if len(slot) == slotBytes && le.Uint32(slot) == crc32.Checksum(slot[4:], castagnoli) && le.Uint64(slot[slotSequenceAt:]) > newest {
			newest, generation = le.Uint64(slot[slotSequenceAt:]), le.Uint64(slot[slotGenerationAt:])
		}
	}
	return generation
}

// walkJournal calls visit for each intact entry of a journal file, up to the first block that is not whole.
func walkJournal(file []byte, visit func(entry []byte, folderName string, batches []byte)) {
	for len(file) >= blockHeaderBytes && le.Uint32(file) == crc32.Checksum(file[4:blockHeaderBytes], castagnoli) {
		listEnd := blockHeaderBytes + int(le.Uint32(file[listLengthAt:]))
		end := 2*listEnd + int(le.Uint32(file[dataLengthAt:]))
		if end > len(file) || le.Uint32(file[listChecksumAt:]) != crc32.Checksum(file[blockHeaderBytes:listEnd], castagnoli) {
			return
		}
		for list, data := file[blockHeaderBytes:listEnd], file[listEnd:]; len(list) > 0; {
			length := le.Uint32(list[entryLengthAt:])
			nameEnd, stored := entryNameLengthAt+1+int(list[entryNameLengthAt]), data[:length&^entryCompressed]
			if batches := stored; le.Uint32(list[entryChecksumAt:]) == crc32.Checksum(stored, castagnoli) {
				if length&entryCompressed != 0 {
					batches, _ = snappy.Decode(nil, stored) // If that fails, its records are reported as lost.
				}
				visit(list, string(list[entryNameLengthAt+1:nameEnd]), batches)
			}
			list, data = list[nameEnd:], data[len(stored):]
		}
		file = file[end:]
	}
}
