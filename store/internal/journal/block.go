package journal

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

const (
	// magic follows a header's checksum. Its last byte is the format's version.
	magic         = "\xFEMJ\x01"
	checksumBytes = 4
	headerBytes   = 36
	// entryBytes is the size of an entry in a block's list, without its folder's name.
	entryBytes = 49

	// An entry's batches are compressed if they have at least minCompressedBytes. The journal then takes
	// only a small part of the disk's rate from the segments. compressedFlag is added to the stored length.
	minCompressedBytes = 2 << 10
	compressedFlag     = 1 << 31
	// maxExpansion is more than any data in the Snappy format grows by when it is decompressed.
	maxExpansion = 32
)

var le = binary.LittleEndian

// Entry says that some batches belong at a position in a segment file.
type Entry struct {
	Folder   string // Folder is the name of the partition's folder, of at most 255 bytes.
	TopicSum uint32 // TopicSum is the checksum of the topic's id.
	// Generation is the log's generation at the time of the write. The entry is void once the log's
	// checkpoint has another one.
	Generation uint64
	Segment    int64 // Segment is the segment's base offset.
	Position   int64
	Next       int64 // Next is the offset after the last batch.
	Epoch      int32 // Epoch is the leader epoch of the last batch.
	// Data holds the batches. It is nil in an entry whose batches were fsynced and are now damaged.
	Data []byte
}

// Write is an entry to append. Append copies the batches, and sets Data to the copy, which stays
// valid until Drop has deleted the entry's file.
type Write struct {
	Entry
	Batches []frame.Frame
}

// header describes a block, which is what one write and one fsync add to a file. A block consists of the
// header, the list of entries, their batches, and the list and the header again. The second copies tell
// which partitions have lost batches if the block's start is damaged.
type header struct {
	file                 uint64
	position             int64
	listBytes, dataBytes int64
	listSum              uint32
}

func (h header) end() int64 { return h.position + 2*(headerBytes+h.listBytes) + h.dataBytes }

func (h header) encode(dst []byte) {
	copy(dst[checksumBytes:], magic)
	le.PutUint64(dst[8:], h.file)
	le.PutUint64(dst[16:], uint64(h.position))
	le.PutUint32(dst[24:], uint32(h.listBytes))
	le.PutUint32(dst[28:], uint32(h.dataBytes))
	le.PutUint32(dst[32:], h.listSum)
	le.PutUint32(dst, frame.Checksum(dst[checksumBytes:headerBytes]))
}

func decodeHeader(data []byte) (_ header, ok bool) {
	if len(data) < headerBytes || le.Uint32(data) != frame.Checksum(data[checksumBytes:headerBytes]) {
		return header{}, false
	}
	return header{
		file: le.Uint64(data[8:]), position: int64(le.Uint64(data[16:])),
		listBytes: int64(le.Uint32(data[24:])), dataBytes: int64(le.Uint32(data[28:])), listSum: le.Uint32(data[32:]),
	}, true
}

// encodeBlock returns the block that holds the writes at a position in a file, and the size that it would have
// without compression. The block reuses buffer if that is large enough. The writes' Data is set to copies in memory.
func encodeBlock(buffer []byte, file uint64, position int64, writes []Write, memory *arena) (block []byte, plainBytes int64) {
	h := header{file: file, position: position}
	for i := range writes {
		h.listBytes += int64(entryBytes + len(writes[i].Folder))
		for _, b := range writes[i].Batches {
			h.dataBytes += int64(len(b))
		}
	}
	plainBytes = h.end() - position
	copies := memory.allocate(h.dataBytes)[:0]
	block = slices.Grow(buffer[:0], int(plainBytes)+s2.MaxEncodedLen(int(h.dataBytes))-int(h.dataBytes))[:headerBytes+h.listBytes]
	list := block[headerBytes:headerBytes]
	for i := range writes {
		w, start := &writes[i], len(copies)
		for _, b := range w.Batches {
			copies = append(copies, b...)
		}
		w.Data = copies[start:len(copies):len(copies)]
		stored := storeData(block[len(block):cap(block)], w.Data)
		block, list = block[:len(block)+len(stored)], w.appendTo(list, stored)
	}
	h.dataBytes, h.listSum = int64(len(block)-headerBytes-len(list)), frame.Checksum(list)
	h.encode(block)
	return append(append(block, list...), block[:headerBytes]...), plainBytes
}

// storeData puts data at the start of room, which must have s2.MaxEncodedLen bytes, and returns that part of
// room. It is compressed if it is shorter than data.
func storeData(room, data []byte) (stored []byte) {
	if len(data) >= minCompressedBytes {
		if compressed := s2.EncodeSnappy(room, data); len(compressed) < len(data) {
			data = compressed
		}
	}
	return room[:copy(room, data)]
}

// storedData describes an entry's batches as they are in the file.
type storedData struct {
	bytes      int64
	sum        uint32
	compressed bool
}

// decode returns the batches that the stored bytes stand for, or nil if there are none.
func (s storedData) decode(stored []byte) []byte {
	if !s.compressed {
		return stored
	}
	if size, err := s2.DecodedLen(stored); err != nil || size > maxExpansion*len(stored) {
		return nil
	}
	data, _ := s2.Decode(nil, stored) // The result is nil after an error.
	return data
}

func (e *Entry) appendTo(list, stored []byte) []byte {
	length := uint32(len(stored))
	if len(stored) < len(e.Data) {
		length |= compressedFlag
	}
	list = le.AppendUint64(list, e.Generation)
	list = le.AppendUint64(list, uint64(e.Segment))
	list = le.AppendUint64(list, uint64(e.Position))
	list = le.AppendUint64(list, uint64(e.Next))
	list = le.AppendUint32(list, uint32(e.Epoch))
	list = le.AppendUint32(list, e.TopicSum)
	list = le.AppendUint32(list, length)
	list = le.AppendUint32(list, frame.Checksum(stored))
	return append(append(list, byte(len(e.Folder))), e.Folder...)
}

// decodeEntry returns the first entry of a list without its Data, and how that is stored.
func decodeEntry(list []byte) (e Entry, data storedData, ok bool) {
	if len(list) < entryBytes || len(list) < entryBytes+int(list[48]) {
		return Entry{}, storedData{}, false
	}
	e = Entry{
		Generation: le.Uint64(list), Segment: int64(le.Uint64(list[8:])), Position: int64(le.Uint64(list[16:])),
		Next: int64(le.Uint64(list[24:])), Epoch: int32(le.Uint32(list[32:])), TopicSum: le.Uint32(list[36:]),
		Folder: string(list[entryBytes : entryBytes+int(list[48])]),
	}
	length := le.Uint32(list[40:])
	data = storedData{bytes: int64(length &^ compressedFlag), sum: le.Uint32(list[44:]), compressed: length&compressedFlag != 0}
	return e, data, 0 <= e.Segment && e.Segment < e.Next && e.Position >= 0
}
