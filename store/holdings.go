package store

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// holdingsName is the folder that lists the partitions created in this data folder, as empty files
// named <topic>-<n>.<topic id>. The list shows that a partition existed even if its own folder is lost.
// Empty files are used because a crash cannot leave one half written, and because they can be deleted
// on a full disk.
const holdingsName = "holdings"

// PartitionID identifies a partition. TopicID distinguishes a topic from a deleted one of the same
// name.
type PartitionID struct {
	Topic, TopicID string
	Partition      int
}

// Holding is a partition that a data folder contains or has lost. Its TopicID is "" if neither the
// checkpoint nor holdings/ records one.
type Holding struct {
	PartitionID
	// Missing is true if the partition was created in this data folder and all its files are gone.
	Missing bool
}

// These limits keep the name of a file in holdings/ within 255 bytes.
const (
	maxTopicBytes   = 200
	maxTopicIDBytes = 47
)

var (
	folderNamePattern = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9._-]*)-(0|[1-9][0-9]{0,5})$`)
	topicIDPattern    = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	// An internal topic's id may also be two parts joined by a dot, as the id of a queue's log is.
	// The parts have no hyphen, so that there is only one way to split the name of a file in
	// holdings/.
	twoPartIDPattern = regexp.MustCompile(`^[A-Za-z0-9_]+\.[A-Za-z0-9_]+$`)
	// holdingNamePattern splits the name of a file in holdings/ into a folder name and a topic id.
	holdingNamePattern = regexp.MustCompile(`^(.+-[0-9]+)\.(.+)$`)
)

// isInternal reports whether the partition belongs to an internal topic, such as a queue's own log.
// The name of such a topic starts with "_", and only a data folder of format 2 can hold it.
func (id PartitionID) isInternal() bool { return strings.HasPrefix(id.Topic, "_") }

func (id PartitionID) hasValidTopicID() bool {
	return len(id.TopicID) <= maxTopicIDBytes &&
		(topicIDPattern.MatchString(id.TopicID) || id.isInternal() && twoPartIDPattern.MatchString(id.TopicID))
}

func (id PartitionID) folderName() string { return id.Topic + "-" + strconv.Itoa(id.Partition) }

func parseFolderName(name string) (PartitionID, bool) {
	m := folderNamePattern.FindStringSubmatch(name)
	if m == nil || len(m[1]) > maxTopicBytes {
		return PartitionID{}, false
	}
	n, err := strconv.Atoi(m[2])
	return PartitionID{Topic: m[1], Partition: n}, err == nil
}

// validate returns an error if id cannot be used in a file name. It allows an empty TopicID.
func (id PartitionID) validate() error {
	if _, ok := parseFolderName(id.folderName()); !ok || id.Partition < 0 {
		return fmt.Errorf("topic %q, partition %d: a topic is 1 to %d of A-Z a-z 0-9 . _ - and starts with a "+
			"letter, a digit or _, and a partition is 0 to 999999", id.Topic, id.Partition, maxTopicBytes)
	}
	if id.TopicID != "" && !id.hasValidTopicID() {
		return fmt.Errorf("topic id %q is not 1 to %d of A-Z a-z 0-9 _ -", id.TopicID, maxTopicIDBytes)
	}
	return nil
}

func partitionFolderNames(entries []vfs.Entry) []string {
	var names []string
	for _, e := range entries {
		if _, ok := parseFolderName(e.Name); ok && e.IsDir {
			names = append(names, e.Name)
		}
	}
	return names
}

func (d *Dir) loadHoldings() error {
	entries, err := d.disk.List(filepath.Join(d.path, holdingsName))
	d.recordedIDs = make(map[string]string, len(entries))
	for _, e := range entries {
		m := holdingNamePattern.FindStringSubmatch(e.Name)
		if m == nil {
			continue
		}
		id, ok := parseFolderName(m[1])
		if id.TopicID = m[2]; ok && id.hasValidTopicID() {
			d.recordedIDs[m[1]] = id.TopicID
		}
	}
	return err
}

// setOrRemoveHolding durably records in holdings/ that the folder belongs to topicID. An empty topicID
// removes the record. The caller must hold the folder's lock.
func (d *Dir) setOrRemoveHolding(f partitionFolderState, topicID string) error {
	if f.recordedID == topicID {
		return nil
	}
	dir, name := filepath.Join(d.path, holdingsName), filepath.Base(f.path)
	var err error
	if topicID == "" {
		err = d.disk.Remove(filepath.Join(dir, name+"."+f.recordedID))
	} else {
		err = d.disk.Create(filepath.Join(dir, name+"."+topicID))
	}
	if err == nil {
		err = d.disk.SyncDir(dir)
	}
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.recordedIDs[name] = topicID; topicID == "" {
		delete(d.recordedIDs, name)
	}
	return nil
}

// partitionFolderState describes what currently exists under one partition's folder name.
type partitionFolderState struct {
	path       string
	recordedID string // recordedID is the topic id that holdings/ lists for the folder, or "".
	topicID    string // topicID is the id in the checkpoint, or else recordedID.
	hasLog     bool   // hasLog is true if the folder has a segment or a checkpoint.
	log        *Log   // log is set if the log is open. In that case entries and checkpoint are nil.
	entries    []vfs.Entry
	checkpoint *checkpoint.File
}

// readFolder returns the state of the partition folder with the given name. The caller must hold the
// folder's lock.
func (d *Dir) readFolder(name string) (f partitionFolderState, err error) {
	d.mu.Lock()
	f = partitionFolderState{path: filepath.Join(d.path, name), recordedID: d.recordedIDs[name], topicID: d.recordedIDs[name], log: d.logs[name]}
	d.mu.Unlock()
	if f.log != nil {
		f.hasLog = true
		return f, nil
	}
	d.disk.CloseCached(f.path)
	if f.entries, err = d.disk.List(f.path); err != nil {
		return f, err
	}
	if f.checkpoint, err = checkpoint.Load(d.disk, f.path); err != nil {
		return f, err
	}
	saved, hasCheckpoint := f.checkpoint.Saved()
	if hasCheckpoint {
		f.topicID = saved.TopicID
	}
	f.hasLog = hasCheckpoint || len(segment.BaseOffsets(f.entries)) > 0
	return f, nil
}

// Holdings lists the data folder's partitions, sorted by topic and partition number. If a partition's
// folder was replaced by one with another topic id, both are listed, and the original is marked
// Missing.
func (d *Dir) Holdings() ([]Holding, error) {
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	if d.closed {
		return nil, ErrClosed
	}
	entries, err := d.disk.List(d.path)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	names := slices.AppendSeq(partitionFolderNames(entries), maps.Keys(d.recordedIDs))
	d.mu.Unlock()
	slices.Sort(names)

	var holdings []Holding
	for _, name := range slices.Compact(names) {
		holdings = append(holdings, d.holdingsAt(name)...)
	}
	slices.SortStableFunc(holdings, func(a, b Holding) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return holdings, nil
}

func (d *Dir) holdingsAt(name string) (holdings []Holding) {
	lock := d.folderLock(name)
	lock.Lock()
	f, err := d.readFolder(name)
	lock.Unlock()
	// An unreadable folder is listed as present, so that it does not fail the whole listing. Open
	// reports its error.
	present := f.hasLog || err != nil

	id, _ := parseFolderName(name)
	if present {
		id.TopicID = f.topicID
		holdings = append(holdings, Holding{PartitionID: id})
	}
	if f.recordedID != "" && (!present || f.recordedID != f.topicID) {
		id.TopicID = f.recordedID
		holdings = append(holdings, Holding{PartitionID: id, Missing: true})
	}
	return holdings
}
