package journal

import (
	"encoding/binary"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

const (
	// magic follows a header's checksum. Its last byte is the format's version.
	magic         = "\xFEMJ\x01"
	checksumBytes = 4
	headerBytes   = 36
	// entryBytes is the size of an entry in a block's list, without its folder's name.
	entryBytes = 49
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

// encodeBlock returns the block that holds the writes at a position in a file, and sets their Data.
func encodeBlock(file uint64, position int64, writes []Write, memory *arena) []byte {
	h := header{file: file, position: position}
	for i := range writes {
		h.listBytes += int64(entryBytes + len(writes[i].Folder))
		for _, b := range writes[i].Batches {
			h.dataBytes += int64(len(b))
		}
	}
	block := memory.allocate(h.end() - position)[:headerBytes+h.listBytes]
	list := block[headerBytes:headerBytes]
	for i := range writes {
		w, start := &writes[i], len(block)
		for _, b := range w.Batches {
			block = append(block, b...)
		}
		w.Data = block[start:len(block):len(block)]
		list = w.appendTo(list)
	}
	h.listSum = frame.Checksum(list)
	h.encode(block)
	return append(append(block, list...), block[:headerBytes]...)
}

func (e *Entry) appendTo(list []byte) []byte {
	list = le.AppendUint64(list, e.Generation)
	list = le.AppendUint64(list, uint64(e.Segment))
	list = le.AppendUint64(list, uint64(e.Position))
	list = le.AppendUint64(list, uint64(e.Next))
	list = le.AppendUint32(list, uint32(e.Epoch))
	list = le.AppendUint32(list, e.TopicSum)
	list = le.AppendUint32(list, uint32(len(e.Data)))
	list = le.AppendUint32(list, frame.Checksum(e.Data))
	return append(append(list, byte(len(e.Folder))), e.Folder...)
}

// decodeEntry returns the first entry of a list without its Data, and the length and the checksum that its
// Data must have.
func decodeEntry(list []byte) (e Entry, dataBytes int64, dataSum uint32, ok bool) {
	if len(list) < entryBytes || len(list) < entryBytes+int(list[48]) {
		return Entry{}, 0, 0, false
	}
	e = Entry{
		Generation: le.Uint64(list), Segment: int64(le.Uint64(list[8:])), Position: int64(le.Uint64(list[16:])),
		Next: int64(le.Uint64(list[24:])), Epoch: int32(le.Uint32(list[32:])), TopicSum: le.Uint32(list[36:]),
		Folder: string(list[entryBytes : entryBytes+int(list[48])]),
	}
	return e, int64(le.Uint32(list[40:])), le.Uint32(list[44:]), 0 <= e.Segment && e.Segment < e.Next && e.Position >= 0
}
