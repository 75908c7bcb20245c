package backup

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// EpochGap is the amount by which a restore raises every leader epoch. Logs are compared by
// epoch, and a log that the restore did not see may have used later epochs. Without the gap
// those epochs would be used again, and different records would be taken for the same ones.
const EpochGap = 100_000

// reconciler holds an export together with the logs that the brokers have reported.
type reconciler struct {
	File
	now    time.Time
	logger *slog.Logger
	// logs is keyed by topic id, and then by partition.
	logs map[string]map[int][]replicaLog
	// otherFolder marks the brokers whose data folder is not the one named in the export.
	otherFolder map[int]bool
	// outdated means that some log was written after the export, that a broker saw etcd lose
	// writes, or that the file is from a Recovery.
	outdated bool
	// settingsCurrent means that the file is from a Rebuild to which every broker brought a current
	// copy of the metadata, and that no log is newer than the newest of those.
	settingsCurrent bool
}

// reconcile returns the exported metadata, adjusted to match the logs that the brokers hold,
// and logs a warning for the differences. It modifies the contents of f.
//
// With the result, an outdated export never makes a broker delete or truncate records, no
// leader epoch is used twice, no group's offset is past the end of its log, and no queue passes
// over a record that it has not read.
func reconcile(f File, inventories map[int]logInventory, now time.Time, logger *slog.Logger) meta.Snapshot {
	s := reconciler{File: f, now: now, logger: logger, logs: map[string]map[int][]replicaLog{}, otherFolder: map[int]bool{}}
	sawOutdated, logsAreNewer := false, false
	for id := range s.Brokers {
		s.otherFolder[id] = true // This stays true for a lost broker, which has no inventory.
	}
	for _, id := range slices.Sorted(maps.Keys(inventories)) {
		broker, present := s.Brokers[id], inventories[id].Broker
		s.otherFolder[id] = broker.FolderID != present.FolderID
		broker.URL, broker.Rack, broker.FolderID = present.URL, present.Rack, present.FolderID
		s.Brokers[id] = broker
		sawOutdated = sawOutdated || inventories[id].SawOutdated
		s.Level = max(s.Level, inventories[id].Level)
		for _, c := range inventories[id].Logs {
			c.broker, c.recent = id, c.NewestAppend > s.ExportedAt.UnixMilli()
			logsAreNewer = logsAreNewer || c.recent
			if s.logs[c.TopicID] == nil {
				s.logs[c.TopicID] = map[int][]replicaLog{}
			}
			s.logs[c.TopicID][c.Index] = append(s.logs[c.TopicID][c.Index], c)
		}
	}
	logsAreNewer = logsAreNewer || slices.ContainsFunc(s.Topics, s.changedSinceExport)
	s.outdated = f.Recovery != nil || sawOutdated || logsAreNewer
	s.settingsCurrent = f.Rebuild != nil && len(f.Rebuild.UnknownBrokers) == 0 && !logsAreNewer && !s.hasLogsOfUnknownTopics()
	if s.outdated && f.Recovery == nil {
		logger.Warn("the logs are newer than the export, so later changes of topics and groups are lost", "exported_at", s.ExportedAt)
	}
	for i := range s.Topics {
		s.reconcileTopic(&s.Topics[i])
	}
	return s.Snapshot
}

// changedSinceExport reports whether a log of the topic or of its queues has a partition or a
// leader epoch that is newer than the export.
func (s *reconciler) changedSinceExport(t meta.SavedTopic) bool {
	for _, q := range t.Queues {
		if slices.ContainsFunc(s.queueLogs(t.ID, q), func(c replicaLog) bool { return c.LastEpoch > q.Log.Epoch }) {
			return true
		}
	}
	for index, logs := range s.logs[t.ID] {
		for _, c := range logs {
			if index >= t.Partitions || c.LastEpoch > t.Placement[index].Epoch {
				return true
			}
		}
	}
	return false
}

// hasLogsOfUnknownTopics reports whether a log belongs to a topic that the file neither has nor deletes.
func (s *reconciler) hasLogsOfUnknownTopics() bool {
	topics := topicsByID(s.Topics)
	for id := range s.logs {
		_, known := topics[meta.UserTopicID(id)]
		if _, deleted := s.Deleted[meta.UserTopicID(id)]; !known && !deleted {
			return true
		}
	}
	return false
}

