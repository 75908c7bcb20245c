package main

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
)

func brokerName(id int) string { return fmt.Sprint("broker", id) }

// readCopies reads the copies of a log directly from the segments and the journals of the brokers that have
// its folder. Without withRecords, a copy only says where it ends, and that is its Start.
func readCopies(dataFolders []fs.FS, log workload.Log, withRecords bool) (copies []history.Replica) {
	for i, data := range dataFolders {
		if _, err := fs.Stat(data, log.Folder); err != nil {
			continue
		}
		replica := history.Replica{Broker: i + 1, Partition: log.Partition}
		folder, flaw := history.LogFolder(data, log.Folder)
		if flaw == nil && log.IsQueue() {
			replica.Start, flaw = history.FirstOffset(folder)
		}
		if flaw == nil && withRecords {
			replica.Records, flaw = history.ReadSegmentFiles(folder, replica.Start)
		} else if flaw == nil {
			replica.Start, flaw = history.FindEnd(folder, replica.Start)
		}
		if flaw != nil {
			replica.Flaw = flaw.Error()
		}
		copies = append(copies, replica)
	}
	return copies
}

// dataFolders returns the brokers' files, with broker n at index n-1.
func (r *faultRun) dataFolders() (folders []fs.FS) {
	for broker := 1; broker <= r.brokers(); broker++ {
		folders = append(folders, r.cluster.DataFolder(broker))
	}
	return folders
}

// findLogs lists the logs that last for the whole run. The name of the queue's folder holds a random
// id, so it must be called while that is the only queue.
func (r *faultRun) findLogs() error {
	r.logs = workload.TopicLogs()
	for _, data := range r.dataFolders() {
		if folders, _ := fs.Glob(data, "_queue.*-0"); len(folders) > 0 { // The only error is a bad pattern.
			r.queueLog = workload.Log{Folder: folders[0]}
			r.logs = append(r.logs, r.queueLog)
			return nil
		}
	}
	return fmt.Errorf("no broker has made the queue's log: %w", fs.ErrNotExist)
}

// endOffsets returns the offsets at which the copies end, in ascending order.
func endOffsets(copies []history.Replica) (ends []int64) {
	for _, replica := range copies {
		ends = append(ends, replica.End())
	}
	slices.Sort(ends)
	return ends
}

// addFilesToHistory adds what the disks of the stopped brokers hold to the history.
func (r *faultRun) addFilesToHistory(h *history.History) error {
	folders := r.dataFolders()
	for _, log := range r.logs {
		if log.IsQueue() {
			h.Queue.Replicas = readCopies(folders, log, true)
		} else if log.Topic == workload.Topic {
			h.Replicas = append(h.Replicas, readCopies(folders, log, true)...)
		}
	}
	for broker := 1; broker <= r.brokers(); broker++ {
		damage, err := r.cluster.Verify(broker)
		if err != nil {
			return err
		} else if damage != "" {
			h.Damage = append(h.Damage, fmt.Sprintf("broker %d: %s", broker, damage))
		}
	}
	return nil
}

// chooseFileToDamage returns a file of a broker's logs, or "" if it has none. The base snapshot of a
// log's marks is always chosen, because one exists only for a moment in each life of the scratch
// topic. Otherwise four in five are segments, and half of those are the last of their log, where
// damage is hardest to tell from a torn write.
func (r *faultRun) chooseFileToDamage(data fs.FS, rng *rand.Rand) string {
	if marks, _ := fs.Glob(data, "*/*.marks"); len(marks) > 0 { // The only error is a bad pattern.
		return marks[0]
	}
	wantSegment := rng.IntN(5) != 0
	var names []string
	for _, log := range r.logs {
		entries, _ := fs.ReadDir(data, log.Folder) // The broker need not have a copy of this log.
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && info.Size() > 0 && strings.HasSuffix(entry.Name(), ".log") == wantSegment {
				names = append(names, path.Join(log.Folder, entry.Name()))
			}
		}
	}
	if len(names) == 0 {
		return ""
	}
	i := rng.IntN(len(names))
	for last := wantSegment && rng.IntN(2) == 0; last && i+1 < len(names) && path.Dir(names[i+1]) == path.Dir(names[i]); {
		i++
	}
	return names[i]
}

// damageRandomFile flips a bit in one file of a stopped broker's logs, or cuts the file short.
func (r *faultRun) damageRandomFile(f schedule.Fault) error {
	rng, data := rand.New(rand.NewPCG(f.Dice, 0)), r.cluster.DataFolder(f.Broker)
	name := r.chooseFileToDamage(data, rng)
	if name == "" {
		r.logf("damaged nothing, since the broker has no such file")
		return nil
	}
	content, err := fs.ReadFile(data, name)
	if err != nil || len(content) == 0 {
		return err
	}
	position := rng.IntN(len(content))
	r.logf("damaged byte %d of %d in %s", position, len(content), name)
	if f.Kind == schedule.CutFile {
		content = content[:position]
	} else {
		content[position] ^= 1 << (position % 8)
	}
	return r.cluster.Overwrite(f.Broker, name, content)
}
