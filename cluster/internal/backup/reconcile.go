package backup

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// EpochGap is how far a restore raises every leader epoch. Logs are compared by
// epoch, so one that the restore did not see must share no later epoch with those
// that it did, or their different records would pass for the same.
const EpochGap = 100_000

// settlement is a file beside what the brokers hold.
type settlement struct {
	File
	now    time.Time
	logger *slog.Logger
	// copies is by topic id, then partition.
	copies map[string]map[int][]logCopy
	// otherFolder has the brokers whose folder is not the one that the file knows.
	otherFolder map[int]bool
	// outdated means that some log was written after the export.
	outdated bool
}

// settle returns the metadata with which the brokers can start on what they
// hold, and logs where that departs from the file, whose contents it takes over.
//
// Under it no broker deletes or cuts a record on the word of an outdated file,
// no epoch is used twice, and no group is ahead of its log.
func settle(f File, inventories map[int]inventory, now time.Time, logger *slog.Logger) meta.Snapshot {
	s := settlement{File: f, now: now, logger: logger, copies: map[string]map[int][]logCopy{}, otherFolder: map[int]bool{}}
	for _, id := range slices.Sorted(maps.Keys(inventories)) {
		broker, present := s.Brokers[id], inventories[id].Broker
		s.otherFolder[id] = broker.FolderID != present.FolderID
		broker.URL, broker.Rack, broker.FolderID = present.URL, present.Rack, present.FolderID
		s.Brokers[id] = broker
		s.Level = max(s.Level, inventories[id].Level)
		for _, c := range inventories[id].Copies {
			c.broker, c.recent = id, c.NewestAppend > s.ExportedAt.UnixMilli()
			s.outdated = s.outdated || c.recent
			if s.copies[c.TopicID] == nil {
				s.copies[c.TopicID] = map[int][]logCopy{}
			}
			s.copies[c.TopicID][c.Index] = append(s.copies[c.TopicID][c.Index], c)
		}
	}
	if s.outdated = s.outdated || slices.ContainsFunc(s.Topics, s.wentOn); s.outdated {
		logger.Warn("the logs are newer than the export, so later changes of topics and groups are lost", "exported_at", s.ExportedAt)
	}
	for i := range s.Topics {
		s.settleTopic(&s.Topics[i])
	}
	return s.Snapshot
}

// wentOn reports whether a log of the topic is of a partition or an epoch that the file lacks.
func (s *settlement) wentOn(t meta.SavedTopic) bool {
	for index, copies := range s.copies[t.ID] {
		for _, c := range copies {
			if index >= t.Partitions || c.LastEpoch > t.Placement[index].Epoch {
				return true
			}
		}
	}
	return false
}

func (s *settlement) settleTopic(t *meta.SavedTopic) {
	if (t.RetentionMS > 0 || t.RetentionBytes > 0) && !s.KeepRetention && (s.outdated || s.overdue(t.Topic)) {
		s.logger.Warn("retention is lifted, so that the restore deletes nothing; set it again with millrace topic alter",
			"topic", t.Name, "retention", t.Retention(), "retention_bytes", t.RetentionBytes)
		t.RetentionMS, t.RetentionBytes = 0, 0
	}
	for index, copies := range s.copies[t.ID] {
		for i := range copies {
			copies[i].recent = copies[i].recent || index >= t.Partitions
		}
		for len(t.Placement) <= index { // added since the export
			t.Placement = append(t.Placement, meta.Placement{Replicas: t.Placement[0].OriginalReplicas()})
		}
	}
	t.Partitions = len(t.Placement)
	for index, p := range t.Placement {
		p.ISR = slices.DeleteFunc(p.ISR, func(id int) bool { return s.otherFolder[id] })
		next, end := place(p, s.copies[t.ID][index], s.outdated)
		next.Epoch += EpochGap
		if t.Placement[index] = next; len(next.ISR) == 0 {
			s.logger.Warn("no broker has a copy that was in sync, so the partition is offline", "topic", t.Name, "partition", index)
			continue // the election that accepts the loss lowers its groups
		}
		for name, offsets := range t.Groups {
			if index < len(offsets) && offsets[index] > end {
				s.logger.Warn("the log lacks records that a group had read, so its offset is lowered",
					"topic", t.Name, "partition", index, "group", name, "from", offsets[index], "to", end)
				offsets[index] = end
			}
		}
	}
}

// overdue reports whether the topic's retention would delete records at once.
func (s *settlement) overdue(t meta.Topic) bool {
	for _, copies := range s.copies[t.ID] {
		for _, c := range copies {
			tooOld := t.RetentionMS > 0 && c.OldestAppend > 0 && s.now.UnixMilli()-c.OldestAppend >= t.RetentionMS
			if tooOld || t.RetentionBytes > 0 && c.LaterBytes >= t.RetentionBytes {
				return true
			}
		}
	}
	return false
}

// place returns p with the fullest copies as its in-sync set, which is empty if
// no copy can be trusted. No exported group can have read their records from end on.
func place(p meta.Placement, copies []logCopy, outdated bool) (_ meta.Placement, end int64) {
	ranked, trusted := rank(p, copies)
	next := p
	next.ISR = []int{}
	var order []int
	for _, c := range ranked {
		order, next.Epoch = append(order, c.broker), max(next.Epoch, c.LastEpoch)
	}
	if outdated || !trusted || ranked[0].Damaged || !slices.Contains(p.Replicas, order[0]) {
		// What the file would have moved or dropped may be needed now.
		next.Target, next.Adding, next.Dropped = nil, nil, nil
		next.Replicas = choose(p.OriginalReplicas(), order)
	}
	if !trusted {
		return next, 0
	}
	for _, c := range ranked {
		if fuller(c, ranked[0]) == 0 && slices.Contains(next.Replicas, c.broker) {
			next.ISR = append(next.ISR, c.broker)
		}
	}
	slices.Sort(next.ISR)
	return next, ranked[0].ExportedEnd
}

// choose returns as many brokers as are listed: the holders of copies as far as
// they reach, and the listed after them. A listed broker keeps its place.
func choose(listed, holders []int) []int {
	holders = holders[:min(len(holders), len(listed))]
	chosen := slices.Clone(listed)
	for _, id := range holders {
		if !slices.Contains(chosen, id) {
			chosen[slices.IndexFunc(chosen, func(other int) bool { return !slices.Contains(holders, other) })] = id
		}
	}
	return chosen
}