func (s *reconciler) reconcileTopic(t *meta.SavedTopic) {
	// A compacted topic's retention may have been lifted after the export without any log showing it.
	mayHaveChanged := !s.settingsCurrent && (s.outdated || t.Compact)
	if (t.RetentionMS > 0 || t.RetentionBytes > 0) && !s.KeepRetention && (mayHaveChanged || s.retentionWouldDelete(t.Topic)) {
		s.logger.Warn("retention is lifted, so that the restore deletes nothing; set it again with millrace topic alter",
			"topic", t.Name, "retention", t.Retention(), "retention_bytes", t.RetentionBytes)
		t.RetentionMS, t.RetentionBytes = 0, 0
	}
	for index, logs := range s.logs[t.ID] {
		for i := range logs {
			logs[i].recent = logs[i].recent || index >= t.Partitions
		}
		for len(t.Placement) <= index { // the partition was added after the export
			t.Placement = append(t.Placement, meta.Placement{Replicas: t.Placement[0].OriginalReplicas()})
		}
	}
	t.Partitions = len(t.Placement)
	queuesEpoch := s.reconcileQueues(t)
	for index, p := range t.Placement {
		p = s.withoutReplacedFolders(p)
		next, end := withBestLogsInSync(p, s.logs[t.ID][index], s.outdated)
		next.Epoch = max(next.Epoch, queuesEpoch) + EpochGap
		if t.Placement[index] = next; len(next.ISR) == 0 {
			s.logger.Warn("no broker has a copy that was in sync, so the partition is offline", "topic", t.Name, "partition", index)
			// No log can be trusted, so the partition has no leader for now. The offsets of its
			// groups and queues are lowered later, when an operator elects a leader and accepts the
			// loss.
			continue
		}
		if len(t.Queues) > 0 {
			ranked, _ := rankLogsForLeadership(p, s.logs[t.ID][index])
			t.Placement[index] = withLossesForQueues(next, ranked)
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

// withoutReplacedFolders returns p without the in-sync replicas whose data folder is not the exported one.
func (s *reconciler) withoutReplacedFolders(p meta.Placement) meta.Placement {
	p.ISR = slices.DeleteFunc(p.ISR, func(id int) bool { return s.otherFolder[id] })
	return p
}

// retentionWouldDelete reports whether the topic's retention would delete records at once.
func (s *reconciler) retentionWouldDelete(t meta.Topic) bool {
	for _, logs := range s.logs[t.ID] {
		for _, c := range logs {
			tooOld := t.RetentionMS > 0 && c.OldestAppend > 0 && s.now.UnixMilli()-c.OldestAppend >= t.RetentionMS
			if tooOld || t.RetentionBytes > 0 && c.LaterBytes >= t.RetentionBytes {
				return true
			}
		}
	}
	return false
}

// withBestLogsInSync returns p with the most advanced logs as its in-sync set, which is empty if no
// log can be trusted. It also returns end, the highest offset that an exported group can have
// reached in those logs.
func withBestLogsInSync(p meta.Placement, logs []replicaLog, outdated bool) (_ meta.Placement, end int64) {
	ranked, trusted := rankLogsForLeadership(p, logs)
	next := p
	next.ISR = []int{}
	var order []int
	for _, c := range ranked {
		order, next.Epoch = append(order, c.broker), max(next.Epoch, c.LastEpoch)
	}
	if outdated || !trusted || ranked[0].Damaged || !slices.Contains(p.Replicas, order[0]) {
		// Cancel the exported move and deletions, because the replicas that they would remove
		// may be needed now.
		next.Target, next.Adding, next.Dropped = nil, nil, nil
		next.Replicas = chooseReplicas(p.OriginalReplicas(), order)
	}
	if !trusted {
		return next, 0
	}
	for _, c := range ranked {
		if compareProgress(c, ranked[0]) == 0 && slices.Contains(next.Replicas, c.broker) {
			next.ISR = append(next.ISR, c.broker)
		}
	}
	slices.Sort(next.ISR)
	return next, ranked[0].ExportedEnd
}

// chooseReplicas returns a replica list of the same length as listed. It prefers holders, the
// brokers that have a log, in their given order. A holder that is not listed replaces a listed
// broker that was not chosen. The other listed brokers keep their positions.
func chooseReplicas(listed, holders []int) []int {
	holders = holders[:min(len(holders), len(listed))]
	chosen := slices.Clone(listed)
	for _, id := range holders {
		if !slices.Contains(chosen, id) {
			chosen[slices.IndexFunc(chosen, func(other int) bool { return !slices.Contains(holders, other) })] = id
		}
	}
	return chosen
}
