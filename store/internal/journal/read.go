package journal

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

const suffix = ".journal"

// Contents is what a journal's files hold.
type Contents struct {
	// Entries holds the entries by the name of the partition's folder, oldest first.
	Entries map[string][]Entry
	Flaws   []Flaw
}

// Flaw is a part of a file of which it is not known to which partitions it belongs.
type Flaw struct {
	File            string
	Position, Bytes int64
	// Torn is true for the remains of an unfinished write. Any other flaw is damage.
	Torn bool
}

func filePath(dir string, number uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", number, suffix))
}

// fileNumbers returns, in order, the numbers of the journal's files in a folder's listing.
func fileNumbers(listing []vfs.Entry) (numbers []uint64) {
	for _, e := range listing {
		if n, err := strconv.ParseUint(strings.TrimSuffix(e.Name, suffix), 10, 63); err == nil && e.Name == filePath("", n) {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Read parses the files in a listing of the journal's folder, dir.
func Read(dir string, listing []vfs.Entry, readFile func(path string) ([]byte, error)) (Contents, error) {
	c, numbers := Contents{Entries: map[string][]Entry{}}, fileNumbers(listing)
	for _, n := range numbers {
		f := parser{Contents: &c, path: filePath(dir, n), number: n, complete: slices.Contains(numbers, n+1)}
		var err error
		if f.data, err = readFile(f.path); err != nil {
			return Contents{}, err
		}
		f.parse()
	}
	return c, nil
}

// parser adds one file to Contents. A block is written only after the previous one is fsynced, so only the
// last block of a file can be torn.
type parser struct {
	*Contents
	path     string
	number   uint64
	data     []byte
	complete bool // complete is true if the last block is known to have been fsynced too.
}

func (p *parser) parse() {
	for position, size := int64(0), int64(len(p.data)); position < size; {
		h, found := p.nextBlock(position)
		if !found {
			p.addFlaw(position, size)
			return
		}
		if h.position > position {
			p.addFlaw(position, h.position)
		}
		if !p.addEntries(h) {
			p.addFlaw(h.position, min(h.end(), size))
		}
		position = h.end()
	}
}

// wasSynced reports whether the bytes before end are known to have been fsynced.
func (p *parser) wasSynced(end int64) bool { return p.complete || end < int64(len(p.data)) }

func (p *parser) addFlaw(from, to int64) {
	p.Flaws = append(p.Flaws, Flaw{File: p.path, Position: from, Bytes: to - from, Torn: !p.wasSynced(to)})
}

// nextBlock returns the first block from a position on that has an intact copy of its header.
func (p *parser) nextBlock(from int64) (_ header, found bool) {
	for at := from; at+headerBytes <= int64(len(p.data)); at++ {
		skip := bytes.Index(p.data[at+checksumBytes:], []byte(magic))
		if skip < 0 {
			break
		}
		at += int64(skip)
		h, ok := decodeHeader(p.data[at:])
		if ok && h.file == p.number && h.position >= from && (at == h.position || at == h.end()-headerBytes) {
			return h, true
		}
	}
	return header{}, false
}

// intact returns the bytes at a position if the file has them and they have this checksum, and otherwise nil.
func (p *parser) intact(position, size int64, sum uint32) []byte {
	if end := position + size; end <= int64(len(p.data)) && frame.Checksum(p.data[position:end]) == sum {
		return p.data[position:end:end]
	}
	return nil
}

// addEntries adds a block's entries, and reports whether it has accounted for all of them. Entries do not
// depend on each other, so the intact ones of a torn block count.
func (p *parser) addEntries(h header) (all bool) {
	position := h.position + headerBytes + h.listBytes
	list := p.intact(h.position+headerBytes, h.listBytes, h.listSum)
	if list == nil {
		list = p.intact(position+h.dataBytes, h.listBytes, h.listSum)
	}
	for all = list != nil; len(list) > 0; {
		e, data, ok := decodeEntry(list)
		if !ok {
			return false
		}
		if e.Data = data.decode(p.intact(position, data.bytes, data.sum)); e.Data != nil || p.wasSynced(h.end()) {
			p.Entries[e.Folder] = append(p.Entries[e.Folder], e)
		} else {
			all = false
		}
		list, position = list[entryBytes+len(e.Folder):], position+data.bytes
	}
	return all
}
