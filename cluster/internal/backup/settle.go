package backup

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// settlement is a file beside what the brokers hold.
type settlement struct {
	File
	now    time.Time
	logger *slog.Logger
	// copies is by topic id, then partition.
	copies map[string]map[int][]logCopy
	// outdated means that some log was written after the export.
	outdated bool
}

// settle returns the metadata with which the brokers can start on what they
// hold, and logs where that departs from the file, whose contents it takes over.
//
// Under it no broker deletes or cuts a record on the word of an outdated file,
// no epoch is used twice, and no group is ahead of its log.
func settle(f File, inventories map[int]inventory, now time.Time, logger *slog.Logger) meta.Snapshot {
	s := settlement{File: f, now: now, logger: logger, copies: map[string]map[int][]logCopy{}}
	for _, id := range slices.Sorted(maps.Keys(inventories)) {
		broker, present := s.Brokers[id], inventories[id].Broker
		broker.URL, broker.Rack, broker.FolderID = present.URL, present.Rack, present.FolderID
		s.Brokers[id] = broker
		for _, c := range inventories[id].Copies {
			if c.broker = id; s.copies[c.TopicID] == nil {
				s.copies[c.TopicID] = map[int][]logCopy{}
			}
			s.copies[c.TopicID][c.Index] = append(s.copies[c.TopicID][c.Index], c)
		}
	}
	if s.outdated = slices.ContainsFunc(s.Topics, s.wentOn); s.outdated {
		logger.Warn("the logs are newer than the export, so later changes of topics and groups are lost", "exported_at", s.ExportedAt)
	}
	for i := range s.Topics {
		s.settleTopic(&s.Topics[i])
	}
	return s.Snapshot
}

// wentOn reports whether a log of the topic shows anything after the export.
func (s *settlement) wentOn(t meta.SavedTopic) bool {
	for index, copies := range s.copies[t.ID] {
		for _, c := range copies {
			if index >= t.Partitions || c.LastEpoch > t.Placement[index].Epoch || c.NewestAppend > s.ExportedAt.UnixMilli() {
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
	for index := range s.copies[t.ID] {
		for len(t.Placement) <= index { // added since the export
			t.Placement = append(t.Placement, meta.Placement{Replicas: t.Placement[0].Origin()})
		}
	}
	t.Partitions = len(t.Placement)
	for index, p := range t.Placement {
		var end int64
		if t.Placement[index], end = place(p, s.copies[t.ID][index], s.outdated); len(t.Placement[index].ISR) == 0 {
			s.logger.Warn("no broker has a copy that was in sync, so the partition is offline", "topic", t.Name, "partition", index)
			continue // the election that accepts the loss lowers its groups
		}
		for name, offsets := range t.Groups {
			if index < len(offsets) && offsets[index] > end {
				s.logger.Warn("the log ends before a group's offset, which is lowered",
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

// place returns p with the fullest copies as its in-sync set, and their end.
// The set is empty if no copy can be trusted.
func place(p meta.Placement, copies []logCopy, outdated bool) (_ meta.Placement, end int64) {
	ranked, trusted := rank(p, copies, outdated)
	next := p
	next.ISR = []int{}
	var order []int
	for _, c := range ranked {
		order, next.Epoch = append(order, c.broker), max(next.Epoch, c.LastEpoch)
	}
	if outdated || !trusted || ranked[0].Damaged || !slices.Contains(p.Replicas, order[0]) {
		// What the file would have moved or dropped may be needed now.
		next.Target, next.Adding, next.Dropped = nil, nil, nil
		next.Replicas = choose(p.Origin(), order)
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
	return next, ranked[0].End
}

// rank sorts copies, best first, and reports whether the first may lead.
//
// A copy outside the exported in-sync set can have a high epoch and yet lack
// committed records, as that of a leader that was cut off does. It comes before
// the members only if it may have led since, or has more committed than they hold.
func rank(p meta.Placement, copies []logCopy, outdated bool) (ranked []logCopy, trusted bool) {
	membersEnd := int64(-1)
	for _, c := range copies {
		if slices.Contains(p.ISR, c.broker) {
			membersEnd = max(membersEnd, c.End)
		}
	}
	credible := func(c logCopy) bool {
		return slices.Contains(p.ISR, c.broker) || c.LastEpoch >= p.Epoch || c.Committed > membersEnd
	}
	ranked = slices.Clone(copies)
	slices.SortStableFunc(ranked, func(a, b logCopy) int {
		return cmp.Or(preferring(credible(a), credible(b)), fuller(a, b),
			preferring(slices.Contains(p.Replicas, a.broker), slices.Contains(p.Replicas, b.broker)))
	})
	return ranked, membersEnd >= 0 || outdated && len(copies) > 0
}

// fuller orders the copy that went further first.
func fuller(a, b logCopy) int {
	byEpoch := cmp.Compare(b.LastEpoch, a.LastEpoch)
	if a.LastEpoch == store.NoEpoch || b.LastEpoch == store.NoEpoch {
		byEpoch = 0 // retention leaves an empty log its end, but no epoch
	}
	return cmp.Or(byEpoch, cmp.Compare(b.End, a.End), preferring(!a.Damaged, !b.Damaged))
}

// preferring orders true first.
func preferring(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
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
