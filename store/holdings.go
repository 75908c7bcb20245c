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

// holdingsName is the folder that has an empty file, <topic>-<n>.<topic id>, for each partition
// made here. It outlives the loss of anything in the partition's own folder, and names alone can
// neither tear nor need free space to go.
const holdingsName = "holdings"

// PartitionID names a partition of one incarnation of a topic.
type PartitionID struct {
	Topic, TopicID string
	Partition      int
}

// Holding is a partition that a data folder has, or had. Its TopicID is "" if nothing tells it.
type Holding struct {
	PartitionID
	// Missing means that the partition was made here, and every trace of its log is gone.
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
	// An internal topic's id may also be two parts joined by a dot. The parts have no hyphen, so
	// that there is only one way to split the name of a file in holdings/.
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

// check refuses an id that cannot be a file name. It allows an empty TopicID.
func (id PartitionID) check() error {
	if _, ok := parseFolderName(id.folderName()); !ok || id.Partition < 0 {
		return fmt.Errorf("topic %q, partition %d: a topic is 1 to %d of A-Z a-z 0-9 . _ - and starts with a "+
			"letter, a digit or _, and a partition is 0 to 999999", id.Topic, id.Partition, maxTopicBytes)
	}
	if id.TopicID != "" && !id.hasValidTopicID() {
		return fmt.Errorf("topic id %q is not 1 to %d of A-Z a-z 0-9 _ -", id.TopicID, maxTopicIDBytes)
	}
	return nil
}

func partitionFolders(entries []vfs.Entry) []string {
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
	d.made = make(map[string]string, len(entries))
	for _, e := range entries {
		m := holdingNamePattern.FindStringSubmatch(e.Name)
		if m == nil {
			continue
		}
		id, ok := parseFolderName(m[1])
		if id.TopicID = m[2]; ok && id.hasValidTopicID() {
			d.made[m[1]] = id.TopicID
		}
	}
	return err
}

// setMade durably notes the topic id under which a folder was made; "" forgets it.
// It needs the folder's stripe.
func (d *Dir) setMade(f folder, topicID string) error {
	if f.made == topicID {
		return nil
	}
	dir, name := filepath.Join(d.path, holdingsName), filepath.Base(f.path)
	var err error
	if topicID == "" {
		err = d.disk.Remove(filepath.Join(dir, name+"."+f.made))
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
	if d.made[name] = topicID; topicID == "" {
		delete(d.made, name)
	}
	return nil
}

// folder is what there is under one partition's name.
type folder struct {
	path       string
	made       string // the topic id under which it was made here, or ""
	topicID    string // whose it is, or "" if nothing tells
	hasLog     bool   // there is a segment or a checkpoint
	log        *Log   // if it is open; then entries and checkpoint are not read
	entries    []vfs.Entry
	checkpoint *checkpoint.File
}

// examine needs the folder's stripe.
func (d *Dir) examine(name string) (f folder, err error) {
	d.mu.Lock()
	f = folder{path: filepath.Join(d.path, name), made: d.made[name], topicID: d.made[name], log: d.logs[name]}
	d.mu.Unlock()
	if f.log != nil {
		f.hasLog = true
		return f, nil
	}
	d.disk.Forget(f.path)
	if f.entries, err = d.disk.List(f.path); err != nil {
		return f, err
	}
	if f.checkpoint, err = checkpoint.Load(d.disk, f.path); err != nil {
		return f, err
	}
	saved, checked := f.checkpoint.Saved()
	if checked {
		f.topicID = saved.TopicID
	}
	f.hasLog = checked || len(segment.Bases(f.entries)) > 0
	return f, nil
}

// Holdings lists the partitions by topic and number. A folder that was put in the place of one
// made here gives two holdings: itself, and the missing one.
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
	names := slices.AppendSeq(partitionFolders(entries), maps.Keys(d.made))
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
	stripe := d.stripe(name)
	stripe.Lock()
	f, err := d.examine(name)
	stripe.Unlock()
	// One unreadable folder must not hide the others. Opening it reports the error.
	present := f.hasLog || err != nil

	id, _ := parseFolderName(name)
	if present {
		id.TopicID = f.topicID
		holdings = append(holdings, Holding{PartitionID: id})
	}
	if f.made != "" && (!present || f.made != f.topicID) {
		id.TopicID = f.made
		holdings = append(holdings, Holding{PartitionID: id, Missing: true})
	}
	return holdings
}
